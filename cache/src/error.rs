//! What can go wrong.

/// Why a lookup or an invalidation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No silo with a quorum answered in time. An invalidation may or may not have happened, and
    /// is safe to repeat.
    #[error("the cluster is unavailable: {0}")]
    Unavailable(String),
    /// A name, key, tag or deadline is past its limit, or a key has no JSON form.
    #[error("{0}")]
    Invalid(String),
    /// The cluster is already tracking as many updates as it may.
    #[error("too many updates are in progress in this cluster")]
    TooManyUpdates,
}

/// Why [`Cache::update`](crate::Cache::update) failed.
#[derive(Debug, thiserror::Error)]
pub enum UpdateError<T> {
    /// The key could not be marked, so the write did not run.
    #[error("the write did not run: {0}")]
    NotStarted(Error),
    /// The write ran past its deadline, and the invalidation after it failed. Instances may serve
    /// the old value until [`invalidate`](crate::Cache::invalidate) succeeds.
    #[error("the write outlasted its deadline, and its key could not be invalidated: {cause}")]
    NotInvalidated {
        /// What the write returned.
        output: T,
        /// Why the invalidation failed.
        cause: Error,
    },
}

/// Why [`Attach::connect`](crate::Attach::connect) failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot attach to the cluster: {0}")]
pub struct AttachError(pub(crate) String);
