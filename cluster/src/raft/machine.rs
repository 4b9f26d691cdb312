//! Raft's state machine: committed entries and snapshots go into the replica's state.

use std::sync::Arc;
use std::{io, mem};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};

use super::{Entry, LogId, Snapshot, SnapshotMeta, Types, weight};
use crate::disk::{SnapshotFile, Snapshots};
use crate::host::Lane;
use crate::ledger::LedgerLane;
use crate::replica::Replica;
use crate::state::FrozenState;

/// While catching up, other tasks get a turn after this many bytes: about a millisecond's work.
const TURN_BYTES: usize = 256 << 10;

pub(crate) struct Machine {
    replica: Arc<Replica>,
    /// What a snapshot taken now would say.
    meta: SnapshotMeta,
}

pub(crate) struct Builder {
    snapshots: Snapshots,
    ledger: Arc<LedgerLane>,
    frozen: Option<(SnapshotMeta, FrozenState)>,
}

impl Machine {
    pub(super) fn new(replica: &Arc<Replica>) -> Self {
        let meta = replica.snapshots.current().map(|snapshot| snapshot.meta).unwrap_or_default();
        Self { replica: Arc::clone(replica), meta }
    }

    fn apply_entry(&mut self, entry: Entry) {
        let (replica, index) = (&self.replica, entry.log_id.index);
        self.meta.last_log_id = Some(entry.log_id);
        let mut state = replica.state.write();
        (state.applied, state.term) = (index, entry.log_id.leader_id.term);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            EntryPayload::Normal(command) => {
                let replies = state.apply(index, &command, &replica.origin);
                if let Some(intake) = state.take_intake() {
                    replica.ledger.submit(entry.log_id, command.time_ms, replies.is_some(), intake);
                } else {
                    replica.ledger.skipped(index, command.operations());
                }
                if let Some(proposal) = &command.proposal {
                    let origin = super::slot_of(proposal.origin.member);
                    replica.caches.apply(origin, mem::take(&mut state.changes));
                }
                if let Some(replies) = replies {
                    replica.proposals.applied(
                        state.proposals_applied(&replica.origin) - 1,
                        index,
                        replies,
                    );
                }
                replica.time.stamped(command.time_ms);
            }
        }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotFile;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut turn = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            let bytes = weight(&entry);
            self.apply_entry(entry);
            self.replica.growth.add(bytes as u64);
            if let Some(responder) = responder {
                responder.send(());
            }
            turn += bytes;
            if turn >= TURN_BYTES {
                turn = 0;
                self.replica.announce();
                self.replica.ledger.keep_up().await?;
                tokio::task::yield_now().await;
            }
        }
        self.replica.announce();
        self.replica.ledger.keep_up().await
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let frozen = Some((self.meta.clone(), self.replica.state.read().freeze()));
        Builder {
            snapshots: self.replica.snapshots.clone(),
            ledger: Arc::clone(&self.replica.ledger),
            frozen,
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        file: SnapshotFile,
    ) -> io::Result<()> {
        let replica = &self.replica;
        let state = replica.snapshots.install(file).await?;
        tracing::debug!(target: "trilease::raft", index = state.applied, "snapshot installed");
        replica.proposals.skipped(state.proposals_applied(&replica.origin));
        replica.caches.install(state.caches());
        let old = {
            let mut current = replica.state.write();
            let mut old = mem::replace(&mut *current, state);
            current.listeners.inherit(&mut old.listeners);
            old
        };
        // Freeing millions of keys takes too long for this thread.
        replica.host.disk.run(Lane::Snapshot, Box::new(move || drop(old)));
        self.meta = meta.clone();
        replica.announce();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.replica.snapshots.current())
    }
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = SnapshotFile;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (meta, state) =
            self.frozen.take().ok_or_else(|| io::Error::other("a snapshot builder ran twice"))?;
        let index = meta.last_log_id.map_or(0, |id| id.index);
        self.ledger.flush().await?;
        let snapshot = self.snapshots.build(meta, state).await?;
        tracing::debug!(target: "trilease::raft", index, bytes = snapshot.snapshot.size, "snapshot built");
        Ok(snapshot)
    }
}
