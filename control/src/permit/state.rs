use std::fmt;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// Whether a silo has a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PermitState {
    /// It has, at every moment before `until`.
    Held {
        /// The first moment at which the permit is void.
        until: Moment,
        /// Grows with each acceptance.
        revision: u64,
        /// Whether the previous permit was still in force when this one replaced it.
        continuous: bool,
    },
    /// It has not.
    Absent(Absence),
}

/// An unbroken run of permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tenure {
    /// The revision of the run's first permit. It changes exactly when continuity breaks.
    pub since: u64,
    /// The first moment at which the latest permit is void.
    pub until: Moment,
    /// The revision of the policy that the whole run is under.
    pub policy_revision: u64,
}

/// Why a silo has no permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    /// No round has succeeded since this silo started.
    NoGrantYet,
    /// The last permit ran out.
    Expired,
    /// The coordinator took the permit back.
    Revoked,
    /// The policy changed.
    PolicyChanged,
    /// A peer restarted.
    CohortChanged,
    /// The policy turns local reads off.
    LocalReadsOff,
    /// Reading the clocks took too long to compare them.
    WideSample,
    /// The wall clock stepped. Only a restart ends this.
    ClockGuardClosed,
    /// A control actor failed.
    Restarting,
    /// The silo is draining or has stopped.
    Stopped,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoGrantYet => "no permit has been granted yet",
            Self::Expired => "the permit expired",
            Self::Revoked => "the permit was revoked",
            Self::PolicyChanged => "the policy changed and no permit has been granted under it yet",
            Self::CohortChanged => "a peer restarted and no permit has been granted since",
            Self::LocalReadsOff => "the policy turns local reads off",
            Self::WideSample => "reading the clocks took over 100 ms",
            Self::ClockGuardClosed => "the wall clock stepped by over 250 ms; restart this silo",
            Self::Restarting => "a control actor failed and is being restarted",
            Self::Stopped => "the silo is stopping",
        })
    }
}
