//! Lookups, tickets and bounds.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use trilease_cache::link::{Action, Change, Journal};
use trilease_cache::{Cache, Error};

use crate::direct::{Direct, Reach, begin, fill, slow, waiter};

fn tagged(direct: &std::sync::Arc<Direct>) -> Cache<u32, u32> {
    direct.cache().tags(|key, value| vec![format!("key {key}"), format!("value {value}")]).build()
}

#[tokio::test]
async fn concurrent_lookups_share_one_load() {
    let cache = Direct::new().cache().build();
    let (finish, loader) = slow(&cache).await;
    let waiters = [waiter(&cache, 8).await, waiter(&cache, 9).await];
    finish.send(7).unwrap();
    assert_eq!(loader.await, Ok(7));
    assert_eq!(futures_util::future::join_all(waiters).await, [7, 7]);
    assert_eq!(cache.get(&1).await, Ok(Some(7)));
    let stats = cache.stats();
    assert_eq!((stats.loads, stats.misses, stats.hits, stats.entries), (1, 3, 1, 1));
}

#[tokio::test]
async fn an_error_is_not_cached_and_a_waiter_loads_instead() {
    let cache = Direct::new().cache().build();
    let (finish, loader) = slow(&cache).await;
    let waiter = waiter(&cache, 8).await;
    drop(finish);
    assert!(loader.await.is_err());
    assert_eq!(cache.get(&1).await, Ok(None));
    assert_eq!(waiter.await, 8);
}

#[tokio::test]
async fn a_cancelled_loader_strands_no_waiter() {
    let cache = Direct::new().cache().build();
    let (_finish, loader) = slow(&cache).await;
    let waiter = waiter(&cache, 8).await;
    drop(loader);
    assert_eq!(waiter.await, 8);
}

#[tokio::test]
async fn a_panicking_loader_strands_no_waiter() {
    let cache = Direct::new().cache::<u32, u32>().build();
    let own = cache.clone();
    let load = || async {
        tokio::task::yield_now().await;
        Err::<u32, ()>(()).map_err(|()| -> u8 { panic!("the loader's bug") })
    };
    let loader = begin(async move { own.get_or_load(&1, load).await }).await;
    let waiter = waiter(&cache, 8).await;
    assert!(AssertUnwindSafe(loader).catch_unwind().await.is_err());
    assert_eq!(waiter.await, 8);
}

#[tokio::test]
async fn a_load_that_races_any_invalidation_stores_nothing_and_serves_no_later_lookup() {
    for kind in ["key", "tag", "all", "reset"] {
        let direct = Direct::new();
        let cache = tagged(&direct);
        let (finish, loader) = slow(&cache).await;
        let earlier = waiter(&cache, 8).await;
        match kind {
            "key" => cache.invalidate(&1).await.unwrap(),
            "tag" => cache.invalidate_tag("value 7").await.unwrap(),
            "all" => cache.invalidate_all().await.unwrap(),
            _ => direct.replica.reset(Journal::default()),
        }
        let (finish_later, later) = slow(&cache).await;
        finish.send(7).unwrap();
        assert_eq!((loader.await, earlier.await), (Ok(7), 7), "{kind}");
        assert_eq!(cache.get(&1).await, Ok(None), "{kind}");
        finish_later.send(9).unwrap();
        assert_eq!((later.await, cache.get(&1).await), (Ok(9), Ok(Some(9))), "{kind}");
        assert_eq!(cache.stats().void_loads, 1, "{kind}");
    }
}

#[tokio::test]
async fn an_invalidation_spares_other_keys_tags_and_names() {
    let direct = Direct::new();
    let cache = tagged(&direct);
    cache.invalidate_tag("key 1").await.unwrap();
    let (finish, loader) = slow(&cache).await;
    for key in 2..6 {
        fill(&cache, key, key % 2).await;
    }
    cache.invalidate_tag("value 0").await.unwrap();
    cache.invalidate(&3).await.unwrap();
    direct.replica.apply(&Change { cache: "other".into(), action: Action::All });
    finish.send(7).unwrap();
    loader.await.unwrap();
    for (key, value) in [(1, Some(7)), (2, None), (3, None), (4, None), (5, Some(1))] {
        assert_eq!(cache.get(&key).await, Ok(value));
    }
    assert_eq!(cache.stats().invalidated, 3);
}

