//! Marks, and what `update` reports.

use std::time::Duration;

use trilease_cache::link::{Action, Change, Journal, MAX_MARKS};
use trilease_cache::{Cache, Error, UpdateError};
use uuid::Uuid;

use crate::direct::{Direct, Pending, Reach, begin, fill, slow, waiter};

/// Starts an update of key 1 whose write lasts until the sender is dropped.
async fn updating(cache: &Cache<u32, u32>) -> (tokio::sync::oneshot::Sender<()>, Pending<bool>) {
    let ((finish, write), cache) = (tokio::sync::oneshot::channel(), cache.clone());
    (finish, begin(async move { cache.update(&1, || write).await.is_ok() }).await)
}

#[tokio::test]
async fn nothing_caches_a_key_until_its_last_update_ends() {
    let direct = Direct::new();
    let cache = direct.cache().build();
    fill(&cache, 1, 7).await;
    let updates = [updating(&cache).await, updating(&cache).await];
    let late = direct.cache().build();
    for (finish, update) in updates {
        for cache in [&cache, &late] {
            assert_eq!([fill(cache, 1, 8).await, fill(cache, 1, 9).await], [8, 9]);
        }
        drop(finish);
        assert!(update.await);
    }
    assert_eq!([fill(&late, 1, 8).await, fill(&late, 1, 9).await], [8, 8]);
}

#[tokio::test]
async fn during_an_update_lookups_share_only_a_load_that_began_after_them() {
    let cache = Direct::new().cache().build();
    let _update = updating(&cache).await;
    let (finish, first) = slow(&cache).await;
    let (finish_second, mut second) = slow(&cache).await;
    let mut third = waiter(&cache, 9).await;
    finish.send(7).unwrap();
    assert_eq!(first.await, Ok(7));
    assert!(futures_util::poll!(&mut second).is_pending());
    assert!(futures_util::poll!(&mut third).is_pending());
    finish_second.send(8).unwrap();
    assert_eq!((second.await, third.await, cache.stats().loads), (Ok(8), 8, 2));
}

#[tokio::test]
async fn a_cancelled_update_leaves_its_mark_and_a_reset_keeps_it() {
    let direct = Direct::new();
    let cache = direct.cache().build();
    drop(updating(&cache).await);
    direct.replica.reset(direct.replica.journal());
    assert_eq!([fill(&cache, 1, 8).await, fill(&cache, 1, 9).await], [8, 9]);
    direct.replica.reset(Journal::default());
    assert_eq!([fill(&cache, 1, 8).await, fill(&cache, 1, 9).await], [8, 8]);
}

#[tokio::test]
async fn the_write_does_not_run_unless_the_key_was_marked() {
    let direct = Direct::new();
    let too_patient = direct.cache().update_deadline(Duration::from_secs(3601)).build();
    for (cache, reach) in [(too_patient, Reach::Hot), (direct.cache().build(), Reach::Failing)] {
        let cache: Cache<u32, u32> = cache;
        direct.set(reach);
        let outcome = cache.update(&1, || async { unreachable!("the write ran") }).await;
        assert!(matches!(outcome, Err(UpdateError::<()>::NotStarted(_))));
    }
}

#[tokio::test]
async fn a_lost_unmark_is_an_error_only_after_the_deadline() {
    for (nanos, in_time) in [(99, true), (100, false)] {
        let direct = Direct::new();
        let cache = direct.cache::<u32, u32>().update_deadline(Duration::from_nanos(100)).build();
        let write = || async {
            direct.clock.advance(Duration::from_nanos(nanos));
            direct.set(Reach::Failing);
            7
        };
        match cache.update(&1, write).await {
            Ok(7) => assert!(in_time),
            Err(UpdateError::NotInvalidated { output: 7, cause: Error::Unavailable(_) }) => {
                assert!(!in_time);
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_mark_past_the_limit_has_no_effect_and_a_resent_one_takes_no_room() {
    let mark = |id: usize| {
        let (id, key) = (Uuid::from_u128(id as u128), "1".into());
        Change { cache: "test".into(), action: Action::Mark { id, key, deadline: Duration::ZERO } }
    };
    let mut journal = Journal::default();
    assert!((0..MAX_MARKS).all(|id| journal.apply(&mark(id)).is_some()));
    assert_eq!(journal.apply(&mark(MAX_MARKS)), None);
    assert_eq!(journal.apply(&mark(0)), Some(MAX_MARKS as u64 + 1));
    assert_eq!(journal.marks().len(), MAX_MARKS);
}
