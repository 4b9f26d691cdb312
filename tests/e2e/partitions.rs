//! Silos in network namespaces, with links cut between them. These need root.

use std::thread;
use std::time::Duration;

use redis::Commands;
use trilease_wire::Slot;

use crate::crashes::error_code;
use crate::harness::{Cluster, Load, Network, succeeds};

/// Runs `fault` under load with the leader's slot, heals the network, and checks the history.
fn under_load(fault: impl FnOnce(&mut Cluster, &Load, Slot)) {
    let Some(network) = Network::isolate() else { return };
    let mut cluster = Cluster::init(Some(network)).running();
    let (load, leader) = (Load::start(&cluster), cluster.leader());
    fault(&mut cluster, &load, leader);
    cluster.network().heal();
    load.finish(&cluster);
}

fn isolate(cluster: &Cluster, load: &Load, victim: Slot) {
    let (mut cut_off, mut other) = (cluster.connect(victim), cluster.connect(victim.peers()[0]));
    let () = cut_off.set("price", 1).unwrap();
    victim.peers().into_iter().for_each(|peer| cluster.network().separate(victim, peer));
    load.await_progress(&victim.peers());
    let () = other.set("price", 2).unwrap();
    assert_eq!(error_code(cut_off.get("price")), "CLUSTERDOWN");
}

#[test]
fn an_isolated_leader_stops_answering_before_the_others_go_on() {
    under_load(|cluster, load, leader| isolate(cluster, load, leader));
}

#[test]
fn an_isolated_follower_stops_answering_before_the_others_go_on() {
    under_load(|cluster, load, leader| isolate(cluster, load, leader.peers()[0]));
}

#[test]
fn a_follower_that_hears_only_the_other_follower_reads_nothing_stale() {
    under_load(|cluster, load, leader| {
        let [cut_off, between] = leader.peers();
        cluster.network().separate(leader, cut_off);
        cluster.await_state(&[leader, cut_off], "cold");
        load.await_progress(&[between]);
    });
}

#[test]
fn a_leader_that_can_send_but_not_hear_is_replaced() {
    under_load(|cluster, load, leader| {
        leader.peers().into_iter().for_each(|peer| cluster.network().cut(peer, leader));
        cluster.await_state(&Slot::ALL, "cold");
        load.await_progress(&leader.peers());
    });
}

#[test]
fn a_handover_while_one_successor_is_unreachable_reads_nothing_stale() {
    under_load(|cluster, load, leader| {
        // Just cut, so the leader still takes both followers for fit successors.
        cluster.network().separate(leader, leader.peers()[0]);
        cluster.stop(leader);
        load.await_progress(&leader.peers());
        cluster.run(leader);
    });
}

#[test]
fn barriers_that_are_retried_over_a_flapping_link_read_nothing_stale() {
    under_load(|cluster, load, leader| {
        let local_reads =
            |to| succeeds(&mut cluster.command(leader, &["policy", "set", "--local-reads", to]));
        local_reads("off");
        for (follower, outage_ms) in leader.peers().into_iter().cycle().zip([100, 300, 600, 1200]) {
            // The follower's barriers arrive, and their replies wait for the link to return.
            cluster.network().cut(leader, follower);
            thread::sleep(Duration::from_millis(outage_ms));
            cluster.network().heal();
            load.await_progress(&Slot::ALL);
        }
        local_reads("on");
    });
}
