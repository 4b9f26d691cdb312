//! Why a request or a proof was not accepted.

use std::fmt;

/// A refusal changes nothing and consumes no sequence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {detail}")]
pub struct Refusal {
    /// The kind, for programs.
    pub code: Code,
    /// The cause, for people.
    pub detail: String,
}

/// The kinds of refusal. `Display` gives the code that the HTTP API uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// The request is malformed.
    Invalid,
    /// The request passes a stated limit.
    TooLarge,
    /// The token is missing, unknown or revoked.
    Unauthenticated,
    /// The token's role does not allow this.
    Forbidden,
    /// There is no such thing, as far as the caller may know.
    NotFound,
    /// The stream is not at the expected sequence.
    StreamSequence,
    /// A writer, policy, registry or shard-map epoch is not the current one.
    StaleEpoch,
    /// The idempotency key is bound to a different request.
    Equivocation,
    /// The tenant's policy or registry does not admit the record.
    NotAdmitted,
    /// The cursor is damaged or expired, or something it is bound to has changed.
    Cursor,
    /// A proof's header, payload or target disagrees with what it should prove.
    ProofTargetMismatch,
    /// A proof names another algorithm or suite.
    ProofAlgorithmConfusion,
    /// A proof is malformed, expired, or not signed by the right key.
    ProofInvalid,
}

impl Code {
    /// A refusal of this kind.
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { code: self, detail: detail.into() }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Invalid => "TRL-INVALID",
            Self::TooLarge => "TRL-TOO-LARGE",
            Self::Unauthenticated => "TRL-UNAUTHENTICATED",
            Self::Forbidden => "TRL-FORBIDDEN",
            Self::NotFound => "TRL-NOT-FOUND",
            Self::StreamSequence => "TRL-STREAM-SEQUENCE",
            Self::StaleEpoch => "TRL-STALE-EPOCH",
            Self::Equivocation => "TRL-EQUIVOCATION",
            Self::NotAdmitted => "TRL-NOT-ADMITTED",
            Self::Cursor => "TRL-CURSOR",
            Self::ProofTargetMismatch => "RTR-PROOF-TARGET-MISMATCH",
            Self::ProofAlgorithmConfusion => "RTR-PROOF-ALGORITHM-CONFUSION",
            Self::ProofInvalid => "TRL-PROOF-INVALID",
        })
    }
}

/// Returns a refusal unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:ident, $($detail:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Code::$code.because(format!($($detail)+)).into());
        }
    };
}
pub(crate) use require;

/// The ledger's file cannot be read or written, or holds something it should not.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ledger storage: {0}")]
pub struct StorageError(pub(crate) String);

impl StorageError {
    const DAMAGED: &str = "` is damaged: ";

    pub(crate) fn damaged(file: &str, how: impl fmt::Display) -> Self {
        Self(format!("data file `{file}{}{how}", Self::DAMAGED))
    }

    /// Goes by the text, which is all that survives the way through redb.
    pub(crate) fn is_damage(&self) -> bool {
        self.0.contains(Self::DAMAGED)
    }
}

/// A request was refused, or storage failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The caller's fault.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// This silo's fault.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

macro_rules! storage_errors {
    ($($source:ty),+) => {$(
        impl From<$source> for StorageError {
            fn from(error: $source) -> Self {
                Self(error.to_string())
            }
        }
    )+};
}

storage_errors!(
    std::io::Error,
    redb::BackendError,
    redb::CommitError,
    redb::CursorError,
    redb::DatabaseError,
    redb::SetDurabilityError,
    redb::StorageError,
    redb::TableError,
    redb::TransactionError,
    postcard::Error,
    serde_json::Error
);
