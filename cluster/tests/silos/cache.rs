//! Caches inside silos, and the permit handle. Attached caches are tested through the real ports.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use trilease_cache::Cache;
use trilease_cluster::{PermitChange, PolicyChange};

use crate::{Cluster, PATIENCE, eventually};

async fn fill(cache: &Cache<u32, u32>, key: u32, value: u32) -> u32 {
    let Ok(value) = cache.get_or_load(&key, || async { Ok::<_, Infallible>(value) }).await;
    value
}

/// Repeats a lookup until its value is stored.
async fn store(cache: &Cache<u32, u32>, key: u32, value: u32) {
    let stored = async {
        while fill(cache, key, value).await != value || cache.get(&key).await != Ok(Some(value)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, stored).await.expect("the value was never stored");
}

#[tokio::test]
async fn an_invalidation_through_any_silo_reaches_all_three_hot_or_cold() {
    let cluster = Cluster::start().await;
    let mut caches: Vec<_> = cluster.silos.iter().map(|silo| silo.cache("test").build()).collect();
    for round in 0..60 {
        if round == 30 {
            cluster.silos[2].stop().await;
            assert!(caches.pop().unwrap().get(&1).await.is_err());
            eventually("cold", || caches.iter().all(|cache| !cache.is_hot())).await;
        }
        for cache in &caches {
            assert_eq!(fill(cache, 1, round).await, round);
            store(cache, 1, round).await;
        }
        while caches[round as usize % caches.len()].invalidate(&1).await.is_err() {}
    }
    cluster.stop().await;
}

#[tokio::test]
async fn a_mark_survives_snapshots_and_its_updater_until_its_deadline() {
    let mut cluster = Cluster::start().await;
    cluster.silos[2].stop().await;
    for (key, deadline) in [(1, Duration::from_secs(3600)), (2, Duration::from_millis(200))] {
        let cache = cluster.silos[0].cache::<u32, u32>("test").update_deadline(deadline).build();
        let (running, write_began) = tokio::sync::oneshot::channel();
        let write = || {
            running.send(()).unwrap();
            std::future::pending::<()>()
        };
        tokio::select! {
            outcome = cache.update(&key, write) => panic!("{outcome:?}"),
            _ = write_began => {}
        }
    }
    cluster.fill(1).await;
    cluster.silos[2] = cluster.run(2).await.unwrap();
    cluster.silos[0].stop().await;
    cluster.silos[0] = cluster.run(0).await.unwrap();
    cluster.settle().await;
    for silo in &cluster.silos {
        let cache = silo.cache("test").build();
        store(&cache, 2, 7).await;
        assert_eq!([fill(&cache, 1, 7).await, fill(&cache, 1, 8).await], [7, 8]);
    }
    cluster.stop().await;
}

#[tokio::test]
async fn a_change_of_policy_breaks_a_permits_run_for_good() {
    let cluster = Cluster::start().await;
    let permit = cluster.silos[1].permit();
    let mut changes = permit.changes();
    let mut next_run = async |policy: u64| loop {
        if let PermitChange::Held { revision, continuous } = changes.next().await.unwrap()
            && revision.policy() == policy
        {
            assert!(!continuous);
            return revision;
        }
    };
    let policy = cluster.silos[0].status().policy.revision;
    let before = next_run(policy).await;
    let change = PolicyChange { local_reads: Some(true), ..PolicyChange::default() };
    cluster.silos[0].set_policy(change, "test").await.unwrap();
    let after = next_run(policy + 1).await;
    assert_eq!((permit.is_current(before), permit.is_current(after)), (false, true));
    assert!(permit.time_left().unwrap().1 <= Duration::from_secs(15));

    cluster.stop().await;
    assert_eq!(changes.collect::<Vec<_>>().await.last(), Some(&PermitChange::Lost));
    assert_eq!(permit.capture(), None);
}
