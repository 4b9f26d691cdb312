//! What the log holds. These types are a stored format: add variants at the end, and change no field.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use trilease_cache::link::Change;
use uuid::Uuid;

use crate::PolicyChange;
use crate::operator::Petition;
use crate::raft::RaftId;

/// One change that a client asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// A batch of commands in the keyspace's encoding. The reply is RESP.
    Keys(Bytes),
    /// A change of policy, as logs from before the arbiter hold it. Nothing makes one now.
    #[non_exhaustive]
    Policy {
        /// What changes.
        change: PolicyChange,
        /// Who asked.
        by: String,
    },
    /// A ledger command, which a [`LedgerSession`](crate::LedgerSession) makes. The reply is empty.
    Ledger(Bytes),
    /// A change to in-process caches. The reply is its serial, or empty if it was refused.
    Cache(Change),
    /// A request to the arbiter, which only [`Silo::operate`](crate::Silo::operate) and its kin make.
    #[non_exhaustive]
    Operator(Box<Petition>),
}

/// The operations that one silo proposes together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub origin: Origin,
    /// Counts from zero for each runtime.
    pub sequence: u64,
    pub operations: Vec<Operation>,
}

/// The runtime that made a proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub member: RaftId,
    pub node: Uuid,
    pub generation: u32,
    pub runtime: Uuid,
}

/// One log entry's payload. With no proposal it is a tick, which only lets time pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Command {
    /// The leader's estimate of wall time, in Unix milliseconds.
    pub time_ms: i64,
    pub proposal: Option<Arc<Proposal>>,
}

impl Operation {
    /// About how many bytes it takes in a queue or in the log.
    pub(crate) fn weight(&self) -> usize {
        postcard::experimental::serialized_size(self).unwrap_or_default() + size_of::<Self>()
    }
}

impl Command {
    pub fn operations(&self) -> &[Operation] {
        self.proposal.as_ref().map_or(&[], |proposal| &proposal.operations)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} operations at {}", self.operations().len(), self.time_ms)
    }
}
