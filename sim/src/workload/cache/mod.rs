//! Attached and embedded caches in front of a model database, with faults of their own.

mod database;
mod instance;
mod plots;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use trilease_wire::Slot;

use self::database::{Database, KEYS, Rows, Scope, UPDATE_DEADLINE};
use self::instance::{Instance, run_in};
use super::Workload;
use crate::journal;
use crate::machine::Process;
use crate::time::{self, ms};
use crate::world::{CALM, World};

pub(super) const WORKLOAD: Workload = Workload {
    name: "cache",
    percent: 10,
    goals: &[
        "cache: hot hit",
        "cache: cold hit",
        "cache: cut-off lookup",
        "cache: absent key",
        "cache: a load raced Key",
        "cache: a load raced Tag",
        "cache: a load raced All",
        "cache: a lookup met a doomed load",
        "cache: an invalidation was lost",
        "cache: an invalidation went past a troubled process",
        "cache: an updater died",
        "cache: a dead process delayed only invalidations",
    ],
    run: |world, rng| Box::pin(run(world, rng, 3, false)),
};

/// Too dear for most runs, so the tests below make sure of these two.
pub(super) const CROWD: Workload = Workload {
    name: "cache crowd",
    percent: 1,
    goals: &[],
    run: |world, rng| Box::pin(run(world, rng, 100, false)),
};

pub(super) const FLOOD: Workload = Workload {
    name: "cache flood",
    percent: 1,
    goals: &[],
    run: |world, rng| Box::pin(run(world, rng, 3, true)),
};

/// Room for a dead updater's mark to end twice over, or for the longest backoff and a probation.
const RECOVERY: Duration = ms(8000);

/// The application's instances and their database.
struct Fleet {
    world: Arc<World>,
    database: Database,
    attached: RefCell<Vec<Instance>>,
    embedded: RefCell<[Option<Place>; 3]>,
    /// Fleets of several workloads share a cluster, and must not share a cache.
    name: String,
}

/// A cache, and the process that it is in.
#[derive(Clone)]
struct Place {
    process: Arc<Process>,
    rows: Rows,
}

async fn run(world: Arc<World>, mut rng: ChaCha8Rng, size: usize, floods: bool) {
    let name = format!("rows of {size} {floods}");
    let attached = (0..size).map(|_| Instance::start(&world, &name, &mut rng)).collect();
    let (database, embedded) = Default::default();
    let fleet =
        Rc::new(Fleet { world, database, attached: RefCell::new(attached), embedded, name });
    let plots =
        spawn_local(plots::direct(Rc::clone(&fleet), ChaCha8Rng::from_rng(&mut rng), floods));
    if size >= 100 {
        spawn_local(Rc::clone(&fleet).count_leaders());
    }
    while fleet.world.pace(&mut rng).await {
        for _ in 0..size.div_ceil(10) {
            fleet.act(&mut rng);
        }
    }
    plots.await.expect("no plot panics");
    fleet.world.recovered().await;
    if fleet.world.all_hot() {
        fleet.check_recovery().await;
        // The other fleets would feel the death too, and it would look like theirs.
        if size == 3 && !floods {
            plots::time_a_death(&fleet, &mut rng).await;
        }
    }
}

impl Fleet {
    /// Starts one operation somewhere. Most are lookups.
    fn act(&self, rng: &mut ChaCha8Rng) {
        let (Place { process, rows }, database) = (self.anywhere(rng), self.database.clone());
        let key = rng.random_range(0..KEYS);
        let mut pick = |times: &[u64]| ms(*times.choose(rng).expect("not empty"));
        let (load_time, write_time) = (pick(&[0, 0, 0, 30, 200, 900]), pick(&[0, 50, 600, 1500]));
        let scope = [Scope::Key, Scope::Key, Scope::Tag, Scope::All][rng.random_range(0..4)];
        match rng.random_range(0..100) {
            0..6 => drop(run_in(&process, database.invalidate(rows, key, scope))),
            6 => drop(run_in(&process, database.update(rows, key, write_time, rng.random()))),
            7..30 => drop(run_in(&process, database.look_up(rows, key, None))),
            _ => drop(run_in(&process, database.look_up(rows, key, Some(load_time)))),
        }
    }

