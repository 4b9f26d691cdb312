use std::fs;
use std::path::Path;
use std::process::Command;

use redis::Commands;
use trilease_wire::Slot;

use super::{FIRST, at};
use crate::harness::{Cluster, Load, fails, succeeds, trilease};

fn restore(file: &Path, old: &Cluster) -> Command {
    let mut restore = trilease(["restore", "--ledger-key"]);
    restore.arg(old.dir(FIRST).join("secrets/ledger.key")).arg(file);
    restore
}

#[test]
fn a_restored_cluster_has_the_keys_the_policy_and_a_bridged_ledger() {
    let (old, scratch) = (Cluster::secure().running(), tempfile::tempdir().unwrap());
    let [file, export] = ["backup", "export"].map(|name| scratch.path().join(name));
    let (load, mut connection, large) =
        (Load::start(&old), old.connect(FIRST), vec![7_u8; 3 << 20]);
    succeeds(&mut at(&old, FIRST, "policy set --memory-limit 1GiB --audit price"));
    let () = connection.set("large", &large).unwrap();
    let () = connection.set_ex("price", 1, 3600).unwrap();
    succeeds(&mut at(&old, FIRST, "ledger append orders saved"));
    succeeds(at(&old, old.follower(), "backup").arg(&file));
    fails(at(&old, FIRST, "backup").arg(&file), "never overwritten");
    succeeds(&mut at(&old, FIRST, "ledger append orders lost"));
    let key = succeeds(&mut at(&old, FIRST, "ledger key"));
    load.finish(&old);

    let mut new = Cluster::made_by(restore(&file, &old), None).running();
    let incarnation = |cluster: &Cluster| {
        trilease::directory::SiloDirectory::open(cluster.dir(FIRST))
            .unwrap()
            .settings
            .cluster
            .incarnation
    };
    assert_ne!(incarnation(&old), incarnation(&new));
    for (slot, count) in Slot::ALL.into_iter().zip(2..) {
        let mut connection = new.connect(slot);
        assert!(connection.get::<_, Vec<u8>>("large").unwrap() == large);
        assert!((1..=3600).contains(&connection.ttl::<_, i64>("price").unwrap()));
        assert_eq!(connection.incr("price", 1), Ok(count));
    }
    assert!(succeeds(&mut at(&new, FIRST, "policy show")).contains("1073741824"));
    succeeds(&mut at(&new, FIRST, "ledger append orders later"));

    // A restored silo restarts, and one that rejoins gets all that was restored.
    new.kill(&Slot::ALL);
    succeeds(trilease(["rejoin"]).arg(new.dir(FIRST)));
    let new = new.running();
    assert!(succeeds(&mut at(&new, FIRST, "status")).contains("The arbiter is SAFE"));
    fails(&mut at(&new, FIRST, "policy set --eviction lru"), "trilease arbiter arm");
    assert!(succeeds(&mut at(&new, FIRST, "arbiter arm")).contains("\"ARMED\""));
    succeeds(&mut at(&new, FIRST, "policy set --eviction lru"));
    let orders = succeeds(&mut at(&new, FIRST, "ledger show --stream orders"));
    assert!(orders.contains("saved") && orders.contains("later") && !orders.contains("lost"));
    succeeds(at(&new, FIRST, "ledger export").arg(&export));
    assert!(fs::read_to_string(&export).unwrap().contains("bridgeDigest"));
    succeeds(trilease(["ledger", "verify", "--key", key.trim()]).arg(&export));
}

#[test]
fn restore_refuses_a_damaged_backup_or_the_wrong_key_and_writes_nothing() {
    let (old, scratch) = (Cluster::start(), tempfile::tempdir().unwrap());
    let [file, root] = ["backup", "restored"].map(|name| scratch.path().join(name));
    succeeds(at(&old, FIRST, "backup").arg(&file));
    succeeds(trilease(["restore", "--check"]).arg(&file));
    fails(restore(&file, &Cluster::init(None)).arg(&root), "is not the ledger key");

    let sound = fs::read(&file).unwrap();
    for (at, cause) in
        [(0, "not a Trilease backup"), (8, "format version"), (sound.len() - 1, "damaged")]
    {
        let mut damaged = sound.clone();
        damaged[at] ^= 64;
        fs::write(&file, damaged).unwrap();
        fails(restore(&file, &old).arg(&root), cause);
    }
    assert!(!root.exists());
    fs::write(&file, sound).unwrap();
    let new = Cluster::made_by(restore(&file, &old), None).running();
    succeeds(&mut at(&new, FIRST, "ledger append orders first"));
}
