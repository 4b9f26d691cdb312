//! Crashes, replay of the log, and copies for a silo that fell behind.

use std::sync::Arc;

use trilease_ledger::*;

use crate::rig::{Disk, NOW, Rig, admin, id_of, keyring, three_epochs};

fn replay(log: &[(Stamp, Command)], onto: &Rig) -> usize {
    let results = log.iter().map(|(stamp, command)| onto.ledger.apply(*stamp, [command.clone()]));
    results.map(|results| results.unwrap().len()).sum()
}

#[test]
fn replay_after_a_crash_at_any_point_gives_the_same_ledger() {
    let whole = three_epochs();
    for flushed in 0..=whole.log.len() {
        let rig = Rig::new();
        replay(&whole.log[..flushed], &rig);
        rig.ledger.flush().unwrap();
        replay(&whole.log, &rig);

        let rig = Rig::on(rig.disk.after_crash());
        assert_eq!(replay(&whole.log, &rig), whole.log.len() - flushed);
        assert_eq!(rig.export(&ShardName::default()), whole.export(&ShardName::default()));
    }
}

#[test]
fn opening_after_a_crash_needs_no_walk_of_the_files() {
    let mut rig = Rig::new();
    (0..4).for_each(|_| drop(rig.fill("s", 1000)));
    rig.ledger.flush().unwrap();
    // Nor after a second crash, with no write between the two.
    for _ in 0..2 {
        rig = Rig::on(rig.disk.after_crash());
        assert!(rig.disk.bytes_read() < 100_000, "{}", rig.disk.bytes_read());
    }
    assert!(rig.ledger.patrol(usize::MAX).unwrap());
    assert!(rig.disk.bytes_read() > 800_000);
}

#[test]
fn format_1_is_migrated_whole_wherever_the_power_fails() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster/tests/formats/v1/silo0/ledger");
    let old = || Disk::of([(LEDGER_FILE.into(), std::fs::read(path).unwrap())]);
    let keyring = Arc::new(Keyring::new(uuid::Uuid::from_u128(1), &[4; 32]));
    let records = |disk: Disk| {
        let ledger = Ledger::open(disk.clone(), keyring.clone()).unwrap();
        assert!(disk.files().keys().eq(["ledger", "ledger-content-0"]));
        let list = |reader: &Reader<'_>| reader.records(&Query::default(), NOW);
        ledger.read(&keyring.first_token().digest(), list).1.unwrap().items
    };
    let whole = records(old());
    assert_eq!(whole.len(), 2);
    for changes in 0.. {
        let disk = old();
        disk.fail_after(changes);
        let opened = Ledger::open(disk.clone(), keyring.clone());
        assert_eq!(records(disk.after_crash()), whole);
        assert_eq!(records(Disk::of(disk.files())), whole);
        if opened.is_ok() {
            return assert!(changes > 10);
        }
    }
}

#[test]
fn entries_apply_and_are_read_while_another_thread_flushes() {
    let (whole, rig) = (three_epochs(), Rig::new());
    let done = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(std::sync::atomic::Ordering::SeqCst) {
                rig.ledger.flush().unwrap();
            }
        });
        let applied = whole.log.iter().all(|(stamp, command)| {
            rig.ledger.apply(*stamp, [command.clone()]).is_ok()
                && rig.read(|reader| reader.records(&Query::default(), NOW)).is_ok()
        });
        done.store(true, std::sync::atomic::Ordering::SeqCst);
        assert!(applied);
    });
    rig.ledger.flush().unwrap();
    let name = ShardName::default();
    assert_eq!(Rig::on(rig.disk.after_crash()).export(&name), whole.export(&name));
}

#[test]
fn a_copy_takes_effect_whole_and_only_if_it_is_ahead() {
    let mut ahead = three_epochs();
    let receipts: Vec<_> = (0..5).flat_map(|_| ahead.fill("bulk", 1000)).collect();
    ahead.checkpoint();
    let mut dump = ahead.ledger.dump().unwrap();
    let heads = ahead.heads();
    ahead.fill("later", 1);
    ahead.ledger.flush().unwrap();
    let pieces: Vec<_> = std::iter::from_fn(|| dump.next_piece().unwrap()).collect();
    assert!(pieces.len() > 7, "some table must span pieces");
    let stage =
        |rig: &Rig, pieces: &[Vec<u8>]| pieces.iter().for_each(|p| rig.ledger.stage(p).unwrap());

    let behind = Rig::new();
    replay(&ahead.log[..1], &behind);
    stage(&behind, &pieces[..3]);
    behind.ledger.flush().unwrap();
    let behind = Rig::on(behind.disk.after_crash());
    assert_eq!(behind.heads()[0].last_commit_sequence, Count(3));
    stage(&behind, &pieces);
    behind.ledger.adopt_staged().unwrap();
    assert_eq!(behind.heads(), heads);

    let behind = Rig::on(behind.disk.after_crash());
    assert_eq!(replay(&ahead.log, &behind), 1);
    stage(&behind, &pieces);
    behind.ledger.adopt_staged().unwrap();
    assert_eq!(behind.heads(), ahead.heads());
    for receipt in receipts.iter().step_by(97) {
        assert_eq!(&behind.read(|reader| reader.record(id_of(receipt))).unwrap().receipt, receipt);
    }
}

#[test]
fn damage_anywhere_is_named_or_harmless_and_never_served() {
    let rig = three_epochs();
    rig.ledger.flush().unwrap();
    let list = |ledger: &Ledger| ledger.read(&admin(), |r| r.records(&Query::default(), NOW)).1;
    let (sound, files) = (list(&rig.ledger).unwrap(), rig.disk.after_crash().files());
    for (name, step) in [("ledger", 4096), ("ledger-content-0", 37)] {
        // From the page after redb's header, which redb checks itself.
        let used = (3 * step + 9..files[name].len()).step_by(step);
        let mut noticed = 0;
        for at in used.filter(|at| files[name][at - 9..*at] != [0; 9]) {
            let mut damaged = files.clone();
            damaged.get_mut(name).unwrap()[at] ^= 1;
            let checked = Ledger::open(Disk::of(damaged), keyring()).and_then(|ledger| {
                match list(&ledger) {
                    Err(Error::Storage(error)) => return Err(error),
                    page => assert_eq!(page.unwrap(), sound),
                }
                ledger.patrol(usize::MAX)
            });
            if let Err(error) = checked {
                let named = format!("data file `{name}` is damaged");
                assert!(error.to_string().contains(&named), "{error}");
                noticed += 1;
            }
        }
        assert!(noticed >= 4, "{noticed} in {name}");
    }
}

#[test]
fn a_later_format_is_named() {
    let mut files = Rig::new().disk.files();
    files.get_mut(LEDGER_FILE).unwrap()[8] = 3;
    let error = Ledger::open(Disk::of(files), keyring()).err().unwrap();
    assert!(error.to_string().contains("`ledger` has format version 3"), "{error}");
}

#[test]
fn another_ledgers_file_is_refused() {
    let rig = three_epochs();
    rig.ledger.flush().unwrap();
    let other = Arc::new(Keyring::new(uuid::Uuid::from_u128(1), &[7; 32]));
    let error = Ledger::open(rig.disk.after_crash(), other).err().unwrap();
    assert!(error.to_string().contains("the data is of ledger"), "{error}");
}
