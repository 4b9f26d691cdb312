//! The read path, rules 6 and 7: [`Silo::admit`], then [`Silo::view`], then [`Silo::reveal`].

use std::sync::atomic::Ordering;

use parking_lot::RwLockReadGuard;
use tokio::time::timeout;
use trilease_keyspace::Keyspace;

use crate::log_time::LogTime;
use crate::proposer::DEADLINE;
use crate::state::State;
use crate::{Policy, Silo, Unavailable};

/// Proof that this silo holds everything that any client had seen when the pass was asked for.
/// It covers the requests that had arrived by then, and no later ones.
#[derive(Debug)]
pub struct Pass {
    hot: bool,
}

impl Pass {
    /// Whether it was given from the permit and promises, with no barrier.
    pub fn is_hot(&self) -> bool {
        self.hot
    }
}

/// The state at one index. It holds up writes, so keep it briefly.
pub struct View<'a> {
    state: RwLockReadGuard<'a, State>,
    time: &'a LogTime,
}

impl View<'_> {
    /// The keys.
    #[inline]
    pub fn keyspace(&self) -> &Keyspace {
        &self.state.keyspace
    }

    /// The policy. An answer from it depends on [`View::applied`].
    pub fn policy(&self) -> &Policy {
        self.state.policy()
    }

    /// The index that this view shows.
    #[inline]
    pub fn applied(&self) -> u64 {
        self.state.applied
    }

    /// An estimate of the log's time now, in Unix milliseconds.
    #[inline]
    pub fn log_time(&self) -> i64 {
        self.time.estimate()
    }
}

impl Silo {
    /// A pass for the requests that have already arrived: at once if hot, else after a barrier.
    #[inline]
    pub async fn admit(&self) -> Result<Pass, Unavailable> {
        let replica = self.replica();
        if replica.freshness.gate.is_open(&*replica.host.clock) {
            return Ok(Pass { hot: true });
        }
        self.barrier().await.map(|_| Pass { hot: false })
    }

    /// Applies through a barrier that starts after this call, and gives its index.
    pub(crate) async fn barrier(&self) -> Result<u64, Unavailable> {
        let began = tokio::time::Instant::now();
        let passed = timeout(DEADLINE, self.0.barriers.pass()).await;
        self.0.barrier_seconds.observe(began.elapsed().as_secs_f64());
        passed.map_err(|_| Unavailable::ClusterDown)
    }

    /// The data, which must be taken after the pass.
    #[inline]
    pub fn view(&self, _pass: &Pass) -> View<'_> {
        let replica = self.replica();
        View { state: replica.state.read(), time: &replica.time }
    }

    /// Waits until an answer that depends on `index` may be given.
    #[inline]
    pub async fn reveal(&self, index: u64) -> Result<(), Unavailable> {
        let freshness = &self.replica().freshness;
        if freshness.stable() >= Some(index) {
            return Ok(());
        }
        timeout(DEADLINE, freshness.reveal(index)).await.map_err(|_| Unavailable::ClusterDown)
    }

    /// Counts reads that were answered under `pass`.
    #[inline]
    pub fn count_reads(&self, pass: &Pass, reads: u64) {
        let counter = if pass.hot { &self.0.local_reads } else { &self.0.barrier_reads };
        counter.fetch_add(reads, Ordering::Relaxed);
    }
}
