//! What this silo has lately heard of its peers.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use trilease_wire::Slot;

use crate::Condition;
use crate::host::{Clock, Moment};

/// How often a silo tells each peer how it is.
pub(crate) const BEACON_INTERVAL: Duration = Duration::from_millis(200);

/// A peer that has missed three beacons is taken to be out of reach.
const SILENCE: Duration = BEACON_INTERVAL.saturating_mul(3);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Beacon {
    pub wall_ms: i64,
    /// See [`Replica::settled`](crate::replica::Replica::settled).
    pub settled: u64,
    /// Whether it has met rule 9 and is not stopping.
    pub ready: bool,
    pub stopping: bool,
    pub condition: Condition,
}

pub(crate) struct Cohort {
    clock: Arc<dyn Clock>,
    heard: Mutex<[Option<(Moment, Beacon)>; 3]>,
    /// By slot: what its current link last said.
    pub ready: watch::Sender<[bool; 3]>,
}

impl Cohort {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, heard: Mutex::default(), ready: watch::Sender::default() }
    }

    /// Takes a peer's beacon, or `None` when its link has ended.
    pub fn hear(&self, peer: Slot, beacon: Option<Beacon>) {
        let ready = beacon.as_ref().is_some_and(|beacon| beacon.ready);
        self.heard.lock()[peer.index()] = beacon.map(|beacon| (self.clock.now(), beacon));
        self.ready
            .send_if_modified(|peers| std::mem::replace(&mut peers[peer.index()], ready) != ready);
    }

    pub fn hears(&self, peer: Slot) -> bool {
        self.condition(peer).is_some()
    }

    /// How a peer said it was, unless it has been silent since.
    pub fn condition(&self, peer: Slot) -> Option<Condition> {
        let (at, beacon) = self.heard.lock()[peer.index()]?;
        (self.clock.now() - at < SILENCE).then_some(beacon.condition)
    }

    /// Whether the peer has said on its current link that it is stopping.
    pub fn is_stopping(&self, peer: Slot) -> bool {
        self.heard.lock()[peer.index()].is_some_and(|(_, beacon)| beacon.stopping)
    }
}
