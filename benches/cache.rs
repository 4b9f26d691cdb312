//! The in-process cache beside moka and quick_cache, and its invalidations with many attached.
//!
//! `cargo bench --bench cache [hits | invalidations]`. Silos and caches all share this process.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use rand::{RngExt, SeedableRng};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Handle, Runtime};
use trilease::{Attach, Attached, Cache, Silo};

/// Lookups in one timed pass of one thread.
const LOOKUPS: usize = 1 << 19;
/// Passes of each contender, taken in turn so that all meet the same machine. The median counts.
const PASSES: usize = 9;
/// Invalidations in flight while the rate is measured.
const CALLERS: u64 = 256;
/// How long latency, and then rate, is measured.
const SPAN: Duration = Duration::from_secs(2);

fn main() -> Result<()> {
    let part = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let wants = |name: &str| part.as_deref().is_none_or(|part| part == name);
    ensure!(wants("hits") || wants("invalidations"), "the parts are `hits` and `invalidations`");
    // 300 attachments have 1,800 ends of connections in this process.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let (runtime, directory) = (Runtime::new()?, tempfile::tempdir()?);
    let silos = runtime.block_on(Silo::start_local(&directory))?;
    if wants("hits") {
        println!("nanoseconds a hit: u64 keys in random order, 64-byte `Bytes` values");
        println!(
            "   keys threads    get get_or_load quick_cache   moka  /quick_cache moka/ allocations cold"
        );
        for keys in [100_000, 1_000] {
            hits(&runtime, &silos, keys)?;
        }
    }
    if wants("invalidations") {
        println!("\nattached  median ms  p99 ms  a second ({CALLERS} callers)  hot");
        for count in [3, 30, 300] {
            runtime.block_on(invalidations(&silos, count))?;
        }
    }
    runtime.block_on(join_all(silos.map(Silo::stop)));
    Ok(())
}

async fn attach(silos: &[Silo; 3]) -> Result<Attached> {
    Ok(Attach::to(silos.each_ref().map(Silo::address)).connect().await?)
}

async fn until_hot(caches: &[Cache<u64, Bytes>]) {
    while !caches.iter().all(Cache::is_hot) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn hits(runtime: &Runtime, silos: &[Silo; 3], keys: u64) -> Result<()> {
    let (bound, value) = (2 * keys, || Bytes::from(vec![7; 64]));
    let ours = runtime.block_on(attach(silos))?.cache("hits").max_entries(bound).build();
    let quick = quick_cache::sync::Cache::new(bound as usize);
    let moka = moka::sync::Cache::new(bound);
    runtime.block_on(async {
        until_hot(std::slice::from_ref(&ours)).await;
        for key in 0..keys {
            drop(ours.get_or_load(&key, || async { Ok::<_, Infallible>(value()) }).await);
        }
    });
    (0..keys).for_each(|key| quick.insert(key, value()));
    (0..keys).for_each(|key| moka.insert(key, value()));

    let get = async |key: u64| ours.get(&key).await.ok().flatten();
    let get_or_load = async |key: u64| ours.get_or_load(&key, || async { Err(()) }).await.ok();
    for threads in [1, 2] {
        let race = Race::new(runtime.handle(), keys, threads);
        let mut passes: [Vec<f64>; 4] = Default::default();
        let mut allocations = 0;
        for _ in 0..PASSES {
            let laps = [
                race.run(&get)?,
                race.run(&get_or_load)?,
                race.run(&async |key| quick.get(&key))?,
                race.run(&async |key| moka.get(&key))?,
            ];
            allocations += laps[0].1 + laps[1].1;
            passes.iter_mut().zip(laps).for_each(|(times, (time, _))| times.push(time));
        }
        let [get, get_or_load, quick, moka] = passes.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[PASSES / 2]
        });
        let (slower, cold) = (get.max(get_or_load), ours.stats().cold_lookups);
        println!(
            "{keys:>7} {threads:>7} {get:>6.1} {get_or_load:>11.1} {quick:>11.1} {moka:>6.1} {:>13.2} {:>5.1} {allocations:>11} {cold:>4}",
            slower / quick,
            moka / slower,
        );
    }
    Ok(())
}

/// The same lookups for every contender: one list of keys a thread.
struct Race<'a> {
    runtime: &'a Handle,
    orders: Vec<Vec<u64>>,
}

impl<'a> Race<'a> {
    fn new(runtime: &'a Handle, keys: u64, threads: u64) -> Self {
        let order = |seed| {
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            (0..LOOKUPS).map(|_| rng.random_range(0..keys)).collect()
        };
        Self { runtime, orders: (0..threads).map(order).collect() }
    }

    /// Nanoseconds a lookup on the slowest thread, and the allocations of all lookups.
    fn run(&self, lookup: &(impl AsyncFn(u64) -> Option<Bytes> + Sync)) -> Result<(f64, u64)> {
        let start = Barrier::new(self.orders.len());
        let lap = |order: &[u64]| {
            let (mut found, mut time) = (0, Duration::ZERO);
            // A thread's first lookup makes its counters.
            self.runtime.block_on(lookup(0));
            start.wait();
            let allocations = allocation_counter::measure(|| {
                let began = Instant::now();
                self.runtime.block_on(async {
                    for &key in order {
                        found += usize::from(black_box(lookup(key).await).is_some());
                    }
                });
                time = began.elapsed();
            });
            (time, allocations.count_total, found)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                self.orders.iter().map(|order| scope.spawn(|| lap(order))).collect();
            threads.into_iter().try_fold((0.0, 0), |(slowest, total): (f64, u64), thread| {
                let (time, allocations, found) = thread.join().expect("no lookup panics");
                ensure!(found == LOOKUPS, "{} lookups missed", LOOKUPS - found);
                Ok((slowest.max(time.as_nanos() as f64 / LOOKUPS as f64), total + allocations))
            })
        })
    }
}

async fn invalidations(silos: &[Silo; 3], count: usize) -> Result<()> {
    let attached = try_join_all((0..count).map(|_| attach(silos))).await?;
    let caches: Vec<_> = attached.iter().map(|one| one.cache("invalidations").build()).collect();
    until_hot(&caches).await;

    let call = |cache: Cache<u64, Bytes>, key: u64| async move {
        let (began, mut times) = (Instant::now(), Vec::new());
        while began.elapsed() < SPAN {
            let called = Instant::now();
            cache.invalidate(&key).await?;
            times.push(called.elapsed());
        }
        anyhow::Ok(times)
    };
    let mut times = tokio::spawn(call(caches[0].clone(), 0)).await??;
    times.sort();
    let ms = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;

    let began = Instant::now();
    let callers = caches.iter().cycle().zip(0..CALLERS);
    let callers = callers.map(|(cache, key)| tokio::spawn(call(cache.clone(), key)));
    let calls = try_join_all(callers).await?.into_iter().map(|times| Ok(times?.len()));
    let rate = calls.sum::<Result<usize>>()? as f64 / began.elapsed().as_secs_f64();
    // A cache that has gone cold is not waited for, which would flatter the figures.
    let hot = caches.iter().filter(|cache| cache.is_hot()).count();
    println!("{count:>8} {:>10.2} {:>7.2} {rate:>23.0} {hot:>4}", ms(50), ms(99));
    join_all(attached.iter().map(Attached::close)).await;
    Ok(())
}
