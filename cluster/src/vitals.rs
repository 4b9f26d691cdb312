//! Figures that only monitoring wants.

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::Silo;

/// What [`Status`](crate::Status) leaves out.
#[derive(Clone, Debug)]
pub struct Vitals {
    /// The last entry that is synced to the log's file.
    pub synced: u64,
    /// The last entry in the snapshot.
    pub snapshot: u64,
    /// Keys that have expired since the cluster was founded.
    pub expired: u64,
    /// Keys that were evicted since the cluster was founded.
    pub evicted: u64,
    /// The last entry that the ledger has taken anything from.
    pub ledger_applied: u64,
    /// The bytes of entries that wait for the ledger.
    pub ledger_backlog: u64,
    /// How long reads have waited for a barrier.
    pub barrier_seconds: Histogram,
}

impl Vitals {
    /// An empty histogram for waits from 0.1 ms to past a request's deadline, in seconds.
    pub fn latencies() -> Histogram {
        Histogram::new(exponential_buckets(0.0001, 2.0, 17))
    }
}

impl Silo {
    /// Figures for monitoring.
    pub fn vitals(&self) -> Vitals {
        let replica = self.replica();
        let usage = replica.state.read().keyspace.usage();
        let snapshot = replica.snapshots.current().and_then(|snapshot| snapshot.meta.last_log_id);
        let (ledger_applied, ledger_backlog) = replica.ledger.vitals();
        Vitals {
            synced: replica.log.durable().index,
            snapshot: snapshot.map_or(0, |id| id.index),
            expired: usage.expired,
            evicted: usage.evicted,
            ledger_applied,
            ledger_backlog,
            barrier_seconds: self.0.barrier_seconds.clone(),
        }
    }
}
