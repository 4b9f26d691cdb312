use trilease_keyspace::limits::MAX_REMOVALS;
use trilease_keyspace::{Change, ChangeKind, Db};

use crate::{Store, batch};

#[test]
fn a_key_expires_at_its_deadline_and_not_before() {
    let mut store = Store::new();
    store.write("set a 1 px 100; set b 1 px 200; set c 1 px 50; persist c");
    assert_eq!(store.keyspace.next_deadline(), Some(store.now + 100));
    store.now += 99;
    store.tick();
    assert_eq!(store.read("exists a b c"), "3");
    store.now += 1;
    store.tick();
    assert_eq!(store.read("mget a b c"), "nil 1 1");
    assert_eq!(store.keyspace.next_deadline(), Some(store.now + 100));
}

#[test]
fn a_read_hides_no_key_by_its_own_clock_but_reports_it_as_due() {
    let mut store = Store::new();
    store.write("set a 1 px 100");
    store.now += 100;
    for (read, reply) in [("get a", "1"), ("keys *", "a"), ("scan 0", "0 a"), ("pttl a", "0")] {
        let (answer, findings) = store.read_with_findings(read);
        assert_eq!((answer.as_str(), findings.due), (reply, vec![(Db::default(), b"a".to_vec())]));
    }
    let mut sweep = batch([""; 0]);
    sweep.sweep(&[(Db::default(), b"a".to_vec())]);
    store.now -= 1;
    store.apply(&sweep);
    assert_eq!(store.read("get a"), "1");
    store.now += 1;
    store.apply(&sweep);
    assert_eq!(store.read("get a"), "nil");
}

#[test]
fn a_key_seen_gone_stays_gone_when_log_time_steps_back() {
    let mut store = Store::new();
    store.write("set a 1 px 100; set b 1 px 100");
    store.now += 100;
    assert_eq!(store.write("get a; setnx b 2"), "nil 1");
    store.now -= 100;
    assert_eq!(store.write("get a; get b"), "nil 2");
}

#[test]
fn a_tick_removes_a_bounded_number_of_keys() {
    let mut store = Store::new();
    store.apply(&batch((0..MAX_REMOVALS + 5).map(|n| format!("set {n} v px 1"))));
    store.now += 1;
    store.tick();
    assert_eq!(
        (store.read("dbsize").as_str(), store.keyspace.next_deadline()),
        ("5", Some(store.now))
    );
    store.tick();
    let usage = store.keyspace.usage();
    assert_eq!((usage.memory, usage.expiring[0], store.keyspace.next_deadline()), (0, 0, None));
}

#[test]
fn the_feed_names_each_change_and_who_made_it() {
    use ChangeKind::*;
    let mut store = Store::new();
    store.write("set old 1 px 1; set a 1");
    assert_eq!(store.keyspace.changes().len(), 0);
    store.keyspace.record_changes(true);
    store.now += 1;
    store.write("setnx a 2; rename a b; incr old; del a; hdel h f; flushdb");
    let expected = [
        (Deleted, "a"),
        (Written, "b"),
        (Expired, "old"),
        (Written, "old"),
        (Voided, "a"),
        (Flushed, ""),
    ];
    let expected = expected.map(|(kind, key)| {
        let (who, client) = if kind == Expired { ("", None) } else { ("ada", Some(9)) };
        Change { db: Db::default(), key: key.as_bytes(), kind, who, client }
    });
    assert_eq!(store.keyspace.changes().collect::<Vec<_>>(), expected);
    store.tick();
    assert_eq!(store.keyspace.changes().len(), 0);
}
