//! Reads are local and never stale.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use redis::{Commands, RedisResult};
use trilease_wire::Slot;

use crate::harness::{Cluster, Load, succeeds, wait_for};

/// Pairs under way at once: eight for each ordered pair of silos.
const LANES: u64 = 48;

/// The local and the barrier reads that the silos have served, together.
fn reads(cluster: &Cluster) -> [u64; 2] {
    ["trilease_local_reads", "trilease_barrier_reads"].map(|name| {
        Slot::ALL
            .iter()
            .map(|&slot| cluster.info(slot, name).unwrap().parse::<u64>().unwrap())
            .sum()
    })
}

/// Repeats a command that an overloaded machine made miss its deadline. One silo's writes apply in
/// order, so a late copy cannot overtake the next.
fn patiently<T>(mut command: impl FnMut() -> RedisResult<T>) -> T {
    wait_for("an answer", || match command() {
        Err(error) if matches!(error.code(), Some("UNKNOWN" | "CLUSTERDOWN")) => None,
        answer => Some(answer.unwrap()),
    })
}

/// Writes at one silo and at once reads at another, `count` times, while each silo also takes a
/// stream of pipelined writes. Gives the local and the barrier reads.
fn write_here_read_there(cluster: &Cluster, count: u64) -> [u64; 2] {
    let (before, done) = (reads(cluster), AtomicBool::new(false));
    thread::scope(|scope| {
        for slot in Slot::ALL {
            let (mut connection, done) = (cluster.connect(slot), &done);
            let mut writes = redis::pipe();
            (0..16).for_each(|key| _ = writes.set(format!("load:{key}"), "x"));
            scope.spawn(move || {
                while !done.load(SeqCst) {
                    patiently(|| writes.exec(&mut connection));
                }
            });
        }
        let ways = Slot::ALL.into_iter().flat_map(|here| here.peers().map(|there| (here, there)));
        let pairs = Vec::from_iter(ways.cycle().zip(0..LANES).map(|((here, there), lane)| {
            let (mut here, mut there) = (cluster.connect(here), cluster.connect(there));
            scope.spawn(move || {
                for value in (lane..count).step_by(LANES as usize) {
                    let () = patiently(|| here.set(lane, value));
                    assert_eq!(patiently::<u64>(|| there.get(lane)), value, "a stale read");
                }
            })
        }));
        let passed = pairs.into_iter().map(|pair| pair.join().is_ok()).filter(|&ok| ok).count();
        done.store(true, SeqCst);
        assert_eq!(passed as u64, LANES);
    });
    let after = reads(cluster);
    [after[0] - before[0], after[1] - before[1]]
}

#[test]
fn a_write_at_one_silo_is_read_at_once_from_the_memory_of_another() {
    let [local, barrier] = write_here_read_there(&Cluster::start(), 3_000);
    assert_eq!(local + barrier, 3_000);
    assert!(local > 0);
}

#[test]
fn with_local_reads_off_every_read_passes_a_barrier_and_none_is_stale() {
    let cluster = Cluster::start();
    let set =
        |to| succeeds(&mut cluster.command(Slot::ALL[1], &["policy", "set", "--local-reads", to]));
    let load = Load::start(&cluster);
    set("off");
    cluster.await_state(&Slot::ALL, "cold");
    let before = reads(&cluster);
    load.await_progress(&Slot::ALL);
    let after = reads(&cluster);
    assert!(after[0] == before[0] && after[1] > before[1], "{before:?} became {after:?}");
    set("on");
    load.finish(&cluster);
}
