//! A cluster of one replica, with a clock and a connection that the test controls.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, poll};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use trilease_cache::link::{Change, Link, Replica};
use trilease_cache::{Cache, CacheBuilder, CacheKey, Error};
use trilease_control::clock::{Clock, Moment};
use trilease_control::promise::Gate;
use uuid::Uuid;

#[derive(Default)]
pub struct ManualClock(AtomicU64);

impl ManualClock {
    pub fn advance(&self, span: Duration) {
        self.0.fetch_add(span.as_nanos() as u64, SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Moment {
        Moment::from_nanos(self.0.load(SeqCst))
    }

    fn wall(&self) -> Duration {
        Duration::ZERO
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Hot,
    Cold,
    Failing,
    Hanging,
}

pub struct Direct {
    pub clock: Arc<ManualClock>,
    pub replica: Arc<Replica>,
    pub barriers: AtomicU64,
    /// Changes that only a barrier brings.
    pub backlog: Mutex<Vec<Change>>,
    gate: Arc<Gate>,
    reach: Mutex<Reach>,
    ids: AtomicU64,
}

impl Direct {
    pub fn new() -> Arc<Self> {
        let (gate, clock) = (Arc::new(Gate::default()), Arc::new(ManualClock::default()));
        let direct = Self {
            replica: Arc::new(Replica::new(gate.clone(), clock.clone())),
            clock,
            gate,
            barriers: AtomicU64::new(0),
            backlog: Mutex::default(),
            reach: Mutex::new(Reach::Hot),
            ids: AtomicU64::new(0),
        };
        direct.set(Reach::Hot);
        Arc::new(direct)
    }

    pub fn set(&self, reach: Reach) {
        *self.reach.lock() = reach;
        self.gate.publish(Moment::from_nanos(if reach == Reach::Hot { u64::MAX } else { 0 }));
    }

    pub fn cache<K: CacheKey, V: Clone + Send + Sync + 'static>(
        self: &Arc<Self>,
    ) -> CacheBuilder<K, V> {
        CacheBuilder::new("test", self.replica.clone(), self.clone())
    }

    async fn answer(&self) -> Result<(), Error> {
        let reach = *self.reach.lock();
        match reach {
            Reach::Hot | Reach::Cold => Ok(()),
            Reach::Failing => Err(Error::Unavailable("cut off".into())),
            Reach::Hanging => std::future::pending().await,
        }
    }
}

impl Link for Direct {
    fn barrier(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            self.barriers.fetch_add(1, SeqCst);
            self.answer().await?;
            self.backlog.lock().drain(..).for_each(|change| self.replica.apply(&change));
            Ok(())
        })
    }

    fn commit(&self, change: Change) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move { self.answer().await.map(|()| self.replica.apply(&change)) })
    }

    fn new_id(&self) -> Uuid {
        Uuid::from_u128(self.ids.fetch_add(1, SeqCst).into())
    }
}

/// Looks up `key`, with a loader that gives `value` at once.
pub async fn fill<K: CacheKey>(cache: &Cache<K, u32>, key: K, value: u32) -> u32 {
    let Ok(value) = cache.get_or_load(&key, || async { Ok::<_, Infallible>(value) }).await;
    value
}

pub type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Polls `future` once, and expects it to wait.
pub async fn begin<T>(future: impl Future<Output = T> + Send + 'static) -> Pending<T> {
    let mut future = future.boxed();
    assert!(poll!(&mut future).is_pending());
    future
}

/// Starts a lookup of key 1 whose loader, if called, gives what is sent, or fails if nothing is.
pub async fn slow(
    cache: &Cache<u32, u32>,
) -> (oneshot::Sender<u32>, Pending<Result<u32, oneshot::error::RecvError>>) {
    let ((finish, value), cache) = (oneshot::channel(), cache.clone());
    (finish, begin(async move { cache.get_or_load(&1, || value).await }).await)
}

/// Starts a lookup of key 1 that has to wait for another's load.
pub async fn waiter(cache: &Cache<u32, u32>, own_value: u32) -> Pending<u32> {
    let cache = cache.clone();
    begin(async move { fill(&cache, 1, own_value).await }).await
}
