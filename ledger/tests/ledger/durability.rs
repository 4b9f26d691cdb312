//! Crashes, replay of the log, and copies for a silo that fell behind.

use std::sync::Arc;

use trilease_ledger::*;

use crate::rig::{Rig, id_of, three_epochs};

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
fn opening_after_a_crash_needs_no_walk_of_the_file() {
    let assert_needs_no_repair = |rig: &Rig| {
        let mut builder = redb::Database::builder();
        builder.set_repair_callback(|repair| repair.abort());
        builder.create_with_backend(rig.disk.after_crash()).unwrap();
    };
    let mut rig = Rig::new();
    assert_needs_no_repair(&rig);
    rig.fill("s", 100);
    rig.ledger.flush().unwrap();
    assert_needs_no_repair(&rig);
    // Nor after a second crash, with no write between the two.
    assert_needs_no_repair(&Rig::on(rig.disk.after_crash()));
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
fn a_damaged_row_is_never_signed() {
    let mut rig = Rig::new();
    let id = id_of(&rig.append(Append::new("k", "s", 0, "pay 100 to Ann")).unwrap().receipt);
    rig.ledger.flush().unwrap();
    let disk = rig.disk.after_crash();
    disk.replace(b"pay 100", b"pay 900");
    let read = Rig::on(disk).read(|reader| reader.record(id));
    assert!(matches!(read, Err(Error::Storage(_))), "{read:?}");
}

#[test]
fn another_ledgers_file_is_refused() {
    let rig = three_epochs();
    rig.ledger.flush().unwrap();
    let other = Arc::new(Keyring::new(uuid::Uuid::from_u128(1), &[7; 32]));
    let error = Ledger::open(rig.disk.after_crash(), other).err().unwrap();
    assert!(error.to_string().contains("the data is of ledger"), "{error}");
}
