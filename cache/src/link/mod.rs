//! What lies between caches and a cluster. Applications need none of it, except [`Platform`] to
//! attach over a transport of their own.

mod change;
mod platform;
pub mod protocol;
pub(crate) mod replica;

use futures_util::future::BoxFuture;
use uuid::Uuid;

pub use change::{Action, Change, Journal, MAX_MARKS, Mark};
pub use platform::{Platform, Stream, SystemPlatform};
pub use replica::Replica;

use crate::Error;

/// How the caches of one process reach their cluster.
pub trait Link: Send + Sync + 'static {
    /// Resolves once the process's [`Replica`] has applied every change that was committed before
    /// this call.
    fn barrier(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// Resolves once no lookup that starts later, in any process, can miss `change`.
    fn commit(&self, change: Change) -> BoxFuture<'_, Result<(), Error>>;

    /// An id that no process has used before.
    fn new_id(&self) -> Uuid;
}
