use std::collections::BTreeSet;

use crate::{Store, batch};

#[test]
fn a_scan_across_silos_returns_each_lasting_key_once_while_the_table_grows_and_shrinks() {
    for (set, delete, scan) in [("set", "del", "scan"), ("hset h", "hdel h", "hscan h")] {
        let mut store = Store::new();
        store.apply(&batch((0..1000).map(|n| format!("{set} keep{n} v"))));
        let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
        for round in 0.. {
            let change = |n| {
                if round % 2 == 0 {
                    format!("{set} pass{n} v")
                } else {
                    format!("{delete} pass{n}")
                }
            };
            store.apply(&batch((0..5000).map(change)));
            let line = format!("{scan} {cursor} count 200 match keep*");
            let reply =
                if round % 3 == 0 { store.reloaded().read(&line) } else { store.read(&line) };
            let mut words = reply.split(' ').filter(|word| *word != "v").map(str::to_owned);
            cursor = words.next().unwrap();
            words.for_each(|key| assert!(seen.insert(key)));
            if cursor == "0" {
                assert!(round > 4);
                break;
            }
        }
        assert_eq!(seen.len(), 1000);
    }
}
