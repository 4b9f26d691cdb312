//! Raft's types as they are stored, so that no upgrade of openraft can change a file's format.

use std::collections::BTreeSet;

use openraft::vote::RaftLeaderId;
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use openraft::{EntryPayload, StoredMembership};
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::raft::{Entry, LogId, Membership, RaftId, SnapshotMeta, Vote};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredLogId {
    term: u64,
    pub index: u64,
}

impl From<LogId> for StoredLogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<StoredLogId> for LogId {
    fn from(id: StoredLogId) -> Self {
        Self::new(CommittedLeaderId::new(id.term), id.index)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredVote {
    term: u64,
    candidate: RaftId,
    committed: bool,
}

impl From<Vote> for StoredVote {
    fn from(vote: Vote) -> Self {
        let leader = vote.leader_id;
        Self { term: leader.term(), candidate: *leader.node_id(), committed: vote.committed }
    }
}

impl From<StoredVote> for Vote {
    fn from(vote: StoredVote) -> Self {
        Self { leader_id: LeaderId::new(vote.term, vote.candidate), committed: vote.committed }
    }
}

#[derive(Serialize, Deserialize)]
struct Members {
    voters: Vec<BTreeSet<RaftId>>,
    /// Voters and learners.
    all: BTreeSet<RaftId>,
}

impl From<&Membership> for Members {
    fn from(membership: &Membership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            all: membership.nodes().map(|(member, _)| *member).collect(),
        }
    }
}

impl From<Members> for Membership {
    fn from(members: Members) -> Self {
        Self::new_with_defaults(members.voters, members.all)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredEntry {
    pub id: StoredLogId,
    payload: Payload,
}

#[derive(Serialize, Deserialize)]
enum Payload {
    Blank,
    Command(Command),
    Members(Members),
}

impl From<&Entry> for StoredEntry {
    fn from(entry: &Entry) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(command) => Payload::Command(command.clone()),
            EntryPayload::Membership(membership) => Payload::Members(membership.into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl From<StoredEntry> for Entry {
    fn from(entry: StoredEntry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Command(command) => EntryPayload::Normal(command),
            Payload::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.id.into(), payload }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSnapshotMeta {
    last: Option<StoredLogId>,
    members_since: Option<StoredLogId>,
    members: Members,
}

impl From<&SnapshotMeta> for StoredSnapshotMeta {
    fn from(meta: &SnapshotMeta) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
        }
    }
}

impl From<StoredSnapshotMeta> for SnapshotMeta {
    fn from(meta: StoredSnapshotMeta) -> Self {
        let since = meta.members_since.map(Into::into);
        Self {
            last_log_id: meta.last.map(Into::into),
            last_membership: StoredMembership::new(since, meta.members.into()),
        }
    }
}
