use trilease_keyspace::Limits;
use trilease_keyspace::limits::MAX_REMOVALS;

use crate::{Store, batch, push};

/// A store with keys 10000, 10001 and so on, that is exactly at its limit.
fn full(keys: usize, evict: bool) -> Store {
    let mut store = Store::new();
    store.apply(&batch((0..keys).map(|n| format!("set {} v", 10_000 + n))));
    store.keyspace.set_limits(Limits { memory: store.keyspace.usage().memory, evict });
    store
}

#[test]
fn over_the_limit_writes_that_need_memory_are_refused_and_nothing_is_lost() {
    let mut store = full(10, false);
    assert_eq!(store.write("set 20000 v"), "OK");
    for write in ["set a 1", "hset h f 1", "incr n", "append 10000 x", "mset a 1"] {
        assert!(store.write(write).starts_with("-OOM"), "{write}");
    }
    let mut transaction = batch([""; 0]);
    transaction
        .transaction(&[], |body| ["del 10000", "set a 1"].iter().for_each(|line| push(body, line)));
    assert!(
        store.apply(&transaction).starts_with("-EXECABORT Transaction discarded because of: OOM")
    );
    assert_eq!((store.read("dbsize").as_str(), store.keyspace.next_deadline()), ("11", None));
    assert_eq!(store.write("expire 10001 100; del 10000; set a 1"), "1 1 OK");
}

#[test]
fn a_transaction_cannot_run_far_past_the_limit() {
    let (mut store, mut transaction) = (full(1, false), batch([""; 0]));
    transaction.transaction(&[], |body| {
        (0..50).for_each(|n| push(body, &format!("setrange {n} 30000000 x")))
    });
    assert_eq!(store.apply(&transaction).matches("-OOM").count(), 47);
}

#[test]
fn reported_reads_keep_their_keys_through_many_turnovers() {
    let mut store = full(2000, true);
    for round in 0..50 {
        let mut entry = batch([""; 0]);
        for hot in 10_000..10_100 {
            let (value, findings) = store.read_with_findings(&format!("get {hot}"));
            assert_eq!(value, "v");
            entry.touch(&findings.uses);
        }
        (0..200).for_each(|n| push(&mut entry, &format!("set {} v", 20_000 + round * 200 + n)));
        store.apply(&entry);
    }
    assert_eq!((store.read("dbsize").as_str(), store.keyspace.usage().evicted), ("2001", 9999));
    assert_eq!(store.read("keys 1[01][1-9]*"), "");
}

#[test]
fn reads_alone_are_reported_once_and_only_under_eviction() {
    assert!(full(100, false).read_with_findings("get 10000").1.uses.is_empty());
    let (mut store, mut report) = (full(100, true), batch([""; 0]));
    let uses = store.read_with_findings("get 10000").1.uses;
    assert_eq!(uses.len(), 1);
    report.touch(&uses);
    store.apply(&report);
    assert!(store.read_with_findings("get 10000").1.uses.is_empty());
}

#[test]
fn ticks_catch_up_with_a_lowered_limit_in_bounded_steps() {
    let mut store = full(MAX_REMOVALS * 2, true);
    store.keyspace.set_limits(Limits { memory: 1, evict: true });
    for left in [MAX_REMOVALS, 0] {
        assert_eq!(store.keyspace.next_deadline(), Some(0));
        store.tick();
        assert_eq!(store.keyspace.usage().keys[0], left);
    }
    assert_eq!(store.keyspace.next_deadline(), None);
}
