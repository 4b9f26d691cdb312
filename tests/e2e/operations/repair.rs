use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use redis::Commands;
use rustix::process::Signal;
use trilease_wire::Slot;

use super::{FIRST, at, get};
use crate::harness::{Cluster, Load, fails, succeeds, trilease, wait_until};

/// Restarts a silo while a client of each peer writes and reads. No request may fail. Gives the
/// longest that one write and its read took.
fn restart_under_clients(cluster: &mut Cluster, slot: Slot) -> Duration {
    let ending = AtomicBool::new(false);
    let client = |peer: Slot, mut connection: redis::Connection| {
        let (key, mut longest) = (format!("n{peer}"), Duration::ZERO);
        while !ending.load(SeqCst) {
            let began = Instant::now();
            let count: u64 = connection.incr(&key, 1).unwrap();
            assert_eq!(connection.get(&key), Ok(count));
            longest = longest.max(began.elapsed());
            thread::sleep(Duration::from_millis(1));
        }
        longest
    };
    thread::scope(|scope| {
        let clients = slot.peers().map(|peer| {
            let connection = cluster.connect(peer);
            scope.spawn(move || client(peer, connection))
        });
        let restart = scope.spawn(|| {
            cluster.stop(slot);
            cluster.run(slot);
            cluster.await_hot();
        });
        let restarted = restart.join();
        ending.store(true, SeqCst);
        restarted.unwrap();
        clients.into_iter().map(|client| client.join().unwrap()).max().unwrap()
    })
}

#[test]
fn a_rolling_restart_fails_no_request_on_the_other_silos() {
    let mut cluster = Cluster::start();
    let leader = cluster.leader();
    for slot in leader.peers().into_iter().chain([leader]) {
        restart_under_clients(&mut cluster, slot);
    }
}

#[test]
#[ignore = "a timing, which needs a quiet machine"]
fn timing_a_rolling_restart_pauses_writes_for_under_100_ms() {
    let mut cluster = Cluster::start();
    let mut pauses = Vec::new();
    for role in ["leader", "follower"] {
        for _ in 0..5 {
            let slot = if role == "leader" { cluster.leader() } else { cluster.follower() };
            pauses.push((role, restart_under_clients(&mut cluster, slot)));
        }
    }
    println!("the longest request in each restart: {pauses:.1?}");
    assert!(pauses.iter().all(|(_, pause)| *pause < Duration::from_millis(100)));
}

#[test]
fn a_draining_silo_is_not_ready_and_still_serves() {
    let mut cluster = Cluster::init(None);
    Slot::ALL
        .into_iter()
        .for_each(|slot| cluster.run_with(slot, &[("TRILEASE_CLIENTS_DRAIN_MS", "60000")]));
    cluster.await_hot();
    cluster.process(FIRST).signal(Signal::TERM);
    wait_until("/readyz to fail", || get(&cluster, FIRST, "/readyz").contains("stopping"));
    assert_eq!(cluster.connect(FIRST).incr("n", 1), Ok(1));
}

#[test]
fn rejoin_replaces_a_lost_disk_and_then_a_lost_host() {
    let mut cluster = Cluster::secure().running();
    let (load, slot) = (Load::start(&cluster), cluster.leader());
    succeeds(&mut at(&cluster, slot, "ledger append orders coffee"));
    fails(trilease(["rejoin"]).arg(cluster.dir(slot)), "in use");
    cluster.kill(&[slot]);
    fs::remove_dir_all(cluster.dir(slot).join("data")).unwrap();
    succeeds(trilease(["rejoin"]).arg(cluster.dir(slot)));
    cluster.run(slot);
    cluster.await_hot();

    let [lost, peer] = slot.peers();
    cluster.kill(&[lost]);
    load.await_progress(&[slot, peer]);
    fs::remove_dir_all(cluster.dir(lost)).unwrap();
    let mut rejoin = trilease(["rejoin", "--slot", &lost.to_string(), "--keys"]);
    succeeds(rejoin.arg(cluster.root()).arg("--from").args([cluster.dir(peer), cluster.dir(lost)]));
    cluster.run(lost);
    load.finish(&cluster);
    assert!(succeeds(&mut at(&cluster, lost, "ledger show --stream orders")).contains("coffee"));
}

#[test]
fn a_damaged_file_or_an_unknown_version_is_named_and_rejoin_mends_it() {
    let mut cluster = Cluster::init(None);
    let soon = [("TRILEASE_STORAGE_SNAPSHOT_AFTER_BYTES", "50000")];
    Slot::ALL.into_iter().for_each(|slot| cluster.run_with(slot, &soon));
    let (data, mut connection) = (cluster.dir(FIRST).join("data"), cluster.connect(FIRST));
    cluster.await_hot();
    wait_until("a snapshot", || {
        let () = connection.set("early", "landmark".repeat(1000)).unwrap();
        data.join("snapshot").exists()
    });
    let () = connection.set("late", "landmark").unwrap();
    succeeds(&mut at(&cluster, FIRST, "ledger append landmark landmark"));
    cluster.stop(FIRST);

    for name in ["snapshot", "log", "ledger", "ledger-content-0", "identity"] {
        let (file, sound) = (data.join(name), fs::read(data.join(name)).unwrap());
        let mut damaged = sound.clone();
        let landmarks = (0..sound.len()).filter(|at| sound[*at..].starts_with(b"landmark"));
        landmarks.chain((name == "identity").then_some(20)).for_each(|at| damaged[at] ^= 1);
        assert_ne!(damaged, sound, "{name}");
        fs::write(&file, damaged).unwrap();
        fails(trilease(["run"]).arg(cluster.dir(FIRST)), &format!("data file `{name}`"));
        fs::write(&file, sound).unwrap();
    }

    let mut later = fs::read(data.join("snapshot")).unwrap();
    later[8] = 99;
    fs::write(data.join("snapshot"), later).unwrap();
    let all =
        || ["snapshot", "log", "ledger", "identity"].map(|name| fs::read(data.join(name)).unwrap());
    let before = all();
    fails(trilease(["run"]).arg(cluster.dir(FIRST)), "format version 99");
    assert!(all() == before);

    assert!(succeeds(trilease(["rejoin"]).arg(cluster.dir(FIRST))).contains("old files are in"));
    cluster.run(FIRST);
    cluster.await_hot();
    assert_eq!(cluster.connect(FIRST).get("late"), Ok("landmark".to_owned()));
}
