//! Deleting by prefix.

use trilease_keyspace::limits::MAX_REMOVALS;
use trilease_keyspace::{ChangeKind, Db, Purged};

use crate::{Store, batch};

fn piece(store: &mut Store, from: u32) -> Purged {
    let stamp = store.next_stamp();
    store.keyspace.purge(stamp, "olga", Db::default(), b"a:", from)
}

#[test]
fn a_purge_deletes_its_prefix_in_bounded_pieces_that_a_reloaded_silo_repeats() {
    let mut store = Store::new();
    store.apply(&batch((0..5000).map(|n| format!("mset a:{n} 1 b:{n} 1"))));
    let (mut next, mut deleted) = (Some(0), 0);
    while let Some(from) = next {
        let mut twin = store.reloaded();
        let purged = piece(&mut store, from);
        assert_eq!(piece(&mut twin, from), purged);
        assert_eq!(twin.keyspace.digest(), store.keyspace.digest());
        assert!(purged.keys <= MAX_REMOVALS as u64);
        (next, deleted) = (purged.next, deleted + purged.keys);
    }
    assert_eq!(
        (deleted, store.read("keys a:*"), store.read("dbsize")),
        (5000, "".into(), "5000".into())
    );
}

#[test]
fn a_purge_is_revealed_audited_and_seen_by_tickets_and_watches() {
    let mut store = Store::new();
    store.keyspace.set_audited(&["a:".into()]);
    store.write("mset a:1 1 a 1");
    let ticket = store.read("cache.get a:loading").replace("miss ", "");
    let (watch, _) = store.with_reader(|reader| reader.watch(b"a:1"));
    assert_eq!(piece(&mut store, 0), Purged { keys: 1, next: None });

    let audited: Vec<_> =
        store.keyspace.audited_changes().map(|it| (it.key, it.kind, it.who)).collect();
    assert_eq!(audited, [(&b"a:1"[..], ChangeKind::Deleted, "olga")]);
    let (reply, findings) = store.read_with_findings("mget a:1 a");
    assert_eq!((&*reply, findings.depends_on), ("nil 1", store.index));
    assert!(!store.with_reader(|reader| reader.holds(&watch)).0);
    assert_eq!(store.write(&format!("cache.fill a:loading {ticket} stale")), "0");
    let ticket = store.read("cache.get a:loading").replace("miss ", "");
    assert_eq!(store.write(&format!("cache.fill a:loading {ticket} fresh")), "1");
}
