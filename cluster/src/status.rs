//! How a silo is doing, for people and for monitoring. None of it is a linearizable read.

use std::fmt;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use trilease_wire::Slot;

use crate::permit::{Absence, PermitReport, PermitState};
use crate::{Policy, Silo, raft};

/// Control messages are refused between silos whose wall clocks differ by more than this.
const SKEW_LIMIT_MS: u64 = 30_000;

/// One silo's view of itself and of its peers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// The silo that speaks.
    pub slot: Slot,
    /// How often its data directory has been started.
    pub generation: u32,
    /// How it is.
    pub condition: Condition,
    /// By slot, this silo included: how each last said it was, unless it is out of reach.
    pub cohort: [Option<Condition>; 3],
    /// The leader, as far as it knows.
    pub leader: Option<Slot>,
    /// That leader's term.
    pub term: Option<u64>,
    /// Whether it can answer requests: it has started, is not stopping, and hears a leader's quorum.
    pub serving: bool,
    /// The highest index that it may reveal, once it has started.
    pub stable: Option<u64>,
    /// By slot: how long that peer's promise stays usable here. Zero for this silo itself.
    pub promise_left_ms: [u64; 3],
    /// The policy that it has applied.
    pub policy: Policy,
    /// The silo that an operator has drained.
    #[serde(default)]
    pub drained: Option<Slot>,
    /// Whether the arbiter refuses operator commands, after a rollback.
    #[serde(default)]
    pub arbiter_safe: bool,
    /// Its keys.
    pub keys: u64,
    /// The bytes that they count for against the memory limit.
    pub memory: u64,
    /// Reads answered hot.
    pub local_reads: u64,
    /// Reads answered after a barrier.
    pub barrier_reads: u64,
    /// The weight of the operations that await their answer.
    pub pending_bytes: usize,
    /// The attached processes that hold this silo's promise.
    pub attached: usize,
    /// The permit's counters and bounded structures.
    pub permits: PermitReport,
}

/// Whether a silo is hot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// Why it is not.
    pub cold: Option<Cold>,
    /// What is left of its permit.
    pub lease_left_ms: u64,
    /// The last index that its readers can see.
    pub applied: u64,
    /// What is left of the promise that it holds from each slot.
    pub promises_ms: [u16; 3],
    /// Whether its disk is full, or nearly.
    pub disk_full: bool,
}

/// Why a silo's reads pass a barrier. Its text says what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cold {
    /// It has not met rule 9.
    Starting,
    /// It hears nothing from this peer.
    PeerOutOfReach(Slot),
    /// This peer's wall clock is too far from its own.
    ClockSkew(Slot),
    /// This peer's clock guard has closed, so no round can finish.
    PeerClockStepped(Slot),
    /// It has no permit.
    NoPermit(Absence),
    /// It has no usable promise from this peer.
    NoPromise(Slot),
    /// An operator has drained it. The slot is its own.
    Drained(Slot),
}

impl Cold {
    /// Every [`Cold::name`].
    pub const NAMES: [&str; 10] = [
        "starting",
        "peer_out_of_reach",
        "clock_skew",
        "peer_clock_stepped",
        "clock_stepped",
        "local_reads_off",
        "stopping",
        "no_permit",
        "no_promise",
        "drained",
    ];

    /// A short name for the reason, fit for a metric's label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::PeerOutOfReach(_) => "peer_out_of_reach",
            Self::ClockSkew(_) => "clock_skew",
            Self::PeerClockStepped(_) => "peer_clock_stepped",
            Self::NoPermit(Absence::ClockGuardClosed) => "clock_stepped",
            Self::NoPermit(Absence::LocalReadsOff) => "local_reads_off",
            Self::NoPermit(Absence::Stopped) => "stopping",
            Self::NoPermit(_) => "no_permit",
            Self::NoPromise(_) => "no_promise",
            Self::Drained(_) => "drained",
        }
    }
}

impl fmt::Display for Cold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("It is starting, and must catch up with a leader first. If this lasts, start its peers."),
            Self::PeerOutOfReach(peer) => write!(f, "Silo {peer} is out of reach. Start it, or check the network to its QUIC port."),
            Self::ClockSkew(peer) => write!(f, "Its wall clock and silo {peer}'s differ by over 30 s. Set the wrong one, then restart that silo."),
            Self::PeerClockStepped(peer) => write!(f, "Silo {peer}'s wall clock stepped. Restart that silo."),
            Self::NoPermit(Absence::ClockGuardClosed) => f.write_str("Its wall clock stepped by over 250 ms. Restart it."),
            Self::NoPermit(Absence::LocalReadsOff) => f.write_str("The policy turns local reads off. Turn them on with `trilease policy set --local-reads on`."),
            Self::NoPermit(Absence::Stopped) => f.write_str("It is stopping. Send its clients to a peer."),
            Self::NoPermit(absence) => write!(f, "It awaits the leader's next round: {absence}. If this lasts, check that all three have the same peer key."),
            Self::NoPromise(peer) => write!(f, "It has no promise from silo {peer}, as after a lag or a pause. If this lasts, check both for overload."),
            Self::Drained(own) => write!(f, "An operator has drained it. When its maintenance is over, run `trilease resume {own}`."),
        }
    }
}

