//! Silos stay equal whatever their history, and stored formats stay readable.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use trilease_keyspace::{Batch, COMMANDS, Db, Keyspace, Kind, Limits, LoadError, Stamp};

use crate::{Store, batch, push};

fn random_command(rng: &mut ChaCha8Rng) -> String {
    let [key, other] = [(); 2].map(|()| rng.random_range(0..600));
    let (hash, number) = (rng.random_range(0..4), rng.random_range(0..300));
    let most = *[9, 9, 900].choose(rng).unwrap();
    let value = "v".repeat(rng.random_range(1..most));
    match rng.random_range(0..1500) / 100 {
        _ if rng.random_ratio(1, 5000) => "flushdb".to_owned(),
        0..3 => format!("set {key} {value}"),
        3 => format!("set {key} {value} px {}", number + 1),
        4 => format!("append {key} {value}"),
        5 => format!("del {key}"),
        6 => format!("rename {key} {other}"),
        7 => format!("pexpire {key} {number}"),
        8..11 => format!("hset h{hash} {number} {value}"),
        11 => format!("hdel h{hash} {number}"),
        12 => format!("cache.get {key}"),
        13 => format!("setrange {key} {} x", number * 3),
        _ => format!("getex {key}"),
    }
}

fn random_batch(rng: &mut ChaCha8Rng, store: &Store) -> Batch {
    let key = rng.random_range(0..600).to_string();
    let mut batch = batch([""; 0]);
    batch.select(Db::new(rng.random_range(0..2)).unwrap());
    batch.touch(&store.read_with_findings(&format!("get {key}")).1.uses);
    batch.claim(key.as_bytes(), 50);
    (0..8).for_each(|_| push(&mut batch, &random_command(rng)));
    let watch = store.with_reader(|reader| reader.watch(key.as_bytes())).0;
    batch.transaction(&[watch], |body| (0..3).for_each(|_| push(body, &random_command(rng))));
    batch.sweep(&[(Db::default(), key.into_bytes())]);
    batch
}

#[test]
fn a_silo_that_loads_snapshots_and_builds_no_replies_equals_one_that_does_neither() {
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    let (mut proposer, mut follower) = (Store::new(), Store::new());
    for store in [&mut proposer, &mut follower] {
        store.keyspace.set_limits(Limits { memory: 200_000, evict: true });
    }
    let mut frozen = (proposer.keyspace.freeze(), proposer.keyspace.digest());
    for step in 0..4000 {
        proposer.now += rng.random_range(-3..8);
        follower.now = proposer.now;
        let batch = random_batch(&mut rng, &proposer);
        proposer.apply(&batch);
        let stamp = follower.next_stamp();
        follower.keyspace.apply(stamp, batch.as_bytes(), None);
        if step % 7 == 0 {
            proposer.tick();
            follower.tick();
        }
        if step % 101 == 0 {
            assert_eq!(proposer.keyspace.digest(), follower.keyspace.digest());
            assert_ne!(proposer.keyspace.digest(), frozen.1);
            follower = follower.reloaded();
            assert_eq!(proposer.keyspace.usage(), follower.keyspace.usage());

            let mut bytes = Vec::new();
            frozen.0.write(&mut bytes).unwrap();
            assert_eq!(Keyspace::load(&mut &bytes[..], proposer.index).unwrap().digest(), frozen.1);
            frozen = (proposer.keyspace.freeze(), proposer.keyspace.digest());
        }
    }
    let usage = proposer.keyspace.usage();
    assert!(usage.expired > 100 && usage.evicted > 100, "{usage:?}");
}

fn damage(rng: &mut ChaCha8Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..bytes.len());
        bytes[at] = *[0, 1, 2, 0x7f, 0xff, 202, rng.random()].choose(rng).unwrap();
    }
    bytes.truncate(rng.random_range(0..bytes.len() * 8));
    bytes
}

