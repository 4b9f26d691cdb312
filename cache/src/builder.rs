//! The settings of a cache.

use std::sync::Arc;
use std::time::Duration;

use crate::link::{Link, Replica};
use crate::store::Bound;
use crate::{Cache, CacheKey};

type Describe<K, V, T> = Box<dyn Fn(&K, &V) -> T + Send + Sync>;

/// Sets up a [`Cache`]. Instances that share a name may differ in everything here but their tags.
#[must_use = "call `build` to get the cache"]
pub struct CacheBuilder<K, V> {
    replica: Arc<Replica>,
    link: Arc<dyn Link>,
    settings: Settings<K, V>,
}

pub(crate) struct Settings<K, V> {
    pub(crate) name: String,
    pub(crate) bound: Bound,
    pub(crate) weigher: Option<Describe<K, V, u64>>,
    pub(crate) tagger: Option<Describe<K, V, Vec<String>>>,
    pub(crate) time_to_live: Duration,
    pub(crate) update_deadline: Duration,
}

impl<K: CacheKey, V: Clone + Send + Sync + 'static> CacheBuilder<K, V> {
    /// For the implementer of a [`Link`]. Applications get a builder from a silo or an attachment.
    #[doc(hidden)]
    pub fn new(name: &str, replica: Arc<Replica>, link: Arc<dyn Link>) -> Self {
        let settings = Settings {
            name: name.to_owned(),
            bound: Bound::Entries(10_000),
            weigher: None,
            tagger: None,
            time_to_live: Duration::MAX,
            update_deadline: Duration::from_secs(30),
        };
        Self { replica, link, settings }
    }

    /// Holds at most this many values. The default is 10,000. It replaces a bound by weight.
    pub fn max_entries(mut self, entries: u64) -> Self {
        (self.settings.bound, self.settings.weigher) = (Bound::Entries(entries), None);
        self
    }

    /// Holds values of at most this total weight, each counting for at least 1. It replaces the
    /// bound by count. A value heavier than a twentieth of the bound may not be stored.
    pub fn max_weight(
        mut self,
        weight: u64,
        weigher: impl Fn(&K, &V) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.settings.bound = Bound::Weight(weight);
        self.settings.weigher = Some(Box::new(weigher));
        self
    }

    /// Serves a value for at most this long after its load began. By default there is no limit.
    pub fn time_to_live(mut self, span: Duration) -> Self {
        self.settings.time_to_live = span;
        self
    }

    /// Gives each loaded value the tags that [`Cache::invalidate_tag`] finds it by.
    pub fn tags(mut self, tagger: impl Fn(&K, &V) -> Vec<String> + Send + Sync + 'static) -> Self {
        self.settings.tagger = Some(Box::new(tagger));
        self
    }

    /// How long after a call to [`Cache::update`] its key stays uncached if the caller dies. The
    /// default is 30 s and the limit an hour. Keep the database's own timeout shorter.
    pub fn update_deadline(mut self, deadline: Duration) -> Self {
        self.settings.update_deadline = deadline;
        self
    }

    /// An empty cache.
    pub fn build(self) -> Cache<K, V> {
        Cache::new(self.settings, self.replica, self.link)
    }
}
