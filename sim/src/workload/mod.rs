//! What clients do during a run. A workload is one module and one line in [`WORKLOADS`].

mod cache;
mod effects;
mod expiry;
mod fills;
mod keys;
mod ledger;
mod operator;
mod progress;
mod projections;
mod stepwise;
mod talker;
mod transactions;

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use rand_chacha::ChaCha8Rng;

use crate::world::World;

pub(crate) struct Workload {
    /// Its name in scenarios.
    pub(crate) name: &'static str,
    /// The share of drawn scenarios that run it.
    pub(crate) percent: u32,
    /// What it must pass to [`reach`](crate::journal::reach) in some run of a sweep.
    pub(crate) goals: &'static [&'static str],
    /// Runs on the clients' host, where `spawn_local` works. It makes load while
    /// [`World::pace`] allows, awaits [`World::recovered`], makes its last checks and returns.
    /// It reports through [`fail`](crate::journal::fail).
    pub(crate) run: fn(Arc<World>, ChaCha8Rng) -> LocalBoxFuture<'static, ()>,
}

pub(crate) const WORKLOADS: &[Workload] = &[
    cache::WORKLOAD,
    cache::CROWD,
    cache::FLOOD,
    effects::WORKLOAD,
    keys::WORKLOAD,
    ledger::WORKLOAD,
    progress::WORKLOAD,
    progress::FAILOVER,
    projections::WORKLOAD,
    stepwise::WORKLOAD,
    expiry::WORKLOAD,
    fills::WORKLOAD,
    transactions::WORKLOAD,
    operator::WORKLOAD,
];

pub(crate) fn find(name: &str) -> Option<&'static Workload> {
    WORKLOADS.iter().find(|workload| workload.name == name)
}
