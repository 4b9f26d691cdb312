//! Silos that are killed, frozen and stopped.

use redis::{Commands, RedisResult};
use trilease_wire::Slot;

use crate::harness::{Cluster, Load, wait_for, wait_until};

fn survives_a_kill_of(victim: fn(&Cluster) -> Slot) {
    let mut cluster = Cluster::start();
    let (load, victim) = (Load::start(&cluster), victim(&cluster));
    cluster.kill(&[victim]);
    cluster.await_state(&victim.peers(), "cold");
    load.await_progress(&victim.peers());
    cluster.run(victim);
    load.finish(&cluster);
}

fn survives_a_freeze_of(victim: fn(&Cluster) -> Slot) {
    let cluster = Cluster::start();
    let (load, victim) = (Load::start(&cluster), victim(&cluster));
    let (mut frozen, mut other) = (cluster.connect(victim), cluster.connect(victim.peers()[0]));
    let () = frozen.set("price", 1).unwrap();
    cluster.freeze(victim);
    load.await_progress(&victim.peers());

    // The read lies in the socket, so it is among the first things that the silo does on waking.
    let () = other.set("price", 2).unwrap();
    frozen.send_packed_command(&redis::cmd("GET").arg("price").get_packed_command()).unwrap();
    cluster.thaw(victim);
    assert_eq!(frozen.recv_response().unwrap(), redis::Value::BulkString(b"2".into()));
    load.finish(&cluster);
}

#[test]
fn two_silos_serve_while_a_follower_is_dead() {
    survives_a_kill_of(Cluster::follower);
}

#[test]
fn two_silos_serve_while_the_leader_is_dead() {
    survives_a_kill_of(Cluster::leader);
}

#[test]
fn two_silos_serve_while_a_follower_is_frozen_and_it_wakes_to_no_stale_read() {
    survives_a_freeze_of(Cluster::follower);
}

#[test]
fn two_silos_serve_while_the_leader_is_frozen_and_it_wakes_to_no_stale_read() {
    survives_a_freeze_of(Cluster::leader);
}

#[test]
fn a_silo_restarted_at_its_address_while_its_grant_is_live_reads_nothing_stale() {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster);
    for victim in [Cluster::follower, Cluster::leader] {
        let victim = victim(&cluster);
        cluster.kill(&[victim]);
        cluster.run(victim);
        load.await_progress(&Slot::ALL);
        cluster.await_hot();
    }
    load.finish(&cluster);
}

#[test]
fn every_acknowledged_write_survives_a_kill_of_all_three() {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster);
    for _ in 0..2 {
        cluster.kill(&Slot::ALL);
        cluster = cluster.running();
        load.await_progress(&Slot::ALL);
    }
    load.finish(&cluster);
}

#[test]
fn a_rolling_restart_keeps_the_other_two_serving() {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster);
    for slot in Slot::ALL {
        cluster.stop(slot);
        load.await_progress(&slot.peers());
        cluster.run(slot);
        load.await_progress(&[slot]);
    }
    load.finish(&cluster);
}

#[test]
fn a_follower_that_stops_gets_the_permits_revoked() {
    let mut cluster = Cluster::start();
    let leaving = cluster.follower();
    cluster.stop(leaving);
    let mut connection = cluster.connect(leaving.peers()[0]);
    let mut last_lease_left = 0;
    wait_until("the permit to end", || {
        let status: String = redis::cmd("TRILEASE").arg("STATUS").query(&mut connection).unwrap();
        let status: serde_json::Value = serde_json::from_str(&status).unwrap();
        let left = status["condition"]["lease_left_ms"].as_u64().unwrap();
        last_lease_left = if left > 0 { left } else { last_lease_left };
        left == 0
    });
    assert!(!(1..1_000).contains(&last_lease_left), "the permit ran out by itself");
}

#[test]
fn a_leader_that_stops_with_no_one_to_hand_over_to_still_stops() {
    let mut cluster = Cluster::start();
    let (load, leader) = (Load::start(&cluster), cluster.leader());
    leader.peers().into_iter().for_each(|peer| cluster.freeze(peer));
    cluster.stop(leader);
    leader.peers().into_iter().for_each(|peer| cluster.thaw(peer));
    load.await_progress(&leader.peers());
    cluster.run(leader);
    load.finish(&cluster);
}

pub fn error_code(result: RedisResult<()>) -> String {
    result.expect_err("it was answered").code().expect("the silo did not answer").into()
}

#[test]
fn with_two_down_commands_fail_and_clusterdown_means_no_effect() {
    let mut cluster = Cluster::start();
    let survivor = cluster.leader();
    let mut connection = cluster.connect(survivor);
    let () = connection.set("price", 1).unwrap();
    cluster.kill(&survivor.peers());

    // Proposed or not, depending on whether the silo has noticed yet.
    let first = error_code(connection.set("early", 1));
    assert!(first == "UNKNOWN" || first == "CLUSTERDOWN", "{first}");
    cluster.await_state(&[survivor], "cold");
    assert_eq!(error_code(connection.get("price")), "CLUSTERDOWN");
    assert_eq!(error_code(connection.set("price", 2)), "CLUSTERDOWN");

    cluster.run(survivor.peers()[0]);
    let price = wait_for("a quorum", || connection.get::<_, u32>("price").ok());
    assert_eq!(price, 1);
    assert!(first == "UNKNOWN" || connection.exists("early") == Ok(false));
}

#[test]
fn a_silo_started_alone_after_all_died_gives_an_error_and_never_a_miss() {
    let mut cluster = Cluster::start();
    let alone = cluster.leader();
    let () = cluster.connect(alone).set("price", 1).unwrap();
    cluster.kill(&Slot::ALL);
    cluster.run(alone);
    let mut connection = cluster.connect(alone);
    assert_eq!(error_code(connection.get("price")), "CLUSTERDOWN");

    cluster.run(alone.peers()[0]);
    let price = wait_for("a quorum", || connection.get::<_, Option<u32>>("price").ok());
    assert_eq!(price, Some(1));
}
