//! Why the arbiter refuses a lease or a command.

use serde::{Deserialize, Serialize};

/// One of `admissionReasonCodes`. This is stored, so variants only get added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[allow(missing_docs, reason = "each has its text")]
pub enum Reason {
    #[error("the command's profile, digest or ticks do not fit")]
    Malformed,
    #[error("the arbiter's epoch is not durable yet")]
    Unarmed,
    #[error("the arbiter is SAFE, since its state was rolled back")]
    Safe,
    #[error("the controller holds no such lease for this command")]
    NoLease,
    #[error("the arbiter has booted since the lease was given")]
    StaleEpoch,
    #[error("the lease or the command has expired")]
    Expired,
    #[error("this id or sequence belongs to a different command")]
    Equivocation,
    #[error("the controller is fenced, since it equivocated")]
    Fenced,
    #[error("the command does not name its function's sequence policy")]
    WrongPolicy,
    #[error("a later command of this controller has been admitted")]
    StaleSequence,
    #[error("an earlier command of this controller has not been admitted")]
    Gap,
    #[error("a newer controller has commanded the same target")]
    Superseded,
    #[error("a controller has at most {} commands", super::MAX_COMMANDS)]
    TooManyCommands,
}

impl Reason {
    pub(super) fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}