impl Status {
    /// Whether the silo answers reads from its own memory.
    pub fn is_hot(&self) -> bool {
        self.condition.cold.is_none()
    }

    /// Whether the silo takes itself for the leader.
    pub fn leads(&self) -> bool {
        self.leader == Some(self.slot)
    }
}

impl Silo {
    /// How this silo is doing.
    pub fn status(&self) -> Status {
        let (replica, slot, condition) = (self.replica(), self.slot(), self.condition());
        let leader = *replica.leader.borrow();
        let duties = *replica.duties.borrow();
        let leader_slot = leader.map(|leader| raft::slot_of(leader.member));
        let usage = replica.state.read().keyspace.usage();
        Status {
            slot,
            generation: replica.origin.generation,
            condition,
            cohort: Slot::ALL.map(|each| {
                if each == slot { Some(condition) } else { replica.cohort.condition(each) }
            }),
            leader: leader_slot,
            term: leader.map(|leader| leader.term),
            serving: *self.0.ready.borrow() && replica.hears_leader(),
            stable: replica.freshness.stable(),
            promise_left_ms: Slot::ALL.map(|peer| {
                if peer == slot {
                    0
                } else {
                    replica.freshness.promise_left(peer).as_millis() as u64
                }
            }),
            policy: replica.policy.borrow().clone(),
            drained: duties.drained,
            arbiter_safe: duties.safe,
            keys: usage.keys.iter().sum::<usize>() as u64,
            memory: usage.memory,
            local_reads: self.0.local_reads.load(Ordering::Relaxed),
            barrier_reads: self.0.barrier_reads.load(Ordering::Relaxed),
            attached: replica.caches.attached(),
            pending_bytes: replica.proposals.pending_bytes(),
            permits: self.0.permits.report(),
        }
    }

    /// The applied index, and a digest of the state there. It reads every key.
    pub fn digest(&self) -> (u64, [u8; 32]) {
        let state = self.replica().state.read();
        (state.applied, state.digest())
    }

    pub(crate) fn condition(&self) -> Condition {
        let replica = self.replica();
        let (now, permit) = (replica.host.clock.now(), *self.0.permit.lock());
        let permit = match permit {
            PermitState::Held { until, .. } if now < until => Ok(until - now),
            PermitState::Held { .. } => Err(Absence::Expired),
            PermitState::Absent(absence) => Err(absence),
        };
        let mut promises_ms = [0; 3];
        for peer in self.slot().peers() {
            promises_ms[peer.index()] = replica.freshness.promise_left(peer).as_millis() as u16;
        }
        Condition {
            cold: (!replica.freshness.gate.is_open_at(now)).then(|| self.why_cold(permit.err())),
            lease_left_ms: permit.map_or(0, |left| left.as_millis() as u64),
            applied: *replica.applied.borrow(),
            promises_ms,
            disk_full: replica.space.is_full(),
        }
    }

    /// Of all the reasons, the one nearest the root.
    fn why_cold(&self, absence: Option<Absence>) -> Cold {
        let (replica, peers) = (self.replica(), self.slot().peers());
        let peer = |test: &dyn Fn(Slot) -> bool| peers.into_iter().find(|peer| test(*peer));
        let stepped = Some(Cold::NoPermit(Absence::ClockGuardClosed));
        if absence == Some(Absence::LocalReadsOff) && replica.is_drained() {
            Cold::Drained(self.slot())
        } else if let Some(
            absence @ (Absence::ClockGuardClosed | Absence::LocalReadsOff | Absence::Stopped),
        ) = absence
        {
            Cold::NoPermit(absence)
        } else if replica.freshness.stable().is_none() {
            Cold::Starting
        } else if let Some(peer) = peer(&|peer| !replica.cohort.hears(peer)) {
            Cold::PeerOutOfReach(peer)
        } else if let Some(peer) =
            peer(&|peer| replica.cohort.condition(peer).is_some_and(|it| it.cold == stepped))
        {
            Cold::PeerClockStepped(peer)
        } else if let Some(peer) = peer(&|peer| {
            replica.time.skew_ms(peer).is_some_and(|skew| skew.unsigned_abs() > SKEW_LIMIT_MS)
        }) {
            Cold::ClockSkew(peer)
        } else if let Some(absence) = absence {
            Cold::NoPermit(absence)
        } else {
            Cold::NoPromise(
                peer(&|peer| replica.freshness.promise_left(peer).is_zero()).unwrap_or(peers[0]),
            )
        }
    }
}