#[test]
fn a_damaged_batch_never_panics_and_one_that_does_not_decode_changes_nothing() {
    let (mut rng, mut store, mut refused) = (ChaCha8Rng::seed_from_u64(4), Store::new(), 0);
    for _ in 0..20_000 {
        let batch = random_batch(&mut rng, &store);
        let (before, stamp, mut reply) = (store.keyspace.usage(), store.next_stamp(), Vec::new());
        store.keyspace.apply(stamp, &damage(&mut rng, batch.as_bytes()), Some(&mut reply));
        if reply.starts_with(b"-ERR the batch is damaged") {
            assert_eq!(store.keyspace.usage(), before);
            refused += 1;
        }
    }
    assert!((2000..18_000).contains(&refused));
}

#[test]
fn no_command_panics_on_extreme_arguments_at_extreme_times() {
    let words = [
        "k",
        "h",
        "0",
        "1",
        "-1",
        "9223372036854775807",
        "-9223372036854775808",
        "1e4932",
        "-1e-4950",
        "0x1p-16445",
        "1e99999999999999999999",
        "0e0",
        ".",
        "ex",
        "px",
        "pxat",
        "wait",
        "count",
        "match",
        "[^",
        "ffffffffffffffff-0",
    ];
    let (mut rng, mut store) = (ChaCha8Rng::seed_from_u64(5), Store::new());
    for _ in 0..100_000 {
        let command = COMMANDS.choose(&mut rng).unwrap();
        let args: Vec<_> =
            (0..rng.random_range(0..6)).map(|_| *words.choose(&mut rng).unwrap()).collect();
        let line = format!("{} {}", command.name, args.join(" "));
        if !matches!(command.kind(), Kind::Local(_))
            && command.check(crate::parse(&line).1.args()).is_ok()
        {
            store.now = *[i64::MIN, -1, 0, 1 << 40, i64::MAX].choose(&mut rng).unwrap();
            store.write(&line);
        }
    }
    assert_eq!(store.reloaded().keyspace.digest(), store.keyspace.digest());
}

fn sample() -> Store {
    let mut store = Store::new();
    store.write("set a 1 px 5; hset h f v; del gone; set b 1; del b");
    store
}

#[test]
fn a_snapshot_is_read_to_its_end_and_no_further() {
    let snapshot = sample().snapshot();
    let followed = [&snapshot[..], b"next"].concat();
    let mut input = &followed[..];
    Keyspace::load(&mut input, 1).unwrap();
    assert_eq!(input, b"next");
    for len in 0..snapshot.len() {
        assert!(matches!(Keyspace::load(&mut &snapshot[..len], 1), Err(LoadError::Io(_))));
    }
}

#[test]
fn a_damaged_or_newer_snapshot_never_panics() {
    let (mut rng, mut snapshot) = (ChaCha8Rng::seed_from_u64(6), sample().snapshot());
    let refused =
        (0..200).filter(|_| Keyspace::load(&mut &damage(&mut rng, &snapshot)[..], 1).is_err());
    assert!(refused.count() > 50);
    snapshot[4] = 2;
    assert!(matches!(Keyspace::load(&mut &snapshot[..], 1), Err(LoadError::Format(2))));
}

#[test]
fn the_stored_formats_do_not_change() {
    let stored = b"\x01\x00\x02\x09\x03ada\x02\x02\x01k\x01v\x1e\x03\x01h\x01f\x01v";
    assert_eq!(batch(["set k v", "hset h f v"]).as_bytes(), stored);
    let mut keyspace = Keyspace::new(7);
    keyspace.apply(Stamp { index: 1, time_ms: 1 }, stored, None);

    // The digest covers the snapshot's bytes and, through the order of keys, the hash function.
    let hex =
        |digest: [u8; 32]| digest[..8].iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert_eq!(
        [keyspace.digest(), sample().keyspace.digest()].map(hex),
        ["043042ebc7796501", "e8a4e5b0ffb0845a"]
    );

    let numbers = COMMANDS.iter().filter(|command| !matches!(command.kind(), Kind::Local(_))).map(
        |command| {
            let args = " x".repeat(usize::from(command.arity.unsigned_abs()) - 1);
            format!("{} {}", batch([format!("{}{args}", command.name)]).as_bytes()[8], command.name)
        },
    );
    assert!(numbers.eq(include_str!("command-numbers.txt").lines()));
}
