//! openraft, fitted to the silo's disk, mesh and state.

mod compaction;
mod machine;
mod membership;
mod network;
mod runtime;
mod service;

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias;
use openraft::{Config, EntryPayload, Instant, RaftMetrics, SnapshotPolicy};
use trilease_wire::Slot;

pub(crate) use compaction::{Growth, compact};
pub(crate) use membership::{admit_rejoined, has_vote};
pub(crate) use network::BULK_TIMEOUT;
pub(crate) use service::{Call, read_index, serve};

use crate::Fault;
use crate::command::{Command, Operation};
use crate::disk::SnapshotFile;
use crate::replica::Replica;

/// A leader takes writes only this long after a quorum last acknowledged it. No read relies on it.
const LEADER_LEASE: Duration = Duration::from_millis(350);

/// A Raft member. The low two bits are its slot. A founder has no others, and a rejoined silo has
/// random ones, so that it is never mistaken for the voter that it replaces.
pub(crate) type RaftId = u64;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Command,
        R = (),
        Node = openraft::EmptyNode,
        LeaderId = openraft::vote::leader_id_std::LeaderId<u64, RaftId>,
        AsyncRuntime = runtime::HostRuntime,
);

pub(crate) type Raft = openraft::Raft<Types, machine::Machine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::MembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, SnapshotFile>;

pub(crate) fn founder(slot: Slot) -> RaftId {
    slot.index() as RaftId
}

pub(crate) fn rejoiner(slot: Slot, random: u64) -> RaftId {
    (random | 1) << 2 | founder(slot)
}

pub(crate) fn is_founder(member: RaftId) -> bool {
    member < 4
}

pub(crate) fn slot_of(member: RaftId) -> Slot {
    Slot::ALL[(member & 3) as usize % 3]
}

/// About how many bytes an entry takes, in memory or in the log's file.
pub(crate) fn weight(entry: &Entry) -> usize {
    let operations = match &entry.payload {
        EntryPayload::Normal(command) => command.operations(),
        _ => &[],
    };
    256 + operations.iter().map(Operation::weight).sum::<usize>()
}

/// Starts Raft. Call it inside [`Host::enter`](crate::host::Host::enter).
pub(crate) async fn start(replica: &Arc<Replica>) -> Result<Raft, Fault> {
    let config = Config {
        // A follower waits out the maximum, then its own timeout: 600 to 700 ms in all.
        heartbeat_interval: 100,
        heartbeat_min_interval: Some(50),
        election_timeout_min: 250,
        election_timeout_max: LEADER_LEASE.as_millis() as u64,
        enable_pre_vote: Some(true),
        // A restarted leader first learns what happened while it was away.
        enable_leader_restore: Some(false),
        backoff: Some("20ms 40ms ...100ms".into()),
        // The transfer limits each chunk instead, so that a snapshot of any size can finish.
        install_snapshot_timeout: 24 * 3_600_000,
        // `compact` decides both, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        max_payload_entries: 4096,
        api_channel_size: Some(64),
        ..Config::default()
    };
    let member = replica.origin.member;
    let (network, machine) = (network::Network::new(replica), machine::Machine::new(replica));
    let raft = Raft::new(member, Arc::new(config), network, replica.log.clone(), machine)
        .await
        .map_err(stopped)?;
    // No message has arrived yet, and all three founders write the same first entry.
    if is_founder(member) && !raft.is_initialized().await.map_err(stopped)? {
        let founders = Membership::new_with_defaults(vec![Slot::ALL.map(founder).into()], []);
        raft.initialize(founders).await.map_err(stopped)?;
    }
    Ok(raft)
}

/// Waits a while for a quorum to acknowledge this silo as leader. Until one has, as just after an
/// election, Raft drops a write, and its origin would resend it only a second later.
pub(crate) async fn until_writable(raft: &Raft) {
    let settled = |metrics: &RaftMetrics<Types>| {
        metrics.last_quorum_acked.as_ref().is_some_and(|at| at.elapsed() < LEADER_LEASE)
            || metrics.current_leader.is_some_and(|leader| leader != metrics.id)
    };
    if !settled(&raft.metrics().borrow_watched()) {
        drop(raft.wait(Some(LEADER_LEASE)).metrics(settled, "a quorum").await);
    }
}

pub(crate) fn stopped(error: impl std::fmt::Display) -> Fault {
    Fault::Stopped(format!("Raft stopped: {error}"))
}
