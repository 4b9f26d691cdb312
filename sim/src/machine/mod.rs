//! A simulated machine: what outlives a process, and what can be wrong with it.

mod clock;
pub(crate) mod crypto;
mod disk;
mod process;
mod storage;

use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use trilease_wire::Slot;

use self::clock::Clocks;
pub(crate) use self::disk::Fuse;
pub(crate) use self::process::Process;
pub(crate) use self::storage::Storage;
pub use self::storage::Unsynced;
use crate::time::{self, ms};

/// Something that is wrong with a machine for a while.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ailment {
    /// No task runs, as under `SIGSTOP`. The clocks go on.
    Paused,
    /// Tasks of this kind do not run, while all others do.
    Starved(String),
    /// One poll in ten, of any task, first waits up to this many milliseconds.
    Stutter(u64),
    /// The process is descheduled while it reads its wall clock.
    WideSamples,
    /// Each disk job takes up to this many milliseconds.
    SlowDisk(u64),
    /// No disk job finishes.
    StuckDisk,
    /// Every disk call fails.
    FailingDisk,
    /// Writes succeed and syncs fail.
    FailingSync,
    /// Writes that need new space fail part way.
    FullDisk,
    /// No process is started.
    Off,
}

pub(crate) struct Machine {
    pub(crate) slot: Slot,
    pub(crate) clocks: Clocks,
    pub(crate) storage: Mutex<Storage>,
    health: Mutex<Health>,
}

struct Health {
    ailments: Vec<Ailment>,
    held_back: Vec<Waker>,
    rng: ChaCha8Rng,
}

impl Machine {
    pub(crate) fn new(slot: Slot, rng: ChaCha8Rng) -> Self {
        let health = Mutex::new(Health { ailments: Vec::new(), held_back: Vec::new(), rng });
        Self { slot, clocks: Clocks::default(), storage: Mutex::default(), health }
    }

    /// Makes the machine suffer `ailment` while `during` runs.
    pub(crate) async fn afflict(&self, ailment: Ailment, during: impl Future) {
        self.health.lock().ailments.push(ailment.clone());
        during.await;
        let mut health = self.health.lock();
        if let Some(position) = health.ailments.iter().position(|other| *other == ailment) {
            health.ailments.remove(position);
        }
        // Tasks resume in any order, so a reader may run before the timers that it slept through.
        let Health { held_back, rng, .. } = &mut *health;
        rand::seq::SliceRandom::shuffle(held_back.as_mut_slice(), rng);
        held_back.drain(..).for_each(Waker::wake);
    }

    pub(crate) fn suffers(&self, ailment: Ailment) -> bool {
        self.health.lock().ailments.contains(&ailment)
    }

    /// Applies a crash to the disk and the clocks. Returns whether any write was at risk.
    pub(crate) fn crash(&self, unsynced: Unsynced) -> bool {
        if unsynced != Unsynced::Cached {
            self.clocks.reboot(time::now());
        }
        self.storage.lock().crash(unsynced, &mut self.health.lock().rng)
    }

    fn chance(&self, percent: u32) -> bool {
        self.health.lock().rng.random_ratio(percent, 100)
    }

    fn holds_back(&self, kind: &str, waker: &Waker) -> bool {
        let mut health = self.health.lock();
        let held = health.ailments.iter().any(|ailment| match ailment {
            Ailment::Starved(starved) => starved == kind,
            other => *other == Ailment::Paused,
        });
        if held {
            health.held_back.push(waker.clone());
        }
        held
    }

    fn stutter(&self) -> Option<Duration> {
        let Health { ailments, rng, .. } = &mut *self.health.lock();
        ailments.iter().find_map(|ailment| match ailment {
            Ailment::Stutter(most) if rng.random_ratio(1, 10) => {
                Some(ms(rng.random_range(0..=*most)))
            }
            _ => None,
        })
    }

    fn disk_latency(&self) -> Option<Duration> {
        let Health { ailments, rng, .. } = &mut *self.health.lock();
        ailments.iter().find_map(|ailment| match ailment {
            Ailment::SlowDisk(most) => Some(ms(rng.random_range(0..=*most))),
            _ => None,
        })
    }
}
