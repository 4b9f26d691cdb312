use std::process::Command;

use redis::Commands;
use serde_json::Value;
use trilease_cluster::{ArbiterStatus, Outcome};
use trilease_wire::Slot;

use super::{at, get};
use crate::harness::{Cluster, Load, fails, succeeds, wait_until};

/// A command line of the script that runs under this name.
fn step(cluster: &Cluster, slot: Slot, run: &str, line: &str) -> Command {
    let mut command = at(cluster, slot, line);
    command.env("TRILEASE_RUN", run);
    command
}

#[track_caller]
fn json<T: serde::de::DeserializeOwned>(command: &mut Command) -> T {
    serde_json::from_str(&succeeds(command)).unwrap()
}

#[test]
fn a_script_that_is_repeated_stale_or_edited_does_not_act_again() {
    let mut cluster = Cluster::start();
    let (leader, other) = (cluster.leader(), cluster.follower());
    let script = |cluster: &Cluster, slot| {
        ["policy set --memory-limit 1GiB --audit price: --step limit --json", "flush price: --json"]
            .map(|line| json::<Outcome>(&mut step(cluster, slot, "deploy-1", line)))
    };
    let mut connection = cluster.connect(other);
    let keys = Vec::from_iter((0..2500).map(|n| (format!("price:{n}"), n)));
    let () = connection.mset(&keys).unwrap();
    let () = connection.set("price", "kept").unwrap();

    let first = script(&cluster, leader);
    assert!(first[1].evidence().starts_with("2500 keys deleted"), "{}", first[1].evidence());
    for slot in Slot::ALL {
        assert_eq!(cluster.connect(slot).keys("*"), Ok(vec!["price".to_owned()]));
    }
    let history = succeeds(&mut at(&cluster, other, "ledger history price:7"));
    assert!(history.contains("delete") && history.contains("default"), "{history}");

    let () = connection.set("price:7", "new").unwrap();
    cluster.kill(&[leader]);
    wait_until("a new leader", || connection.set::<_, _, ()>("probe", 1).is_ok());
    let key = json::<ArbiterStatus>(&mut at(&cluster, other, "arbiter show")).public_key;
    for (first, again) in first.iter().zip(script(&cluster, other)) {
        assert!(again.replayed && again.disposition.disposition == first.disposition.disposition);
        assert_eq!((again.command.verify(&key), again.disposition.verify(&key)), (Ok(()), Ok(())));
    }
    assert_eq!(connection.get("price:7"), Ok("new".to_owned()));

    let run = |name, line| step(&cluster, other, name, line);
    succeeds(&mut run("deploy-2", "policy set --memory-limit 2GiB --step limit"));
    fails(&mut run("deploy-1", "policy set --memory-limit 3GiB"), "this run is stale");
    fails(&mut run("deploy-1", "flush other:"), "an earlier step");
    fails(&mut run("deploy-2", "policy set --memory-limit 4GiB --step limit"), "now fenced");
    fails(&mut run("deploy-2", "flush price:"), "is fenced");
    let policy: Value = json(&mut at(&cluster, other, "policy show"));
    assert_eq!((&policy["revision"], &policy["memory_limit"]), (&3.into(), &(2_u64 << 30).into()));
    let decisions =
        succeeds(&mut at(&cluster, other, "ledger show --tenant audit --stream commands"));
    assert_eq!(decisions.matches("reject").count(), 3, "{decisions}");

    fails(&mut run("", "flush price:"), "name of a run");
    fails(at(&cluster, other, "flush").arg(""), "FLUSHDB");
    fails(&mut at(&cluster, other, "flush a --db 16"), "0 to 15");
    fails(&mut at(&cluster, other, "flush a --step one"), "--run");
    fails(&mut at(&cluster, other, "drain 3"), "0, 1 and 2");
    assert!(succeeds(&mut at(&cluster, other, "flush price:")).starts_with("Flushed: 1 key "));
}

#[test]
fn a_drained_silo_is_cold_and_follows_through_a_restart_until_it_is_resumed() {
    let mut cluster = Cluster::start();
    let (load, silo) = (Load::start(&cluster), cluster.leader());
    let [peer, third] = silo.peers();
    succeeds(&mut at(&cluster, silo, &format!("drain {silo}")));
    assert_eq!(cluster.info(silo, "trilease_state").unwrap(), "cold");
    cluster.await_state(&silo.peers(), "hot");
    fails(&mut at(&cluster, peer, &format!("drain {third}")), "only one may be");

    cluster.kill(&[silo]);
    cluster.run(silo);
    // Its peers are hot only once it has taken part in a round again.
    wait_until("the reason", || {
        let status = succeeds(&mut at(&cluster, peer, "status"));
        status.contains(&format!("run `trilease resume {silo}`"))
    });
    cluster.await_state(&silo.peers(), "hot");
    wait_until("another leader", || cluster.leader() != silo);
    assert!(get(&cluster, silo, "/metrics").contains("trilease_cold{reason=\"drained\"} 1"));
    wait_until("the end of its start", || {
        get(&cluster, silo, "/readyz").contains("not ready: drained")
    });
    assert_eq!(cluster.connect(silo).incr("served", 1), Ok(1));

    succeeds(&mut at(&cluster, peer, &format!("resume {silo}")));
    load.finish(&cluster);
    assert!(get(&cluster, silo, "/readyz").contains(" 200 "));
}
