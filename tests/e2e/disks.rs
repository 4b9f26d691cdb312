//! Data directories that are shared, lost or put back from an old copy.

use std::fs;
use std::path::Path;
use std::process::Command;

use redis::Commands;

use crate::harness::{Cluster, Load, fails, succeeds, trilease};

fn copy(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    succeeds(Command::new("cp").arg("-R").args([from, to]));
}

#[test]
fn a_second_process_is_refused_a_directory_in_use() {
    let cluster = Cluster::start();
    let slot = cluster.leader();
    fails(trilease(["run"]).arg(cluster.dir(slot)), "in use by another silo");
    assert_eq!(cluster.connect(slot).incr("still serving", 1), Ok(1));
}

#[test]
fn a_silo_whose_data_is_wiped_is_refused() {
    let mut cluster = Cluster::start();
    let (slot, leader) = (cluster.follower(), cluster.leader());
    let () = cluster.connect(slot).set("price", 1).unwrap();
    cluster.kill(&[slot]);
    let data = cluster.dir(slot).join("data");
    fs::remove_dir_all(&data).unwrap();
    fs::create_dir(&data).unwrap();
    cluster.run(slot);
    cluster.take(slot).fails_with("refused");
    assert_eq!(cluster.connect(leader).incr("price", 1), Ok(2));
}

#[test]
fn a_copy_from_before_a_start_that_peers_saw_is_refused_however_often_it_is_started() {
    let mut cluster = Cluster::start();
    let (load, slot) = (Load::start(&cluster), cluster.follower());
    let [data, old, new] = ["data", "old", "new"].map(|name| cluster.dir(slot).join(name));
    cluster.stop(slot);
    copy(&data, &old);
    cluster.run(slot);
    load.await_progress(&[slot]);
    cluster.kill(&[slot]);
    copy(&data, &new);

    copy(&old, &data);
    for _ in 0..3 {
        cluster.run(slot);
        cluster.take(slot).fails_with("refused");
    }
    load.await_progress(&slot.peers());
    copy(&new, &data);
    cluster.run(slot);
    load.finish(&cluster);
}

#[test]
fn a_copy_that_lacks_acknowledged_entries_is_refused() {
    let mut cluster = Cluster::start();
    let (load, slot) = (Load::start(&cluster), cluster.follower());
    let [data, old] = ["data", "old"].map(|name| cluster.dir(slot).join(name));
    cluster.freeze(slot);
    copy(&data, &old);
    cluster.thaw(slot);
    load.await_progress(&[slot]);
    cluster.kill(&[slot]);

    copy(&old, &data);
    cluster.run(slot);
    cluster.take(slot).fails_with("shorter than it had acknowledged");
    load.await_progress(&slot.peers());
}

#[test]
fn the_data_of_another_silo_is_refused() {
    let cluster = Cluster::init(None);
    let [one, other, _] = trilease_wire::Slot::ALL.map(|slot| cluster.dir(slot));
    copy(&other.join("data"), &one.join("data"));
    fails(trilease(["run"]).arg(one), "belongs to");
}
