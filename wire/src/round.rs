//! The parts of a header.

use std::fmt;
use std::num::NonZeroU64;

use serde::Serialize;
use uuid::Uuid;

use crate::codec::fixed_width;
use crate::layout::{Header, VERSION};
use crate::{Digest, Malformed, Operation, Slot};

/// One attempt by one coordinator to give all three silos a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Round {
    /// What the silos must agree on.
    pub terms: Terms,
    /// Where the coordinator runs.
    pub origin: Slot,
    /// The coordinator's activation.
    pub session: Uuid,
    /// Names the round.
    pub nonce: Uuid,
}

impl Round {
    pub(crate) fn header(&self, operation: Operation, target: Slot, stamp: Stamp) -> Header {
        let seen = Seen::Round { session: self.session, round: self.nonce };
        Header {
            operation,
            target_slot: Some(target),
            ..self.terms.refresh_header(self.origin, seen, stamp)
        }
    }
}

/// The cluster and the policy that a message is sent under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    /// See [`scope_hash`](crate::scope_hash).
    pub scope: Digest,
    /// See [`policy_hash`](crate::policy_hash).
    pub policy: Digest,
    /// The policy's revision.
    pub revision: Serial,
}

impl Terms {
    pub(crate) fn refresh_header(&self, origin: Slot, seen: Seen, stamp: Stamp) -> Header {
        let (coordinator_session_id, round_nonce) = match seen {
            Seen::Nothing => (Uuid::nil(), Uuid::nil()),
            Seen::Session(session) => (session, Uuid::nil()),
            Seen::Round { session, round } => (session, round),
        };
        Header {
            version: VERSION,
            operation: Operation::Refresh,
            scope_hash: self.scope,
            policy_hash: self.policy,
            policy_revision: self.revision,
            origin_slot: origin,
            target_slot: None,
            coordinator_session_id,
            round_nonce,
            request_nonce: stamp.nonce,
            sent_unix_milliseconds: stamp.sent_unix_ms,
        }
    }
}

/// What makes a request fresh and unrepeatable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// New for each request.
    pub nonce: Uuid,
    /// The sender's wall clock.
    pub sent_unix_ms: i64,
}

/// The last that a hint's sender saw of a coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Seen {
    /// No coordinator.
    Nothing,
    /// A session, but no round of it.
    Session(Uuid),
    /// A round.
    Round {
        /// The round's session.
        session: Uuid,
        /// The round's nonce.
        round: Uuid,
    },
}

/// A revision or a sequence number: from 1 to 2⁶³ − 1, never wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Serial(NonZeroU64);

impl Serial {
    /// One.
    pub const FIRST: Self = Self(NonZeroU64::MIN);

    /// `number`, if it is in range.
    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).filter(|_| i64::try_from(number).is_ok()).map(Self)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0.get()
    }

    /// The next one, unless this is the last.
    pub fn next(self) -> Option<Self> {
        Self::new(self.get() + 1)
    }

    pub(crate) fn lift(raw: i64) -> Result<Self, Malformed> {
        Self::new(raw.cast_unsigned()).ok_or(Malformed::new("must be positive"))
    }
}

fixed_width!(Serial, |serial: Serial| serial.get().to_le_bytes(), |bytes| {
    Serial::lift(i64::from_le_bytes(bytes))
});

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Header {
    pub fn terms(&self) -> Terms {
        Terms { scope: self.scope_hash, policy: self.policy_hash, revision: self.policy_revision }
    }

    pub fn round(&self) -> Round {
        Round {
            terms: self.terms(),
            origin: self.origin_slot,
            session: self.coordinator_session_id,
            nonce: self.round_nonce,
        }
    }

    pub fn target(&self) -> Result<Slot, Malformed> {
        self.target_slot.ok_or(Malformed::new("the header must name a target"))
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { nonce: self.request_nonce, sent_unix_ms: self.sent_unix_milliseconds }
    }

    pub fn seen(&self) -> Seen {
        match (self.coordinator_session_id, self.round_nonce) {
            (session, _) if session.is_nil() => Seen::Nothing,
            (session, round) if round.is_nil() => Seen::Session(session),
            (session, round) => Seen::Round { session, round },
        }
    }
}
