//! Refusing writes while disks are full, before Raft has to wait for one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::replica::Replica;

/// At full speed a silo writes some megabytes in this time, which the disk's reserve can take.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Space {
    full: AtomicBool,
    refusing: AtomicBool,
}

impl Space {
    /// Whether this silo's own disk is full.
    pub fn is_full(&self) -> bool {
        self.full.load(Relaxed)
    }

    /// Whether this silo could not store a write, or both its peers could not.
    pub fn refuses_writes(&self) -> bool {
        self.refusing.load(Relaxed)
    }
}

/// Runs for the silo's life.
pub(crate) async fn watch(replica: &Replica) {
    let peer_is_full = |peer| replica.cohort.condition(peer).is_some_and(|peer| peer.disk_full);
    loop {
        let full = replica.host.disk.is_full();
        let peers_full = replica.binding.slot.peers().into_iter().all(peer_is_full);
        replica.space.full.store(full, Relaxed);
        replica.space.refusing.store(full || peers_full, Relaxed);
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
