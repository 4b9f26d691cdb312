//! The bounded concurrent map that hits are served from.

use std::hash::Hash;
use std::num::NonZero;

use quick_cache::{DefaultHashBuilder, Lifecycle, OptionsBuilder, Weighter};
use trilease_control::clock::Moment;

pub(super) type Values<K, V> =
    quick_cache::sync::Cache<K, Entry<V>, Hooks, DefaultHashBuilder, Hooks>;

#[derive(Clone)]
pub(crate) struct Entry<V> {
    pub(crate) value: V,
    pub(crate) expires: Moment,
    pub(crate) weight: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Bound {
    Entries(u64),
    Weight(u64),
}

/// Weighs entries, and hands evicted ones to whoever inserted.
#[derive(Clone)]
pub(super) struct Hooks;

impl<K, V> Weighter<K, Entry<V>> for Hooks {
    fn weight(&self, _: &K, entry: &Entry<V>) -> u64 {
        entry.weight
    }
}

impl<K, V> Lifecycle<K, Entry<V>> for Hooks {
    type RequestState = Vec<(K, Entry<V>)>;

    fn on_evict(&self, evicted: &mut Self::RequestState, key: K, entry: Entry<V>) {
        evicted.push((key, entry));
    }
}

/// The map sums weights unchecked, so they are kept far below where that could overflow.
pub(super) const MAX_WEIGHT: u64 = 1 << 60;

pub(super) fn with_bound<K: Hash + Eq, V: Clone>(bound: Bound) -> Values<K, V> {
    // Each shard gets an equal part of the bound, so a small bound is split little or not at all.
    let (capacity, items, shards) = match bound {
        Bound::Entries(entries) => {
            let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            (entries, entries, (entries >> 10).min(4 * cores as u64))
        }
        Bound::Weight(weight) => (weight, weight >> 8, (weight >> 20).min(16)),
    };
    let shards = 1_u64 << shards.max(1).ilog2();
    let capacity = capacity.min(MAX_WEIGHT);
    let options = OptionsBuilder::new()
        .shards(shards as usize)
        .weight_capacity(capacity - capacity % shards)
        .estimated_items_capacity(items.clamp(32, 1 << 24) as usize)
        .build()
        .expect("every option is in range");
    Values::with_options(options, Hooks, DefaultHashBuilder::default(), Hooks)
}
