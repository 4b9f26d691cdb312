//! The closed byte enums, and the parts of them that each reply may use.

use std::fmt;

use serde::Serialize;

use crate::Malformed;
use crate::codec::fixed_width;

macro_rules! byte_enum {
    ($(#[$doc:meta])* $type:ident { $($(#[$about:meta])* $variant:ident = $byte:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum $type {
            $($(#[$about])* $variant = $byte,)+
        }

        fixed_width!($type, |value| [value as u8], |[byte]: [u8; 1]| match byte {
            $($byte => Ok($type::$variant),)+
            _ => Err(Malformed::new("unknown value")),
        });

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }
    };
}

macro_rules! subset {
    ($(#[$doc:meta])* $type:ident of $whole:ident { $($(#[$about:meta])* $variant:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $type {
            $($(#[$about])* $variant,)+
        }

        impl $type {
            pub(crate) fn lower(self) -> $whole {
                match self {
                    $(Self::$variant => $whole::$variant,)+
                }
            }

            pub(crate) fn lift(raw: $whole) -> Result<Self, Malformed> {
                match raw {
                    $($whole::$variant => Ok(Self::$variant),)+
                    _ => Err(Malformed::new("the status does not fit this reply's fields")),
                }
            }
        }
    };
}

byte_enum! {
    /// What a request asks for.
    Operation {
        /// Asks a silo for a proof that it is ready.
        Prepare = 1,
        /// Gives a silo a permit, on the strength of three proofs.
        Grant = 2,
        /// Takes back a challenge or a permit.
        Revoke = 3,
        /// Asks the coordinator for a round.
        Refresh = 4,
    }
}

byte_enum! {
    /// The status of any reply.
    Status {
        /// A proof is attached.
        Ready = 1,
        /// The grant is accepted and the permit is in force.
        AcceptedActive = 2,
        /// The grant is accepted, but local reads are off.
        AcceptedCold = 3,
        /// Other work is in the way.
        Busy = 4,
        /// The silo cannot take part yet.
        NotReady = 5,
        /// The silo is under another policy.
        PolicyMismatch = 6,
        /// The silo does not hold what the request names.
        StaleChallenge = 7,
        /// The request's nonce was seen before.
        Replay = 8,
        /// The request is not fresh, or names the wrong silos.
        Rejected = 9,
        /// The silo's control has closed until it restarts.
        Closed = 10,
        /// The origin's replay window is full.
        Capacity = 11,
        /// Something was taken back.
        Revoked = 12,
        /// The hint is noted.
        HintAcknowledged = 13,
    }
}

byte_enum! {
    Role {
        Canonical = 1,
    }
}

byte_enum! {
    Effect {
        None = 0,
        PendingRemoved = 1,
        LeaseWithdrawn = 2,
        Both = 3,
    }
}

subset! {
    /// Why a prepare, a grant or a refresh was refused.
    Refusal of Status {
        /// See [`Status::Busy`].
        Busy,
        /// See [`Status::NotReady`].
        NotReady,
        /// See [`Status::PolicyMismatch`].
        PolicyMismatch,
        /// See [`Status::Replay`].
        Replay,
        /// See [`Status::Rejected`].
        Rejected,
        /// See [`Status::Closed`].
        Closed,
        /// See [`Status::Capacity`].
        Capacity,
    }
}

subset! {
    /// Why a revoke had no effect.
    RevokeRefusal of Status {
        /// See [`Status::StaleChallenge`].
        StaleChallenge,
        /// See [`Status::PolicyMismatch`].
        PolicyMismatch,
        /// See [`Status::Replay`].
        Replay,
        /// See [`Status::Rejected`].
        Rejected,
        /// See [`Status::Closed`].
        Closed,
        /// See [`Status::Capacity`].
        Capacity,
    }
}

/// A revoke's reply has no Busy and no NotReady, so they become the nearest that it has.
impl From<Refusal> for RevokeRefusal {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Busy | Refusal::Capacity => Self::Capacity,
            Refusal::NotReady | Refusal::Rejected => Self::Rejected,
            Refusal::PolicyMismatch => Self::PolicyMismatch,
            Refusal::Replay => Self::Replay,
            Refusal::Closed => Self::Closed,
        }
    }
}

subset! {
    /// What a revoke took back.
    RevokeEffect of Effect {
        /// The challenge of the round that it names.
        PendingRemoved,
        /// The lease of the grant that it names.
        LeaseWithdrawn,
        /// Both of them.
        Both,
    }
}
