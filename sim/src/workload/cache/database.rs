//! A model database, and the judge of every value that a cache in front of it returns.
//!
//! Events are numbered as they happen. A value carries the number of its load, so the guarantee
//! is checked as it is stated, and a stale load is caught even when its row has not changed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use trilease_cache::{Cache, CacheBuilder, UpdateError};

use crate::journal;
use crate::time::{self, ms};

/// Few, so that loads and invalidations meet.
pub(super) const KEYS: u8 = 3;
const TAGS: u64 = 2;
pub(super) const UPDATE_DEADLINE: Duration = ms(1000);

pub(super) type Rows = Cache<u8, Loaded>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Loaded {
    /// The row's version. Every third is a deletion, and so an absent key.
    row: Option<u64>,
    began: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Scope {
    Key,
    Tag,
    All,
}

#[derive(Clone, Default)]
pub(super) struct Database(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    events: u64,
    versions: [u64; KEYS as usize],
    settled: Settled,
    /// The loads in flight, of any instance.
    loading: [u32; KEYS as usize],
}

/// No lookup that starts now may return a value that was loaded before these events.
#[derive(Clone, Copy, Default)]
struct Settled {
    keys: [u64; KEYS as usize],
    tags: [u64; TAGS as usize],
}

/// It depends on the value, so no cache knows a load's tag before the load ends.
fn tag(row: Option<u64>) -> usize {
    (row.unwrap_or(0) % TAGS) as usize
}

pub(super) fn build(cache: CacheBuilder<u8, Loaded>) -> Rows {
    cache
        .tags(|_, loaded| vec![tag(loaded.row).to_string()])
        .update_deadline(UPDATE_DEADLINE)
        .build()
}

impl State {
    fn event(&mut self) -> u64 {
        self.events += 1;
        self.events
    }

    fn row(&self, key: u8) -> Option<u64> {
        Some(self.versions[usize::from(key)]).filter(|version| version % 3 != 0)
    }

    fn write(&mut self, key: u8) -> u64 {
        self.versions[usize::from(key)] += 1;
        self.event()
    }

    fn settle(&mut self, key: u8, event: u64) {
        let settled = &mut self.settled.keys[usize::from(key)];
        *settled = event.max(*settled);
    }
}

impl Database {
    /// Looks up `key` and judges the answer. With no `load_time` it only calls `get`.
    pub(super) async fn look_up(self, cache: Rows, key: u8, load_time: Option<Duration>) {
        let at = usize::from(key);
        let (started, settled) = {
            let state = &mut *self.0.lock();
            (state.event(), state.settled)
        };
        let (hot, before) = (cache.is_hot(), cache.stats());
        let load = || async {
            let loaded = {
                let state = &mut *self.0.lock();
                state.loading[at] += 1;
                Loaded { row: state.row(key), began: state.event() }
            };
            sleep(load_time.unwrap_or_default()).await;
            self.0.lock().loading[at] -= 1;
            Ok::<_, Infallible>(loaded)
        };
        let loaded = match load_time {
            Some(_) => cache.get_or_load(&key, load).await.ok(),
            None => cache.get(&key).await.ok().flatten(),
        };
        let after = cache.stats();
        if after.cut_off_lookups > before.cut_off_lookups {
            journal::reach("cache: cut-off lookup");
        }
        let Some(loaded) = loaded else { return };
        let limit = settled.keys[at].max(settled.tags[tag(loaded.row)]);
        if loaded.began < limit {
            journal::fail(format_args!(
                "a lookup of key {key} (hot: {hot}) at event {started} gave {loaded:?}, though \
                 what was loaded before event {limit} had been invalidated"
            ));
        }
        if loaded.began < started {
            journal::reach(if hot { "cache: hot hit" } else { "cache: cold hit" });
            if loaded.row.is_none() {
                journal::reach("cache: absent key");
            }
        }
    }

    /// Writes `key`, then invalidates it. Says whether that was acknowledged.
    pub(super) async fn invalidate(self, cache: Rows, key: u8, scope: Scope) -> bool {
        let (old_tag, called) = {
            let state = &mut *self.0.lock();
            (tag(state.row(key)), state.write(key))
        };
        let outcome = match scope {
            Scope::Key => cache.invalidate(&key).await,
            Scope::Tag => cache.invalidate_tag(&old_tag.to_string()).await,
            Scope::All => cache.invalidate_all().await,
        };
        let state = &mut *self.0.lock();
        match scope {
            _ if outcome.is_err() => return false,
            Scope::Key => state.settle(key, called),
            Scope::Tag => state.settled.tags[old_tag] = called.max(state.settled.tags[old_tag]),
            Scope::All => (0..KEYS).for_each(|key| state.settle(key, called)),
        }
        true
    }

    /// Updates `key` with a write that takes `write_time`. An updater that `dies` never ends it.
    pub(super) async fn update(self, cache: Rows, key: u8, write_time: Duration, dies: bool) {
        let called = time::now();
        let (died, death) = tokio::sync::oneshot::channel();
        let write = || async {
            sleep(write_time).await;
            let written = self.0.lock().write(key);
            // In time, the write is safe from the moment of its commit, whatever happens next.
            if time::now() - called < UPDATE_DEADLINE {
                self.0.lock().settle(key, written);
            }
            if dies {
                journal::reach("cache: an updater died");
                let _ = died.send(());
                std::future::pending::<()>().await;
            }
            written
        };
        tokio::select! {
            biased;
            Ok(()) = death => {}
            outcome = cache.update(&key, write) => match outcome {
                Ok(written) => self.0.lock().settle(key, written),
                Err(UpdateError::NotStarted(_) | UpdateError::NotInvalidated { .. }) => {}
            },
        }
    }

    pub(super) fn is_loading(&self, key: u8) -> bool {
        self.0.lock().loading[usize::from(key)] > 0
    }
}
