//! Removes erased content from this silo's files.
//!
//! A flush clears it in the ledger's own. The log still has the entry that appended it, so the log
//! is cut off behind a snapshot. Snapshots hold no content.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Envelope, LedgerLane};
use crate::raft::{Raft, stopped};
use crate::replica::Replica;
use crate::{Fault, Operation};

/// Peers get this long to fetch the entries that will go, or they would need the whole ledger. It
/// also makes many erasures share one snapshot.
const GRACE: Duration = Duration::from_secs(5);

/// How long Raft gets for a snapshot or a purge before it is asked again.
const RETRY: Duration = Duration::from_secs(1);

impl LedgerLane {
    pub(super) fn owe_purge(&self, index: u64) {
        self.last_erasure
            .send_if_modified(|last| std::mem::replace(last, index.max(*last)) < index);
    }

    /// Takes the operations of an entry that gave the ledger nothing. A proposal that was sent
    /// twice is skipped the second time, but the log holds it, perhaps after an erasure.
    pub fn skipped(self: &Arc<Self>, index: u64, operations: &[Operation]) {
        let commands = operations.iter().filter_map(|operation| match operation {
            Operation::Ledger(bytes) => Some(bytes.clone()),
            _ => None,
        });
        let commands = Vec::from_iter(commands);
        if commands.is_empty() {
            return;
        }
        drop(self.queue(move |lane, ledger| {
            let mut envelopes = commands.iter().flat_map(|it| postcard::from_bytes::<Envelope>(it));
            if envelopes.any(|envelope| ledger.may_repeat_erased(&envelope.command)) {
                lane.owe_purge(index);
            }
            Ok(())
        }));
    }
}

/// Runs for the silo's life. What is owed follows from the files, so a crash loses nothing.
pub(crate) async fn scrub(replica: &Replica, raft: &Raft) -> Result<(), Fault> {
    let (mut erasures, mut done) = (replica.ledger.last_erasure.subscribe(), 0);
    loop {
        let last = *erasures.wait_for(|last| *last > done).await.map_err(stopped)?;
        replica.ledger.flush().await?;
        if replica.log.oldest_on_disk().is_none_or(|oldest| oldest > last) {
            tracing::debug!(target: "trilease::ledger", index = last, "erased content removed");
            done = last;
            continue;
        }
        let sealed = replica.log.seal().await?;
        sleep(GRACE).await;
        let through = sealed.min(replica.state.read().applied);
        let covers = |snapshot: &Option<crate::raft::LogId>| {
            snapshot.is_some_and(|snapshot| snapshot.index >= through)
        };
        let mut snapshots = raft.watch_snapshot_progress();
        // A trigger is ignored while an earlier snapshot is being built.
        while !covers(&snapshots.get()) {
            raft.trigger().snapshot().await.map_err(stopped)?;
            drop(timeout(RETRY, snapshots.wait_until(covers)).await);
        }
        raft.trigger().purge_log(through).await.map_err(stopped)?;
        sleep(RETRY).await;
    }
}
