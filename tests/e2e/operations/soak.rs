//! `TRILEASE_SOAK_MINUTES=30 cargo test --test e2e -- --ignored soak --nocapture`

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::Commands;
use trilease_wire::Slot;

use super::{FIRST, at, memory};
use crate::harness::{Cluster, Load, succeeds, trilease, wait_until};

/// The run is cut into this many rounds, each with a history of its own.
const ROUNDS: u32 = 30;

/// Small, so that a light load goes through many snapshots and purges.
const SNAPSHOTS: [(&str, &str); 1] = [("TRILEASE_STORAGE_SNAPSHOT_AFTER_BYTES", "2000000")];

#[test]
#[ignore = "takes half an hour"]
fn soak_ends_with_a_clean_history_and_flat_memory_and_disk() {
    let minutes = env::var("TRILEASE_SOAK_MINUTES").map_or(30, |text| text.parse().unwrap());
    let (round_time, mut cluster) = (Duration::from_secs(60) * minutes / ROUNDS, Cluster::secure());
    Slot::ALL.into_iter().for_each(|slot| cluster.run_with(slot, &SNAPSHOTS));
    cluster.await_hot();
    let (start, mut samples) = (Instant::now(), Vec::new());
    for round in 0..ROUNDS {
        let load = Load::paced(&cluster, Duration::from_millis(25));
        // Repairs come early, since a restart would hide what had leaked before it.
        repair(&mut cluster, round);
        churn(&cluster, start + round_time * (round + 1));
        succeeds(&mut at(&cluster, FIRST, "ledger append soak round"));
        load.finish(&cluster);
        wait_until("a flush", || redis::cmd("FLUSHDB").exec(&mut cluster.connect(FIRST)).is_ok());
        let sample = Slot::ALL.map(|slot| [memory(&cluster, slot, "VmRSS"), disk(&cluster, slot)]);
        println!(
            "round {round}: resident and disk KiB {:?}",
            sample.map(|it| it.map(|bytes| bytes >> 10))
        );
        samples.push(sample);
    }
    let (middle, last) = samples[10..].split_at(10);
    for (slot, figure) in (0..3).flat_map(|slot| [(slot, 0), (slot, 1)]) {
        let peak = |third: &[[[u64; 2]; 3]]| third.iter().map(|it| it[slot][figure]).max().unwrap();
        assert!(
            peak(last) <= peak(middle) * 5 / 4,
            "{} of silo {slot} grew",
            ["memory", "disk"][figure]
        );
    }
}

fn repair(cluster: &mut Cluster, round: u32) {
    let restart = |cluster: &mut Cluster, slot| {
        cluster.run_with(slot, &SNAPSHOTS);
        cluster.await_hot();
    };
    match round {
        2 => Slot::ALL.into_iter().for_each(|slot| {
            cluster.stop(slot);
            restart(cluster, slot);
        }),
        4 => {
            let leader = cluster.leader();
            cluster.kill(&[leader]);
            succeeds(trilease(["rejoin"]).arg(cluster.dir(leader)));
            restart(cluster, leader);
        }
        6 | 16 | 26 => {
            succeeds(
                at(cluster, FIRST, "backup").arg(cluster.root().join(format!("backup{round}"))),
            );
        }
        _ => {}
    }
}

/// Short connections, hashes, and keys that expire, in another database than the checked load's.
fn churn(cluster: &Cluster, until: Instant) {
    for turn in (0_usize..).take_while(|_| Instant::now() < until) {
        let mut connection = cluster.connect(Slot::ALL[turn % 3]);
        let mut pipeline = redis::pipe();
        pipeline.cmd("SELECT").arg(1).hset("hash", turn % 50, turn);
        (0..10).for_each(|n| _ = pipeline.set_ex(format!("{turn}:{n}"), &[7_u8; 2000][..], 5));
        if pipeline.exec(&mut connection).is_ok() {
            drop(connection.hlen::<_, u64>("hash"));
        }
        thread::sleep(Duration::from_millis(250));
    }
}

fn disk(cluster: &Cluster, slot: Slot) -> u64 {
    let files = fs::read_dir(cluster.dir(slot).join("data")).unwrap().flatten();
    let counted = files.filter(|file| !file.file_name().to_string_lossy().starts_with("ledger"));
    counted.map(|file| file.metadata().map_or(0, |it| it.len())).sum()
}
