//! How a rejoined silo becomes a voter: first a learner, then in place of its slot's old member.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{EmptyNode, RaftMetrics};
use tokio::time::{sleep, timeout};

use super::{Raft, RaftId, Types, slot_of};
use crate::replica::Replica;

/// Rejoining is rare, so the leader simply looks now and then.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A change that takes longer, such as a long catch-up, goes on and is taken up at the next look.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether the member is one of exactly three voters, for good.
pub(crate) fn has_vote(metrics: &RaftMetrics<Types>, member: RaftId) -> bool {
    let voters = metrics.committed_membership_config.membership().get_joint_config();
    matches!(voters.as_slice(), [voters] if voters.contains(&member))
}

/// Runs while this silo leads.
pub(crate) async fn admit_rejoined(replica: &Replica, raft: &Raft) {
    loop {
        sleep(LOOK_EVERY).await;
        if let Ok(Err(error)) = timeout(STEP_TIMEOUT, step(replica, raft)).await {
            tracing::debug!(target: "trilease::raft", %error, "membership change failed");
        }
    }
}

async fn step(
    replica: &Replica,
    raft: &Raft,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let links = replica.mesh.links().borrow().clone();
    let peers = links.iter().flatten().map(|link| link.witness.member);
    let wanted: BTreeSet<RaftId> = peers.chain([replica.origin.member]).collect();
    let current = raft.server_metrics().borrow_watched().membership_config.clone();
    let current = current.membership();
    if wanted.len() < 3 || current.get_joint_config() == std::slice::from_ref(&wanted) {
        return Ok(());
    }
    for member in wanted.clone() {
        if !current.voter_ids().any(|voter| voter == member) {
            raft.add_learner(member, EmptyNode::new(), true).await?;
            tracing::info!(slot = %slot_of(member), "a rejoined silo has caught up");
        }
    }
    raft.change_membership(wanted, false).await?;
    Ok(())
}