#[tokio::test]
async fn a_tagged_load_that_outlasts_the_memory_of_tags_is_void() {
    for (others, stored) in [(4096, Some(7)), (4097, None)] {
        let cache = tagged(&Direct::new());
        let (finish, loader) = slow(&cache).await;
        for _ in 0..others {
            cache.invalidate_tag("other").await.unwrap();
        }
        finish.send(7).unwrap();
        loader.await.unwrap();
        assert_eq!(cache.get(&1).await, Ok(stored));
    }
}

#[tokio::test]
async fn a_cold_lookup_passes_a_barrier_before_it_looks() {
    let direct = Direct::new();
    let cache = direct.cache().build();
    let invalidation = Change { cache: "test".into(), action: Action::Key("1".into()) };
    fill(&cache, 1, 7).await;
    direct.set(Reach::Cold);
    assert_eq!(fill(&cache, 1, 8).await, 7, "nothing is flushed");
    direct.backlog.lock().push(invalidation.clone());
    assert_eq!(fill(&cache, 1, 8).await, 8);
    direct.backlog.lock().push(invalidation);
    assert_eq!(cache.get(&1).await, Ok(None));
    assert_eq!((cache.is_hot(), cache.stats().cold_lookups), (false, 3));
}

#[tokio::test]
async fn cut_off_it_never_answers_from_memory_or_from_an_older_load() {
    let direct = Direct::new();
    let cache = direct.cache().build();
    fill(&cache, 2, 7).await;
    let (finish, loader) = slow(&cache).await;
    direct.set(Reach::Failing);
    assert!(matches!(cache.get(&2).await, Err(Error::Unavailable(_))));
    assert_eq!(fill(&cache, 2, 8).await, 8);
    let later = waiter(&cache, 9).await;
    finish.send(7).unwrap();
    assert_eq!((loader.await, later.await), (Ok(7), 9));
    assert_eq!(cache.stats().cut_off_lookups, 3);
}

#[tokio::test(start_paused = true)]
async fn an_outage_delays_one_load_each_half_second_and_no_other() {
    let direct = Direct::new();
    let cache = direct.cache().build();
    fill(&cache, 1, 7).await;
    direct.set(Reach::Hanging);
    let began = Instant::now();
    for value in 10..20 {
        assert_eq!(fill(&cache, 1, value).await, value);
    }
    assert_eq!((began.elapsed(), direct.barriers.load(SeqCst)), (Duration::from_millis(500), 1));
    direct.set(Reach::Cold);
    direct.clock.advance(Duration::from_millis(500));
    assert_eq!([fill(&cache, 1, 8).await, fill(&cache, 1, 8).await], [7, 7]);
}

#[tokio::test]
async fn a_value_lives_for_its_time_from_the_start_of_its_load() {
    let direct = Direct::new();
    let cache = direct.cache().time_to_live(Duration::from_nanos(100)).build();
    let (finish, loader) = slow(&cache).await;
    direct.clock.advance(Duration::from_nanos(99));
    finish.send(7).unwrap();
    loader.await.unwrap();
    assert_eq!(cache.get(&1).await, Ok(Some(7)));
    direct.clock.advance(Duration::from_nanos(1));
    assert_eq!(cache.get(&1).await, Ok(None));
}

#[tokio::test]
async fn the_bound_by_count_holds_and_is_used() {
    for bound in [0, 1, 100, 4099] {
        let cache = Direct::new().cache().max_entries(bound).build();
        for key in 0..20_000 {
            fill(&cache, key, key).await;
        }
        let stats = cache.stats();
        assert!((bound - bound / 100..=bound).contains(&stats.entries), "{bound}: {stats:?}");
        assert_eq!(stats.evicted + stats.entries, 20_000);
    }
}

#[tokio::test]
async fn the_bound_by_weight_holds_whatever_the_weigher_says() {
    let weigher = |_: &u32, value: &u32| if *value == 1 { u64::MAX } else { u64::from(*value) };
    let cache = Direct::new().cache().max_weight(1000, weigher).build();
    for key in 0..5000 {
        let value = [0, 1, 10, 50, 2000][key as usize % 5];
        assert_eq!(fill(&cache, key, value).await, value);
        assert!(cache.stats().weight <= 1000);
    }
    assert!(cache.stats().weight > 900);
}

#[tokio::test]
async fn a_value_of_a_twentieth_of_any_bound_by_weight_is_stored() {
    for bound in [20, 5000, 3 << 20, 1 << 30, u64::MAX >> 4] {
        let cache = Direct::new().cache().max_weight(bound, move |_, _| bound / 20).build();
        fill(&cache, 1, 7).await;
        assert_eq!(cache.get(&1).await, Ok(Some(7)), "{bound}");
    }
}
