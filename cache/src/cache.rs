//! The cache that applications hold.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use trilease_control::clock::{Clock, Moment};
use trilease_control::promise::Gate;

use crate::builder::Settings;
use crate::link::{Action, Change, Link, Replica};
use crate::stats::Counter;
use crate::store::{Claim, Entry, Lookup, Store, Ticket};
use crate::{Error, Stats, UpdateError};

/// How long `get_or_load` waits for a cold lookup's barrier before it calls the loader instead,
/// and how often it tries again while the cluster does not answer.
const LOADER_PATIENCE: Duration = Duration::from_millis(500);

/// What a key must be. Every type with these traits is one.
///
/// An invalidation carries the key as JSON, and each instance reads it back and compares it with
/// its own `Eq`. So builds may differ in `Hash`, integer widths, and the order of fields and variants.
pub trait CacheKey:
    Hash + Eq + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K: Hash + Eq + Clone + Serialize + DeserializeOwned + Send + Sync + 'static> CacheKey for K {}

/// An in-process cache that is coherent with every other of its name in the cluster.
///
/// Once an invalidation returns, no lookup that starts later, in any process, returns a value whose
/// load began before the invalidation was called.
///
/// Clones share one set of values. A hit clones the value, so wrap a large one in an [`Arc`].
pub struct Cache<K, V>(Arc<Shared<K, V>>);

struct Shared<K, V> {
    gate: Arc<Gate>,
    clock: Arc<dyn Clock>,
    store: Arc<Store<K, V>>,
    link: Arc<dyn Link>,
    settings: Settings<K, V>,
    hits: Counter,
    misses: Counter,
    cold_lookups: Counter,
    cut_off_lookups: Counter,
    /// Zero while barriers pass. After one has failed, the moment before which loaders do not wait.
    next_probe: AtomicU64,
    key_warning: Once,
}

impl<K: CacheKey, V: Clone + Send + Sync + 'static> Cache<K, V> {
    pub(crate) fn new(
        settings: Settings<K, V>,
        replica: Arc<Replica>,
        link: Arc<dyn Link>,
    ) -> Self {
        let store = Arc::new(Store::new(settings.bound));
        replica.follow(&settings.name, &store);
        Self(Arc::new(Shared {
            gate: Arc::clone(&replica.gate),
            clock: Arc::clone(&replica.clock),
            store,
            link,
            settings,
            hits: Counter::default(),
            misses: Counter::default(),
            cold_lookups: Counter::default(),
            cut_off_lookups: Counter::default(),
            next_probe: AtomicU64::new(0),
            key_warning: Once::new(),
        }))
    }

    /// The value held for `key`, if any.
    ///
    /// While hot this never waits or allocates. While cold it first asks the cluster, and fails if
    /// that does not answer.
    #[inline]
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<V>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let shared = &*self.0;
        let mut now = shared.clock.now();
        if !shared.gate.is_open_at(now) {
            shared.cold_lookups.add_one();
            shared.link.barrier().await.inspect_err(|_| shared.cut_off_lookups.add_one())?;
            now = shared.clock.now();
        }
        let value = shared.store.get(key, now);
        if value.is_some() { &shared.hits } else { &shared.misses }.add_one();
        Ok(value)
    }

    /// The value held for `key`, or else what `load` gives, which is then held.
    ///
    /// Concurrent lookups of a key share one load. If it fails, panics or is cancelled, nothing is
    /// stored and a waiter loads in its place. Cut off from the cluster, this calls `load` and
    /// neither reads nor fills memory. To cache an absence, make `V` an [`Option`].
    #[inline]
    pub async fn get_or_load<Q, F, E>(&self, key: &Q, load: impl FnOnce() -> F) -> Result<V, E>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        F: Future<Output = Result<V, E>>,
    {
        let shared = &*self.0;
        let now = shared.clock.now();
        let hot = shared.gate.is_open_at(now);
        if hot && let Some(value) = shared.store.get(key, now) {
            shared.hits.add_one();
            return Ok(value);
        }
        // Boxed, so that a hit does not pay for moving the loader's state around.
        Box::pin(shared.load(key.to_owned(), hot, load)).await
    }

    /// Removes `key` from every instance, and voids its loads in flight.
    pub async fn invalidate<Q>(&self, key: &Q) -> Result<(), Error>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let key = to_json(&key.to_owned())?;
        self.0.commit(Action::Key(key)).await
    }

    /// Removes every value that has [`tag`](crate::CacheBuilder::tags) from every instance, and
    /// voids the loads in flight that turn out to have it.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        self.0.commit(Action::Tag(tag.to_owned())).await
    }

    /// Empties every instance, and voids all their loads in flight.
    pub async fn invalidate_all(&self) -> Result<(), Error> {
        self.0.commit(Action::All).await
    }

    /// Runs `write`, which changes the source of `key`, while no instance caches that key.
    ///
    /// A write followed by [`invalidate`](Self::invalidate) leaves a stale value if the process
    /// dies in between. This leaves none, provided that the write takes effect before the
    /// [deadline](crate::CacheBuilder::update_deadline). Updates of one key may overlap: this is no lock.
    pub async fn update<Q, F>(
        &self,
        key: &Q,
        write: impl FnOnce() -> F,
    ) -> Result<F::Output, UpdateError<F::Output>>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
        F: Future,
    {
        let shared = &*self.0;
        let key = to_json(&key.to_owned()).map_err(UpdateError::NotStarted)?;
        let (id, deadline) = (shared.link.new_id(), shared.settings.update_deadline);
        let began = shared.clock.now();
        let mark = Action::Mark { id, key: key.clone(), deadline };
        shared.commit(mark).await.map_err(UpdateError::NotStarted)?;
        let output = write().await;
        let in_time = shared.clock.now() - began < deadline;
        match shared.commit(Action::Unmark { id, key }).await {
            Err(cause) if !in_time => Err(UpdateError::NotInvalidated { output, cause }),
            // The mark outlived the write, so whoever ends it invalidates the key afterwards.
            _ => Ok(output),
        }
    }

    /// Whether a lookup that starts now is answered without asking the cluster.
    pub fn is_hot(&self) -> bool {
        self.0.gate.is_open(&*self.0.clock)
    }

    /// What this cache has done in this process.
    pub fn stats(&self) -> Stats {
        Stats {
            hits: self.0.hits.total(),
            misses: self.0.misses.total(),
            cold_lookups: self.0.cold_lookups.total(),
            cut_off_lookups: self.0.cut_off_lookups.total(),
            ..self.0.store.stats()
        }
    }
}

