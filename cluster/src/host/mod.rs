//! Everything that a silo takes from its machine. The simulator replaces these and nothing else.

mod room;
mod system;

use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rustls::crypto::CryptoProvider;
use tokio::sync::oneshot;
pub use trilease_control::clock::{Clock, Moment};
use uuid::Uuid;

/// A machine, as a silo sees it. Timers are tokio's.
#[derive(Clone)]
pub struct Host {
    /// Lease time and wall time. Certificates are checked against the latter.
    pub clock: Arc<dyn Clock>,
    /// The silo's data directory.
    pub disk: Arc<dyn Disk>,
    /// UDP sockets and name lookups.
    pub network: Arc<dyn Network>,
    /// The source of ids, keys and jitter.
    pub entropy: Arc<dyn Entropy>,
    /// Runs every task of the silo, Raft's included.
    pub spawner: Arc<dyn Spawner>,
    /// TLS primitives, which draw their own randomness.
    pub crypto: Arc<CryptoProvider>,
}

/// A flat directory. Every method but [`Disk::run`] may block, so is called from a job.
pub trait Disk: Send + Sync + 'static {
    /// Queues a job. The jobs of one lane run in order, away from the async threads.
    fn run(&self, lane: Lane, job: Box<dyn FnOnce() + Send>);

    /// Claims the directory for this process until the guard is dropped.
    fn lock(&self) -> io::Result<Box<dyn Send + Sync>>;

    /// Opens a file for reading and writing, and makes it if it is missing.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// The names of all files, sorted.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Renames a file, replacing any that has the new name. Open handles stay usable.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file. Open handles stay usable.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes earlier creations, renames and removals durable.
    fn sync_directory(&self) -> io::Result<()>;

    /// Whether a write that finds no space waits for some, or fails as it does at first.
    fn wait_for_space(&self, _patient: bool) {}

    /// Whether space has run out, or nearly. It is quick, and called outside the lanes.
    fn is_full(&self) -> bool {
        false
    }

    /// How the space is used, if that is known. It is quick, and called outside the lanes.
    fn usage(&self) -> Option<DiskUsage> {
        None
    }
}

/// A data directory's space, in bytes.
#[derive(Clone, Debug)]
pub struct DiskUsage {
    /// What its file system has left.
    pub free: u64,
    /// The size of each file, with its segments and drafts.
    pub files: Vec<(String, u64)>,
}

/// A queue of disk jobs. Each kind of work has its own, so a long job delays only its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The Raft log, which every write waits for.
    Log,
    /// Building and loading snapshots.
    Snapshot,
    /// Reading and writing what travels to or from a lagging peer.
    Transfer,
    /// The ledger's store.
    Ledger,
    /// Writing and checking the ledger's files, while its store goes on.
    LedgerFiles,
}

impl Lane {
    /// How many there are.
    pub const COUNT: usize = Self::LedgerFiles as usize + 1;
}

/// An open file.
pub trait File: Debug + Send + Sync + 'static {
    /// The length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Cuts the file, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;

    /// Fills all of `out`, or fails.
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    /// Writes all of `data`, extending the file if need be.
    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()>;

    /// Makes earlier writes and the length durable.
    fn sync(&self) -> io::Result<()>;
}

/// What QUIC runs on.
pub trait Network: Send + Sync + 'static {
    /// quinn's timers and tasks.
    fn runtime(&self) -> Arc<dyn quinn::Runtime>;

    /// Binds a UDP socket.
    fn bind(&self, address: SocketAddr) -> io::Result<Arc<dyn quinn::AsyncUdpSocket>>;

    /// Looks up `host:port`.
    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;
}

/// A source of random bytes, fit for keys.
pub trait Entropy: Send + Sync + 'static {
    /// Fills `out`.
    fn fill(&self, out: &mut [u8]);
}

/// Starts tasks.
pub trait Spawner: Send + Sync + 'static {
    /// Runs `task` to its end. `name` says what kind of task it is.
    fn spawn(&self, name: &'static str, task: BoxFuture<'static, ()>);
}

tokio::task_local! {
    // Raft's runtime is a type with no state, so it finds the host here.
    static CURRENT: Host;
}

impl Host {
    /// Starts a task on this host.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.spawner.spawn(name, Box::pin(self.enter(task)));
    }

    /// Runs a blocking job on one of the disk's lanes. It is queued now, not when first polled.
    pub fn on_disk<T, F>(
        &self,
        lane: Lane,
        job: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&dyn Disk) -> io::Result<T> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        let disk = Arc::clone(&self.disk);
        self.disk.run(lane, Box::new(move || drop(done.send(job(&*disk)))));
        async { result.await.unwrap_or_else(|_| Err(io::Error::other("a disk job was abandoned"))) }
    }

    /// Random bytes.
    pub fn random<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.entropy.fill(&mut bytes);
        bytes
    }

    /// A random id, never nil.
    pub fn new_id(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random()).into_uuid()
    }

    /// Wall time in milliseconds since the Unix epoch.
    pub fn wall_ms(&self) -> i64 {
        i64::try_from(self.clock.wall().as_millis()).unwrap_or(i64::MAX)
    }

    /// Makes this the host that [`Host::current`] finds while `task` runs.
    pub(crate) fn enter<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), task)
    }

    pub(crate) fn current() -> Self {
        CURRENT.get()
    }
}
