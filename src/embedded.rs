//! A silo inside the application's process.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;

use trilease_cache::{CacheBuilder, CacheKey};
use trilease_cluster::{Fault, OperatorError, Permit, Policy, PolicyChange};

use crate::directory::{SetupError, SiloDirectory};
use crate::keys::Keys;
use crate::ledger::{LedgerSession, Token};
use crate::local::LocalCluster;
use crate::node::Node;

/// One of a cluster's three silos, running in this process. It serves its ports as `trilease run`
/// does. Keep it, and end it with [`stop`](Self::stop): dropping it only closes its client ports.
///
/// ```no_run
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let silo = trilease::Silo::start("cluster/silo0").await?;
/// let names = silo.cache::<u64, String>("names").max_entries(100_000).build();
/// names.invalidate(&7).await?;
/// silo.stop().await;
/// # Ok(()) }
/// ```
#[must_use = "dropping a silo closes its client ports"]
pub struct Silo(Node);

impl Silo {
    /// Starts the silo in a directory that `trilease init` made, on the current tokio runtime.
    /// Requests wait until it has found a peer.
    pub async fn start(directory: impl AsRef<Path>) -> Result<Self, SetupError> {
        Node::start(&SiloDirectory::open(directory.as_ref())?).await.map(Self)
    }

    /// Starts a whole cluster in this process, on free loopback ports, and waits until it is hot.
    /// It is for tests and trials. Its files are kept in `directory`, which is made if need be.
    pub async fn start_local(directory: impl AsRef<Path>) -> Result<[Self; 3], SetupError> {
        let cluster = LocalCluster::start(directory.as_ref(), None).await?;
        let stopped = cluster.nodes().iter().map(|node| Box::pin(node.silo().stopped()));
        let fault = tokio::select! {
            () = cluster.hot() => None,
            (stopped, ..) = futures_util::future::select_all(stopped) => stopped.err(),
        };
        if let Some(fault) = fault {
            cluster.stop().await;
            return Err(fault.into());
        }
        Ok(cluster.into_nodes().map(Self))
    }

    /// Starts to set up a cache that is coherent with every other called `name` in the cluster.
    pub fn cache<K: CacheKey, V: Clone + Send + Sync + 'static>(
        &self,
        name: &str,
    ) -> CacheBuilder<K, V> {
        self.0.silo().cache(name)
    }

    /// The replicated keys that Redis clients see in database 0.
    pub fn keys(&self) -> Keys {
        Keys(self.0.redis().clone())
    }

    /// Changes the policy on all three silos, as `trilease policy set` does, and gives the result.
    pub async fn set_policy(&self, change: PolicyChange) -> Result<Policy, OperatorError> {
        self.0.silo().set_policy(change, "embedded").await
    }

    /// The ledger, as the bearer of `token` may use it. See [`ledger`](crate::ledger).
    pub fn ledger(&self, token: &Token) -> LedgerSession {
        self.0.silo().ledger(token)
    }

    /// This silo's permit, for an application that keeps its own cache coherent by its own means.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let directory = tempfile::tempdir()?;
    /// let [silo, ..] = trilease::Silo::start_local(&directory).await?;
    /// let permit = silo.permit();
    /// let revision = permit.capture().expect("a hot silo has a permit");
    /// assert!(permit.is_current(revision));
    /// silo.stop().await;
    /// assert!(!permit.is_current(revision));
    /// # Ok(()) }
    /// ```
    pub fn permit(&self) -> Permit {
        self.0.silo().permit()
    }

    /// Where it serves Redis clients and attached processes.
    pub fn address(&self) -> SocketAddr {
        self.0.redis_address()
    }

    /// Waits until the silo stops by itself, as when its disk fails, and says why.
    pub async fn failed(&self) -> Fault {
        match self.0.silo().stopped().await {
            Err(fault) => fault,
            Ok(()) => std::future::pending().await,
        }
    }

    /// Withdraws from local reads, hands over leadership, finishes accepted writes, and stops.
    /// Its caches are cut off from then on.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

impl fmt::Debug for Silo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Silo").field(&self.address()).finish()
    }
}
