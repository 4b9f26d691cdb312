//! The silo's part in coherent caches: those in its own process, and attached ones.

mod backlog;
mod hub;
mod permit;
mod session;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::timeout;
use trilease_cache::link::protocol::Failure;
use trilease_cache::link::{Change, Link};
use trilease_cache::{CacheBuilder, CacheKey, Error};
use uuid::Uuid;

pub(crate) use hub::Hub;
pub use permit::{Permit, PermitChange, Revision};

use crate::proposer::DEADLINE;
use crate::{Operation, Silo, Unavailable};

impl Silo {
    /// Starts to set up a cache in this process, coherent with every other called `name`.
    pub fn cache<K: CacheKey, V: Clone + Send + Sync + 'static>(
        &self,
        name: &str,
    ) -> CacheBuilder<K, V> {
        let local = Arc::clone(&self.replica().caches.local);
        CacheBuilder::new(name, local, Arc::new(Embedded(self.clone())))
    }

    pub(crate) fn spawn_cache_tasks(&self) {
        self.spawn("attached timer", |silo| async move { silo.replica().caches.keep_time().await });
        self.spawn("update deadlines", |silo| async move {
            loop {
                for unmark in silo.replica().caches.overdue_marks().await {
                    // One that gets lost falls due again.
                    drop(silo.propose(Operation::Cache(unmark)).await);
                }
            }
        });
    }

    /// Commits a change, and gives its serial once no cache anywhere can miss it.
    async fn commit_change(&self, change: Change) -> Result<u64, Failure> {
        let commit = async {
            // The answer waits for rule 6, which covers the caches inside the other two silos.
            let applied = self.propose(Operation::Cache(change)).await?.await?;
            let Ok(serial) = applied.reply.try_into().map(u64::from_le_bytes) else {
                return Ok(Err(Failure::TooManyUpdates));
            };
            self.replica().caches.reveal(serial).await;
            Ok(Ok(serial))
        };
        let outcome = timeout(DEADLINE, commit).await.unwrap_or(Err(Unavailable::Unknown));
        outcome.unwrap_or_else(|error| Err(error.into()))
    }

    /// Waits until no attached cache can miss a change that this silo has applied.
    pub(crate) async fn reveal_cache_changes(&self) {
        let caches = &self.replica().caches;
        caches.reveal(caches.head()).await;
    }

    /// Passes a barrier, and gives the serial that it reached.
    async fn barrier_serial(&self) -> Result<u64, Failure> {
        if *self.0.stopping.borrow() {
            return Err(Unavailable::ClusterDown.into());
        }
        self.admit().await?;
        Ok(self.replica().caches.head())
    }
}

impl From<Unavailable> for Failure {
    fn from(error: Unavailable) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// The link of a cache in the silo's own process.
struct Embedded(Silo);

impl Link for Embedded {
    fn barrier(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async { Ok(self.0.barrier_serial().await.map(drop)?) })
    }

    fn commit(&self, change: Change) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async { Ok(self.0.commit_change(change).await.map(drop)?) })
    }

    fn new_id(&self) -> Uuid {
        self.0.host().new_id()
    }
}
