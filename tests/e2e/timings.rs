//! Figures that depend on the machine. They are printed, and only correctness is asserted.
//!
//! `cargo test --test e2e timings -- --ignored --nocapture --test-threads 1`

use std::time::Instant;

use redis::Commands;
use trilease_wire::Slot;

use crate::crashes::error_code;
use crate::harness::{Cluster, Ports, Process, trilease, wait_until};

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
