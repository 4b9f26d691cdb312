//! The index that each read depends on.

use crate::Store;

fn depends_on(store: &Store, read: &str) -> u64 {
    store.read_with_findings(read).1.depends_on
}

#[test]
fn a_read_depends_on_the_last_change_to_each_key_that_it_names() {
    let mut store = Store::new();
    for write in ["set a 1", "hset h f 1", "set b 1", "hset h g 1", "expire b 100", "set other 1"] {
        store.write(write);
    }
    let reads = [
        "get a",
        "hget h f",
        "get h",
        "ttl b",
        "mget a b",
        "exists b a",
        "get absent",
        "dbsize",
        "keys a",
    ];
    assert_eq!(reads.map(|read| depends_on(&store, read)), [1, 4, 4, 5, 5, 5, 0, 6, 6]);
}

#[test]
fn an_absence_depends_on_the_removal_that_caused_it() {
    for removal in ["del a", "rename a b", "flushdb", "flushall", "hdel a f", "pexpire a 0"] {
        let mut store = Store::new();
        store.write("hset a f 1");
        store.write(removal);
        store.write("set other 1");
        assert_eq!(depends_on(&store, "get a"), 2, "{removal}");
    }
    let mut store = Store::new();
    store.write("set a 1 px 1");
    store.now += 1;
    store.tick();
    assert_eq!(depends_on(&store, "get a"), 2);
}

#[test]
fn after_a_snapshot_every_read_depends_on_its_index() {
    let mut store = Store::new();
    store.write("set a 1; set b 1");
    store.write("del b");
    store.index = 9;
    let store = store.reloaded();
    assert_eq!(["get a", "get b", "dbsize"].map(|read| depends_on(&store, read)), [9; 3]);
}
