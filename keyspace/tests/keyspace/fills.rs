//! Fill tickets, turns to load, and watches.

use std::collections::VecDeque;

use trilease_keyspace::{Batch, Keyspace, Turn, Watch};

use crate::{Store, batch, push};

fn ticket(reply: &str) -> String {
    reply.strip_prefix("miss ").unwrap().to_owned()
}

/// Runs `between` and lets what it set expire, on a silo that then may install a snapshot.
fn interfere(mut store: Store, between: &str, reload: bool) -> Store {
    store.write(between);
    store.now += 10;
    store.tick();
    if reload { store.reloaded() } else { store }
}

#[test]
fn a_fill_is_refused_exactly_when_its_key_was_touched() {
    let touching = [
        "set k 1",
        "del k",
        "unlink other k",
        "getdel k",
        "expire k 0",
        "set k 1; del k",
        "set k 1 px 5",
        "set k 1 pxat 5",
        "hset k f 1; hdel k f",
        "set k 1; rename k other",
        "flushdb",
        "flushall",
    ];
    let harmless = [
        "set other 1; del other",
        "del other",
        "get k",
        "set k 1 xx",
        "expire k 100",
        "set other 1 px 5",
    ];
    for (betweens, stored) in [(&touching[..], "0"), (&harmless[..], "1")] {
        for (between, reload) in
            betweens.iter().flat_map(|between| [(between, false), (between, true)])
        {
            let mut store = Store::new();
            store.write("set k 0; del k");
            let ticket = ticket(&store.read("cache.get k"));
            let mut store = interfere(store, between, reload);
            assert_eq!(store.write(&format!("cache.fill k {ticket} v")), stored, "{between}");
            assert_eq!(store.read("cache.get k") == "hit v", stored == "1");
        }
    }
}

#[test]
fn a_ticket_works_once_and_for_its_own_key_alone() {
    let mut store = Store::new();
    let ticket = ticket(&store.read("cache.get k"));
    assert_eq!(store.write(&format!("cache.fill other {ticket} v")), "0");
    assert_eq!(store.write(&format!("cache.fill k {ticket} v px 5; pttl k")), "1 5");
    store.now += 5;
    assert_eq!(store.write(&format!("cache.fill k {ticket} v")), "0");
    assert!(store.write("cache.fill k nonsense v").starts_with("-ERR invalid ticket"));
}

#[test]
fn a_ticket_from_inside_an_entry_tells_earlier_changes_from_later_ones() {
    for (entry, stored) in [("del k; cache.get k", "1"), ("cache.get k; del k", "0")] {
        let mut store = Store::new();
        let reply = store.write(entry);
        let ticket = reply.split(' ').find(|word| word.contains('-')).unwrap();
        assert_eq!(store.write(&format!("cache.fill k {ticket} v")), stored);
    }
}

#[test]
fn no_100_ms_load_is_refused_beside_20_000_deletes_a_second_and_memory_stays_bounded() {
    let mut store = Store::new();
    let early = ticket(&store.read("cache.get early"));
    store.write("del early");
    let mut loads = VecDeque::new();
    for millisecond in 0..21_000 {
        store.apply(&batch((0..20).map(|n| format!("del {millisecond}:{n}"))));
        loads.push_back((millisecond, ticket(&store.read(&format!("cache.get {millisecond}")))));
        if let Some((key, ticket)) = loads.pop_front_if(|(start, _)| millisecond - *start == 100) {
            assert_eq!(store.write(&format!("cache.fill {key} {ticket} v; del {key}")), "1 1");
        }
    }
    // Two generations of 24-byte records, and the 21,000 keys that were deleted while present.
    assert!(store.snapshot().len() < 24 * ((2 << 17) + 21_000));
    assert_eq!(
        store.write(&format!("cache.fill early {early} v")),
        "0",
        "a forgotten delete still counts"
    );
}

fn claim(patience: i64) -> Batch {
    let mut claim = batch([""; 0]);
    claim.claim(b"k", patience);
    claim
}

#[test]
fn one_client_at_a_time_gets_the_turn_to_load() {
    let turn = |store: &Store, patience| store.with_reader(|reader| reader.turn(b"k", patience)).0;
    let mut store = Store::new();
    assert_eq!(turn(&store, 100), Turn::Claim);
    let mut crowd = batch(["del k"]);
    (0..3).for_each(|_| crowd.claim(b"k", 100));
    assert_eq!(store.apply(&crowd).matches("miss").count(), 1);

    let mut store = store.reloaded();
    store.now += 99;
    assert_eq!(
        [100, 500, 99].map(|patience| turn(&store, patience)),
        [Turn::Wait(1), Turn::Wait(1), Turn::Claim]
    );
    assert_eq!(store.apply(&claim(100)), "");
    store.now += 1;
    let second = ticket(&store.apply(&claim(100)));

    let mut release = batch([""; 0]);
    release.release(b"k", b"1-0");
    store.apply(&release);
    assert_eq!(turn(&store, 100), Turn::Wait(100));
    release.release(b"k", second.as_bytes());
    store.apply(&release);
    ticket(&store.apply(&claim(100)));
    store.write("del k");
    let last = ticket(&store.apply(&claim(100)));
    assert_eq!(store.write(&format!("cache.fill k {last} v")), "1");
    assert_eq!((turn(&store, 100), store.apply(&claim(100)).as_str()), (Turn::Read, ""));
}

fn exec(store: &mut Store, watch: Watch) -> bool {
    let held = store.with_reader(|reader| reader.holds(&watch)).0;
    let mut transaction = batch([""; 0]);
    transaction.transaction(&[watch], |body| push(body, "incr done"));
    assert_eq!(store.apply(&transaction), if held { "1" } else { "nil" });
    held
}

#[test]
fn a_watch_breaks_exactly_when_its_key_changed() {
    let cases = [
        ("set k 1", "set k 1", false),
        ("set k 1", "del k", false),
        ("set k 1", "expire k 100", false),
        ("set k 1", "flushall", false),
        ("set k 1 px 5", "get other", false),
        ("del k", "set k 1; del k", false),
        ("del k", "set k 1 px 5", false),
        ("del k", "set k 1; flushdb", false),
        ("set k 1", "setnx k 2; persist k; set other 1", true),
        ("set k 1; del k", "del k", true),
        ("set other 1", "flushall", true),
    ];
    for ((before, between, holds), reload) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let mut store = Store::new();
        store.write(before);
        let watch = store.with_reader(|reader| reader.watch(b"k")).0;
        assert_eq!(
            exec(&mut interfere(store, between, reload), watch),
            holds,
            "{before}, {between}"
        );
    }
}

#[test]
fn keys_that_move_to_a_new_log_count_as_written_at_its_start() {
    let mut old = Store { index: 500, ..Store::new() };
    old.write("set k 1; del gone; flushdb; set k 1");
    let mut store =
        Store { keyspace: Keyspace::load(&mut &old.snapshot()[..], 1).unwrap(), index: 1, ..old };
    assert_eq!(store.read_with_findings("mget k gone").1.depends_on, 1);
    let (watch, ticket) =
        (store.with_reader(|reader| reader.watch(b"k")).0, ticket(&store.read("cache.get gone")));
    assert!(exec(&mut store, watch));
    assert_eq!(store.write(&format!("cache.fill gone {ticket} v")), "1");
}
