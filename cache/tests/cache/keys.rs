//! What makes two keys the same, and the limits on them.

use serde::{Deserialize, Serialize};
use trilease_cache::Error;

use crate::direct::{Direct, fill};

#[tokio::test]
async fn keys_that_are_equal_in_two_builds_invalidate_each_other() {
    #[derive(Clone, Hash, PartialEq, Eq, Serialize, Deserialize)]
    enum Old {
        User { tenant: String, id: u32 },
    }
    #[derive(Clone, Hash, PartialEq, Eq, Serialize, Deserialize)]
    enum New {
        Team(u128),
        User { id: i64, tenant: Box<str> },
    }
    let direct = Direct::new();
    let (old, new) = (direct.cache().build(), direct.cache().build());
    let (old_key, new_key) =
        (Old::User { tenant: "é".into(), id: 5 }, New::User { id: 5, tenant: "é".into() });
    fill(&new, new_key.clone(), 1).await;
    old.invalidate(&old_key).await.unwrap();
    assert_eq!(new.get(&new_key).await, Ok(None));

    fill(&old, old_key.clone(), 1).await;
    new.invalidate(&New::Team(u128::MAX)).await.unwrap();
    assert_eq!(old.get(&old_key).await, Ok(Some(1)));
    new.invalidate(&new_key).await.unwrap();
    assert_eq!(old.get(&old_key).await, Ok(None));
}

#[tokio::test]
async fn a_key_that_does_not_read_back_is_never_stored() {
    let cache = Direct::new().cache::<Option<Option<u8>>, u32>().build();
    assert_eq!([fill(&cache, Some(None), 1).await, fill(&cache, Some(None), 2).await], [1, 2]);
    assert!(matches!(cache.invalidate(&Some(None)).await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn a_key_or_tag_past_the_limit_is_refused_and_never_stored() {
    let cache = Direct::new().cache::<String, u32>().build();
    let (longest, too_long) = ("k".repeat(4094), "k".repeat(4095));
    for key in [&longest, &too_long] {
        fill(&cache, key.clone(), 1).await;
    }
    assert_eq!(cache.get(longest.as_str()).await, Ok(Some(1)));
    assert_eq!(cache.get(too_long.as_str()).await, Ok(None));
    assert_eq!(cache.invalidate(longest.as_str()).await, Ok(()));
    let refusal = cache.invalidate(too_long.as_str()).await.unwrap_err().to_string();
    assert_eq!(refusal, "a key's JSON form has 4097 bytes; the limit is 4096");
    assert_eq!(cache.invalidate_tag(&"t".repeat(4096)).await, Ok(()));
    assert!(cache.invalidate_tag(&"t".repeat(4097)).await.is_err());
}

#[tokio::test]
async fn a_key_type_that_panics_on_a_foreign_key_empties_its_cache_and_harms_no_other() {
    #[derive(Clone, Hash, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(from = "u32")]
    struct Small(u32);
    impl From<u32> for Small {
        fn from(number: u32) -> Self {
            assert!(number < 10);
            Self(number)
        }
    }
    let direct = Direct::new();
    let (fragile, sound) = (direct.cache().build(), direct.cache().build());
    fill(&fragile, Small(1), 1).await;
    fill(&sound, 10, 1).await;
    sound.invalidate(&10).await.unwrap();
    assert_eq!((fragile.stats().entries, sound.stats().entries), (0, 0));
}
