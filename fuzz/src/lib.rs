//! Valid inputs for the fuzzers to start from.

use std::fs;
use std::path::Path;

use trilease_keyspace::{Batch, Command, Keyspace, Origin, Request, Stamp};

/// Writes `seeds` into the corpus of `target`, which libFuzzer reads next.
pub fn sow(target: &str, seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Batches that between them make each kind of value, deadline and removal.
pub fn batches() -> [Vec<u8>; 4] {
    let push = |batch: &mut Batch, line: &str| {
        let (name, args) = line.split_once(' ').unwrap();
        let request = Request::from_iter(args.split(' ').map(str::as_bytes));
        batch.push(Command::named(name.as_bytes()).unwrap(), request.args());
    };
    [
        ["set a 1", "incrby a 5", "set b text px 1500"],
        ["hset h f 1 g 2", "hincrbyfloat h f 0.5", "pexpire h 9000"],
        ["mset c 1 d 2", "rename c e", "del d"],
        ["append s abc", "setrange s 5 x", "getrange s 1 -1"],
    ]
    .map(|[first, second, third]| {
        let mut batch = Batch::new(Origin::default());
        push(&mut batch, first);
        batch.transaction(&[], |batch| [second, third].iter().for_each(|line| push(batch, line)));
        batch.claim(b"missing", 1000);
        batch.into_bytes()
    })
}

/// The stamp of entry `index`, in a log that has one entry a second.
pub fn stamp(index: u64) -> Stamp {
    Stamp { index, time_ms: index as i64 * 1000 }
}

/// Applies [`batches`] as the entries from `first` on.
pub fn fill(keyspace: &mut Keyspace, first: u64) {
    for (index, batch) in (first..).zip(batches()) {
        keyspace.apply(stamp(index), &batch, None);
    }
}

/// The snapshot of `keyspace`.
pub fn snapshot(keyspace: &Keyspace) -> Vec<u8> {
    let mut bytes = Vec::new();
    keyspace.freeze().write(&mut bytes).unwrap();
    bytes
}
