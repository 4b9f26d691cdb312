//! How far a view has come, as others see it.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Contract;
use crate::{Count, Digest};

/// How far a view can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ProjectionStatus {
    /// A replay from genesis to its checkpoints gives its state.
    Active,
    /// It has been offered an input beyond a gap, and has not yet come that far.
    Degraded,
    /// Content that it needed has been erased, so no replay can confirm it.
    NonReproducibleByPolicy,
    /// It met an input that it cannot take, and takes no more.
    Failed,
}

impl fmt::Display for ProjectionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// `ProjectionCheckpointV1_4`: one shard's part of a view's checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields are the specification's")]
pub struct ProjectionCheckpoint {
    pub chain_epoch: Count,
    pub code_digest: Digest,
    pub generation: Count,
    pub inclusive_commit_sequence: Count,
    pub ledger_id: String,
    pub logical_shard_id: String,
    pub ordering_mode: Contract,
    pub policy_bundle_digest: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prior_checkpoint_digest: Option<Digest>,
    pub profile: String,
    pub projection_id: String,
    pub projection_version: Count,
    pub registry_checkpoint: Digest,
    pub state_digest: Digest,
    pub status: ProjectionStatus,
    pub tenant_id: String,
    pub terminal_receipt_digest: Digest,
}

impl crate::Canonical for ProjectionCheckpoint {
    const DOMAIN: &'static str = "PROJECTION-CHECKPOINT";
}

/// A view's checkpoint: one part for each shard, from shard 0. It is never one number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CheckpointVector(pub Vec<ProjectionCheckpoint>);

impl CheckpointVector {
    /// Which has come further. `None` if each is ahead in some shard, or they are of other chains.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        let mut verdict = Ordering::Equal;
        for shard in 0..self.0.len().max(other.0.len()) {
            let parts = [self, other].map(|vector| vector.0.get(shard));
            let [own, others] = parts.map(|part| {
                part.map_or((1, 0), |part| (part.chain_epoch.0, part.inclusive_commit_sequence.0))
            });
            if let [Some(a), Some(b)] = parts
                && ((&a.ledger_id, &a.tenant_id) != (&b.ledger_id, &b.tenant_id)
                    || own == others && a.terminal_receipt_digest != b.terminal_receipt_digest)
            {
                return None;
            }
            match own.cmp(&others) {
                Ordering::Equal => {}
                order if order == verdict.reverse() => return None,
                order => verdict = order,
            }
        }
        Some(verdict)
    }
}
