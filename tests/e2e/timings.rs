//! Figures that depend on the machine. They are printed, and only correctness is asserted.
//!
//! `cargo test --release --test e2e timings -- --ignored --nocapture --test-threads 1`

use std::thread;
use std::time::{Duration, Instant};

use redis::Commands;
use trilease_wire::Slot;

use crate::crashes::error_code;
use crate::harness::{Cluster, Load, Ports, Process, trilease, wait_until};
use crate::reads::write_here_read_there;

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    println!("{what}: {:.2?}", began.elapsed());
    result
}

#[test]
#[ignore = "a measurement"]
fn from_start_to_hot() {
    for _ in 0..3 {
        let (root, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
        let mut dev = trilease(["dev", "--port", &ports.first.to_string(), "--dir"]);
        timed("dev, from nothing to hot", || {
            let dev = Process::spawn(dev.arg(root.path().join("dev")), &root.path().join("output"));
            wait_until("the greeting", || dev.output().contains("are hot"));
        });
        let cluster = Cluster::init(None);
        timed("three processes, from start to hot", || cluster.running());
    }
}

#[test]
#[ignore = "a measurement"]
fn a_hundred_thousand_pairs() {
    let cluster = Cluster::start();
    let [local, barrier] = timed("100,000 pairs", || write_here_read_there(&cluster, 100_000));
    println!("none stale, {local} local, {barrier} through a barrier");
}

#[test]
#[ignore = "a measurement"]
fn from_a_return_to_hot() {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster);
    let roles = [("follower", Cluster::follower as fn(&_) -> _), ("leader", Cluster::leader)];
    for ((role, pick), away) in roles.into_iter().flat_map(|role| [(role, 1), (role, 6)]) {
        let victim = pick(&cluster);
        cluster.kill(&[victim]);
        thread::sleep(Duration::from_secs(away));
        cluster.run(victim);
        timed(&format!("hot after the {role} was dead for {away} s"), || cluster.await_hot());

        let victim = pick(&cluster);
        cluster.freeze(victim);
        thread::sleep(Duration::from_secs(away));
        cluster.thaw(victim);
        timed(&format!("hot after the {role} was frozen for {away} s"), || cluster.await_hot());
    }
    load.finish(&cluster);
}

#[test]
#[ignore = "a measurement"]
fn errors_with_two_down() {
    for (role, pick) in
        [("follower", Cluster::follower as fn(&_) -> Slot), ("leader", Cluster::leader)]
    {
        let mut cluster = Cluster::start();
        let survivor = pick(&cluster);
        let mut connection = cluster.connect(survivor);
        cluster.kill(&survivor.peers());
        for command in ["SET", "GET", "SET"] {
            let send =
                || if command == "SET" { connection.set("k", 1) } else { connection.get("k") };
            println!("  {}", error_code(timed(&format!("{command} at a lone {role}"), send)));
        }
    }
}