impl<K: CacheKey, V: Clone> Shared<K, V> {
    async fn commit(&self, action: Action) -> Result<(), Error> {
        let change = self.change(action);
        change.check()?;
        self.link.commit(change).await
    }

    fn change(&self, action: Action) -> Change {
        Change { cache: self.settings.name.clone(), action }
    }

    async fn load<F, E>(&self, key: K, hot: bool, load: impl FnOnce() -> F) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        let mut lookup = Lookup::new(hot || self.catch_up().await);
        let mut missed = false;
        loop {
            let now = self.clock.now();
            let claim = self.store.claim(key.clone(), &mut lookup, now);
            if !missed {
                missed = !matches!(claim, Claim::Hit(_));
                if missed { &self.misses } else { &self.hits }.add_one();
            }
            match claim {
                Claim::Hit(value) => return Ok(value),
                Claim::Wait(waiter) => {
                    if let Some(value) = waiter.wait().await {
                        return Ok(value);
                    }
                }
                Claim::Load(ticket) => {
                    let value = load().await?;
                    self.redeem(ticket, &value, now);
                    return Ok(value);
                }
            }
        }
    }

    /// Passes a barrier if that is quick. An outage must not add its timeout to every request.
    async fn catch_up(&self) -> bool {
        self.cold_lookups.add_one();
        let later = || (self.clock.now() + LOADER_PATIENCE).as_nanos();
        let next_probe = self.next_probe.load(Relaxed);
        let may_try = next_probe == 0
            || (next_probe <= self.clock.now().as_nanos()
                && self.next_probe.compare_exchange(next_probe, later(), Relaxed, Relaxed).is_ok());
        if may_try {
            let barrier = tokio::time::timeout(LOADER_PATIENCE, self.link.barrier());
            let passed = matches!(barrier.await, Ok(Ok(())));
            self.next_probe.store(if passed { 0 } else { later() }, Relaxed);
            if passed {
                return true;
            }
        }
        self.cut_off_lookups.add_one();
        false
    }

    fn redeem(&self, mut ticket: Ticket<'_, K, V>, value: &V, began: Moment) {
        let (settings, key) = (&self.settings, ticket.key());
        let weight = settings.weigher.as_ref().map_or(1, |weigher| weigher(key, value));
        let tags = settings.tagger.as_ref().map(|tagger| tagger(key, value)).unwrap_or_default();
        // What no invalidation could ever reach must not be stored.
        if let Err(error) = to_json(key).and_then(|key| self.change(Action::Key(key)).check()) {
            self.key_warning.call_once(|| {
                tracing::warn!(cache = settings.name, %error, "a key cannot be cached");
            });
            ticket.void();
        }
        let expires = began + settings.time_to_live;
        ticket.redeem(Entry { value: value.clone(), expires, weight }, tags);
    }
}

fn to_json<K: CacheKey>(key: &K) -> Result<String, Error> {
    let json = serde_json::to_string(key)
        .map_err(|error| Error::Invalid(format!("a key has no JSON form: {error}")))?;
    match serde_json::from_str::<K>(&json) {
        Ok(read_back) if read_back == *key => Ok(json),
        _ => Err(Error::Invalid("a key does not read back from its JSON form as itself".into())),
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("name", &self.0.settings.name).finish_non_exhaustive()
    }
}
