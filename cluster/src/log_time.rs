//! Time inside the log: the leader's stamps, readers' estimates, and the ticks that expire keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use trilease_wire::Slot;

use crate::command::{Command, Proposal};
use crate::host::Host;
use crate::raft::Raft;
use crate::replica::Replica;

/// A peer that has been silent this long no longer counts towards the median.
const SAMPLE_LIFE_MS: i64 = 2_000;

/// The least time between ticks that are not working off a backlog. Each costs a sync, and a reader
/// that meets an overdue key does not wait for one.
const TICK_GAP: Duration = Duration::from_millis(20);

/// The longest sleep towards a deadline, since the wall clocks may step meanwhile.
const LONGEST_SLEEP_MS: i64 = 1_000;

pub(crate) struct LogTime {
    host: Host,
    /// By slot. This silo's own is never set.
    samples: Mutex<[Option<Sample>; 3]>,
    /// Log time less lease time, by the last stamp and by the last median.
    stamp_offset: AtomicI64,
    median_offset: AtomicI64,
    /// The earliest deadline of any key.
    deadline: AtomicI64,
    sooner: Notify,
}

/// A peer's wall clock, and the lease time at which it arrived.
#[derive(Clone, Copy)]
struct Sample {
    wall_ms: i64,
    at_ms: i64,
}

impl LogTime {
    pub fn new(host: Host) -> Self {
        Self {
            host,
            samples: Mutex::default(),
            stamp_offset: AtomicI64::new(i64::MIN / 2),
            median_offset: AtomicI64::new(i64::MIN / 2),
            deadline: AtomicI64::new(i64::MAX),
            sooner: Notify::new(),
        }
    }

    fn lease_ms(&self) -> i64 {
        (self.host.clock.now().as_nanos() / 1_000_000) as i64
    }

    pub fn sample(&self, peer: Slot, wall_ms: i64) {
        let at_ms = self.lease_ms();
        self.samples.lock()[peer.index()] = Some(Sample { wall_ms, at_ms });
        self.median_offset.store(self.median().saturating_sub(at_ms), Ordering::Relaxed);
    }

    /// How far a peer's wall clock is ahead of this silo's.
    pub fn skew_ms(&self, peer: Slot) -> Option<i64> {
        let sample = self.samples.lock()[peer.index()]?;
        Some(sample.at(self.lease_ms()).saturating_sub(self.host.wall_ms()))
    }

    fn median(&self) -> i64 {
        median(self.host.wall_ms(), *self.samples.lock(), self.lease_ms())
    }

    pub fn stamp(&self, proposal: Option<Arc<Proposal>>) -> Command {
        Command { time_ms: self.median(), proposal }
    }

    /// An entry with this stamp was just applied.
    pub fn stamped(&self, time_ms: i64) {
        self.stamp_offset.store(time_ms.saturating_sub(self.lease_ms()), Ordering::Relaxed);
    }

    /// What the log's time would be now. Too late an estimate costs only a trip through the log, and
    /// the last stamp alone is too early after a replay, so this is the later of two.
    pub fn estimate(&self) -> i64 {
        let offset = self
            .stamp_offset
            .load(Ordering::Relaxed)
            .max(self.median_offset.load(Ordering::Relaxed));
        self.lease_ms().saturating_add(offset)
    }

    pub fn set_deadline(&self, deadline: Option<i64>) {
        let deadline = deadline.unwrap_or(i64::MAX);
        if deadline < self.deadline.swap(deadline, Ordering::Relaxed) {
            self.sooner.notify_one();
        }
    }
}

impl Sample {
    fn at(self, now_ms: i64) -> i64 {
        self.wall_ms.saturating_add(now_ms - self.at_ms)
    }
}

/// The middle of three clocks, or the earlier of two, so that one wrong clock expires nothing early.
fn median(own_ms: i64, samples: [Option<Sample>; 3], now_ms: i64) -> i64 {
    let peers = || samples.iter().flatten();
    let mut live = peers()
        .filter(|sample| now_ms - sample.at_ms < SAMPLE_LIFE_MS)
        .map(|sample| sample.at(now_ms));
    match (live.next(), live.next()) {
        (Some(a), Some(b)) => own_ms.clamp(a.min(b), a.max(b)),
        (Some(peer), None) => own_ms.min(peer),
        _ => peers().map(|sample| sample.at(now_ms)).fold(own_ms, i64::min),
    }
}

/// Appends a tick whenever a key is due. Runs while this silo leads.
pub(crate) async fn tick(replica: &Replica, raft: &Raft) {
    let time = &replica.time;
    let next_deadline = || replica.state.read().keyspace.next_deadline().unwrap_or(i64::MAX);
    loop {
        let command = time.stamp(None);
        let stamp = command.time_ms;
        let wait_ms = next_deadline().saturating_sub(stamp);
        if wait_ms > 0 {
            let wait = Duration::from_millis(wait_ms.min(LONGEST_SLEEP_MS) as u64);
            drop(timeout(wait, time.sooner.notified()).await);
        } else if raft.client_write(command).await.is_err() || next_deadline() > stamp {
            sleep(TICK_GAP).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heard(wall_ms: i64, at_ms: i64) -> Option<Sample> {
        Some(Sample { wall_ms, at_ms })
    }

    #[test]
    fn one_fast_clock_never_sets_the_stamp() {
        assert_eq!(median(9_000, [None, heard(100, 0), heard(105, 0)], 10), 115);
        assert_eq!(median(110, [None, heard(9_000, 0), heard(90, 0)], 10), 110);
        assert_eq!(median(9_000, [None, heard(100, 0), None], 10), 110);
        assert_eq!(median(110, [None, heard(9_000, 0), None], 10), 110);
    }

    #[test]
    fn a_silent_peer_counts_only_when_no_other_speaks() {
        assert_eq!(median(9_000, [None, heard(0, 0), heard(8_000, 1_999)], 1_999), 8_000);
        assert_eq!(median(7_000, [None, heard(9_000, 0), heard(6_000, 2_000)], 2_000), 6_000);
        assert_eq!(median(9_000, [None, heard(0, 0), None], 3_000), 3_000);
    }
}