    fn anywhere(&self, rng: &mut ChaCha8Rng) -> Place {
        let inside = rng.random_ratio(1, 3).then(|| self.inside(Slot::ALL[rng.random_range(0..3)]));
        inside
            .flatten()
            .unwrap_or_else(|| self.attached.borrow().choose(rng).expect("not empty").into())
    }

    /// The cache in a silo's own process.
    fn inside(&self, slot: Slot) -> Option<Place> {
        let running = self.world.running(slot).filter(|running| running.impostor.is_none())?;
        let place = &mut self.embedded.borrow_mut()[slot.index()];
        place.take_if(|place| !Arc::ptr_eq(&place.process, &running.process));
        let start = || Place {
            rows: database::build(running.silo.cache(&self.name)),
            process: running.process,
        };
        Some(place.get_or_insert_with(start).clone())
    }

    async fn look_up(&self, place: &Place, key: u8, load_time: Duration) {
        let lookup = self.database.clone().look_up(place.rows.clone(), key, Some(load_time));
        run_in(&place.process, lookup).await;
    }

    async fn invalidate(&self, place: &Place, key: u8, scope: Scope) -> bool {
        let invalidation = self.database.clone().invalidate(place.rows.clone(), key, scope);
        run_in(&place.process, invalidation).await == Some(true)
    }

    async fn count_leaders(self: Rc<Self>) {
        let mut terms = BTreeSet::new();
        while terms.len() < 3 && time::now() < self.world.storm_end() + CALM {
            sleep(ms(100)).await;
            if self.world.all_hot() && self.attached.borrow().iter().all(|it| it.rows.is_hot()) {
                terms.extend(self.world.status(Slot::ALL[0]).and_then(|status| status.term));
            }
        }
        if terms.len() == 3 {
            journal::reach("cache: 100 caches were hot under three leaders");
        }
    }

    /// Once the silos are hot, every instance must turn hot and hold every key: no mark stays.
    async fn check_recovery(&self) {
        let places: Vec<Place> = self.attached.borrow().iter().map(Place::from).collect();
        let recover = async |place: &Place| {
            for key in 0..KEYS {
                while !place.rows.is_hot() || !matches!(place.rows.get(&key).await, Ok(Some(_))) {
                    sleep(ms(20)).await;
                    self.look_up(place, key, Duration::ZERO).await;
                }
            }
        };
        let all = futures_util::future::join_all(places.iter().map(recover));
        if timeout(RECOVERY + UPDATE_DEADLINE, all).await.is_err() && self.world.all_hot() {
            let hot: Vec<_> = places.iter().map(|place| place.rows.is_hot()).collect();
            journal::fail(format_args!(
                "at {:?} a cache still fills nothing: {hot:?}",
                time::now()
            ));
        }
    }
}

impl From<&Instance> for Place {
    fn from(instance: &Instance) -> Self {
        Self { process: Arc::clone(&instance.process), rows: instance.rows.clone() }
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::{Episode, Fault, Scenario, Target, Unsynced};

    fn assert_reaches(workload: &str, storm_ms: u64, episodes: Vec<Episode>, goal: &str) {
        let workloads = vec![workload.to_owned()];
        let report = crate::run(&Scenario { seed: 1, tick_ms: 10, storm_ms, workloads, episodes });
        if let Some(failure) = report.failure {
            panic!("{failure}");
        }
        assert!(report.reached.contains_key(goal), "{:?}", report.reached);
    }

    #[test]
    fn a_hundred_caches_stay_coherent_through_two_failovers() {
        let fault = Fault::Crash(Unsynced::Lost);
        let crash =
            |at_ms| Episode { at_ms, for_ms: 1000, target: Target::Leader, fault: fault.clone() };
        let goal = "cache: 100 caches were hot under three leaders";
        assert_reaches("cache crowd", 16_000, [4000, 14_000].map(crash).into(), goal);
    }

    #[test]
    fn a_follower_that_misses_more_than_is_kept_starts_over() {
        assert_reaches(
            "cache flood",
            8000,
            Vec::new(),
            "cache: a follower overflowed and started over",
        );
    }
}
