//! When to take a snapshot, and how much of the log to drop.

use std::sync::atomic::{AtomicU64, Ordering};

use openraft::errors::Fatal;
use tokio::sync::Notify;

use super::{Raft, Types};
use crate::replica::Replica;

/// The bytes applied since the last snapshot began.
#[derive(Default)]
pub(crate) struct Growth {
    bytes: AtomicU64,
    limit: AtomicU64,
    exceeded: Notify,
}

impl Growth {
    pub fn add(&self, bytes: u64) {
        if self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes
            >= self.limit.load(Ordering::Relaxed)
        {
            self.exceeded.notify_one();
        }
    }

    async fn reach(&self, limit: u64) {
        self.limit.store(limit, Ordering::Relaxed);
        while self.bytes.load(Ordering::Relaxed) < limit {
            self.exceeded.notified().await;
        }
        self.bytes.store(0, Ordering::Relaxed);
    }
}

/// Runs for the silo's life.
pub(crate) async fn compact(
    replica: &Replica,
    raft: &Raft,
    snapshot_after: u64,
) -> Result<(), Fatal<Types>> {
    loop {
        let size = replica.snapshots.current().map_or(0, |snapshot| snapshot.snapshot.size);
        // Waiting for the snapshot's own size keeps the cost of a write constant as the state grows.
        replica.growth.reach(snapshot_after.max(size).max(1)).await;
        let previous = replica.snapshots.current().and_then(|snapshot| snapshot.meta.last_log_id);
        let applied = replica.state.read().applied;
        if previous.is_some_and(|previous| previous.index >= applied) {
            continue;
        }
        raft.trigger().snapshot().await?;
        raft.watch_snapshot_progress()
            .wait_until(|snapshot| *snapshot > previous)
            .await
            .map_err(|_| Fatal::Stopped)?;
        // The entries since the snapshot before stay, so a peer that is briefly away needs no transfer.
        if let Some(previous) = previous {
            raft.trigger().purge_log(previous.index).await?;
        }
    }
}
