//! The guarantee, and the counters, with real threads racing.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use crate::direct::Direct;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

#[test]
fn no_thread_sees_a_value_from_before_an_invalidation_that_has_returned() {
    let cache = Direct::new().cache::<u8, u32>().tags(|_, _| vec!["tag".into()]).build();
    let (source, settled, done) = (AtomicU32::new(0), AtomicU32::new(0), AtomicBool::new(false));
    let read = || async {
        let mut lookups = 0;
        while !done.load(SeqCst) {
            let at_least = settled.load(SeqCst);
            let load = || async {
                let value = source.load(SeqCst);
                thread::yield_now();
                Ok::<_, Infallible>(value)
            };
            let Ok(value) = cache.get_or_load(&0, load).await;
            assert!(value >= at_least, "{value} after {at_least} had settled");
            lookups += 1;
            if lookups % 16 == 0 {
                thread::yield_now();
            }
        }
        lookups
    };
    let lookups: u64 = thread::scope(|scope| {
        let readers = [(); 3].map(|()| scope.spawn(|| block_on(read())));
        block_on(async {
            while cache.stats().void_loads < 300 && !readers.iter().any(|r| r.is_finished()) {
                let version = source.fetch_add(1, SeqCst) + 1;
                match version % 3 {
                    0 => cache.invalidate(&0).await.unwrap(),
                    1 => cache.invalidate_tag("tag").await.unwrap(),
                    _ => cache.invalidate_all().await.unwrap(),
                }
                settled.store(version, SeqCst);
                thread::yield_now();
            }
        });
        done.store(true, SeqCst);
        readers.map(|reader| reader.join().unwrap()).iter().sum()
    });
    assert_eq!(cache.stats().hits + cache.stats().misses, lookups);
}
