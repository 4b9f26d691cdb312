//! Counters of one cache.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

/// What one [`Cache`](crate::Cache) has done in this process since it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Lookups answered from memory.
    pub hits: u64,
    /// Lookups that found nothing that they could use.
    pub misses: u64,
    /// Lookups made while cold, which first had to ask the cluster.
    pub cold_lookups: u64,
    /// Cold lookups that got no answer, and so did not look in memory.
    pub cut_off_lookups: u64,
    /// Loaders called. Misses that wait for another's load call none.
    pub loads: u64,
    /// Loads that gave a value which could not be stored, mostly because it may have been stale.
    pub void_loads: u64,
    /// Values removed by invalidations.
    pub invalidated: u64,
    /// Values removed, or never admitted, to keep within the bound.
    pub evicted: u64,
    /// Values held now, counting expired ones that no lookup has met yet.
    pub entries: u64,
    /// Their total weight. Without a weigher it equals `entries`.
    pub weight: u64,
}

/// A count that each thread keeps for itself, so that adding to it takes no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(ThreadLocal<Cell>);

/// Aligned so that two threads never write to one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Cell(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add_one(&self) {
        let Cell(count) = self.0.get_or_default();
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|Cell(count)| count.load(Relaxed)).sum()
    }
}
