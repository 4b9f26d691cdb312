//! Gathers what the permit's actors need to know from Raft, the links and the policy.

use openraft::async_runtime::WatchReceiver;
use openraft::vote::RaftLeaderId;
use tokio::sync::watch;

use crate::permit::{Peer, Situation};
use crate::raft::{self, Raft};
use crate::replica::{Leader, Replica};
use crate::{Fault, Silo};

pub(crate) fn observe(replica: &Replica, stopping: bool) -> Situation {
    let (leader, ready) = (*replica.leader.borrow(), *replica.cohort.ready.borrow());
    let links = replica.mesh.links().borrow().clone();
    let policy = replica.policy.borrow();
    Situation {
        leader: leader.map(|leader| raft::slot_of(leader.member)),
        leadership: leader
            .filter(|leader| leader.member == replica.origin.member)
            .map(|leader| leader.term),
        policy_hash: policy.hash(),
        policy_revision: policy.revision,
        local_reads: policy.local_reads && !replica.is_drained(),
        started: replica.freshness.stable().is_some(),
        draining: stopping,
        peers: links.map(|link| {
            link.map(|link| Peer {
                binding: link.binding,
                started: ready[link.slot.index()],
                draining: replica.cohort.is_stopping(link.slot),
            })
        }),
    }
}

/// Runs for the silo's life.
pub(crate) async fn publish(silo: &Silo, situation: watch::Sender<Situation>) {
    let replica = silo.replica();
    let (mut leader, mut policy) = (replica.leader.subscribe(), replica.policy.subscribe());
    let (mut links, mut peers) = (replica.mesh.links(), replica.cohort.ready.subscribe());
    let (mut started, mut stopping) =
        (replica.freshness.started.subscribe(), silo.0.stopping.subscribe());
    let mut duties = replica.duties.subscribe();
    loop {
        let draining = *stopping.borrow();
        let now = observe(replica, draining);
        replace(&situation, now);
        replace(&silo.0.ready, now.started && !now.draining);
        tokio::select! {
            biased;
            _ = leader.changed() => {}
            _ = policy.changed() => {}
            _ = duties.changed() => {}
            _ = links.changed() => {}
            _ = peers.changed() => {}
            _ = started.changed() => {}
            _ = stopping.changed() => {}
        }
    }
}

/// Keeps [`Replica::leader`] current until Raft stops, and says why it did.
pub(crate) async fn follow_leader(replica: &Replica, raft: &Raft) -> Fault {
    let mut metrics = raft.server_metrics();
    loop {
        let leader = {
            let metrics = metrics.borrow_watched();
            // The vote is the one on disk, which trails the leader that Raft knows in memory.
            let (vote, member) = (&metrics.vote, *metrics.vote.leader_id.node_id());
            (vote.committed && metrics.current_leader == Some(member))
                .then(|| Leader { member, term: vote.leader_id.term() })
        };
        if replace(&replica.leader, leader)
            && let Some(Leader { member, term }) = leader
        {
            tracing::info!(target: "trilease::raft", leader = %raft::slot_of(member), term, "leader changed");
        }
        if metrics.changed().await.is_err() {
            let cause = raft.is_initialized().await.err();
            return raft::stopped(
                cause.map_or("for no stated reason".to_owned(), |cause| cause.to_string()),
            );
        }
    }
}

/// Wakes the channel's receivers only if the value is new.
fn replace<T: PartialEq + Copy>(channel: &watch::Sender<T>, value: T) -> bool {
    channel.send_if_modified(|current| std::mem::replace(current, value) != value)
}
