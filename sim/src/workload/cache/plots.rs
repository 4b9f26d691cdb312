//! The races and faults that chance would seldom bring about.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use tokio::time::{sleep, timeout};
use trilease_wire::Slot;

use super::database::{KEYS, Scope};
use super::instance::{Instance, Trouble, run_in};
use super::{Fleet, Place};
use crate::journal;
use crate::machine::{Ailment, Unsynced};
use crate::time::{self, ms};

/// `1.5 D + margin` on a clock that is 10% slow, and a few ticks for the commit itself.
const MAX_DELAY: Duration = ms(875 * 10 / 9 + 150);
/// Less than any promise could hold up a write.
const MAX_KEY_DELAY: Duration = ms(200);

/// Plays one plot after another while the storm lasts.
pub(super) async fn direct(fleet: Rc<Fleet>, mut rng: ChaCha8Rng, mut floods: bool) {
    loop {
        sleep(ms(rng.random_range(500..4000))).await;
        if time::now() >= fleet.world.storm_end() {
            return;
        }
        match rng.random_range(0..3) {
            _ if floods && fleet.world.all_hot() => floods = !flood(&fleet).await,
            0 => race_a_load(&fleet, &mut rng).await,
            _ => trouble_a_process(&fleet, &mut rng).await,
        }
    }
}

/// An invalidation passes a slow load, and then a second lookup arrives.
async fn race_a_load(fleet: &Fleet, rng: &mut ChaCha8Rng) {
    let (here, there, key) = (fleet.anywhere(rng), fleet.anywhere(rng), rng.random_range(0..KEYS));
    let scope = *[Scope::Key, Scope::Tag, Scope::All].choose(rng).expect("not empty");
    fleet.invalidate(&here, key, Scope::Key).await;
    let loads = here.rows.stats().loads;
    let race = async {
        sleep(ms(30)).await;
        let racing = here.rows.stats().loads > loads;
        if fleet.invalidate(&there, key, scope).await && racing && fleet.database.is_loading(key) {
            journal::reach(&format!("cache: a load raced {scope:?}"));
            journal::reach("cache: a lookup met a doomed load");
        }
        fleet.look_up(&here, key, Duration::ZERO).await;
    };
    join(fleet.look_up(&here, key, ms(500)), race).await;
    fleet.look_up(&here, key, Duration::ZERO).await;
}

/// A process holds a value and falls on hard times. Another invalidates the value, once, and the
/// first goes on looking it up.
async fn trouble_a_process(fleet: &Fleet, rng: &mut ChaCha8Rng) {
    let at = rng.random_range(0..fleet.attached.borrow().len());
    let victim = fleet.attached.borrow()[at].clone();
    let (here, there, key) = (Place::from(&victim), fleet.anywhere(rng), rng.random_range(0..KEYS));
    fleet.look_up(&here, key, Duration::ZERO).await;

    let span = ms(rng.random_range(300..2500));
    let kinds = [Trouble::Cut, Trouble::Held, Trouble::Deaf, Trouble::Lossy];
    let trouble = *kinds.choose(rng).expect("not empty");
    let troubles = [(); 3].map(|()| if rng.random_ratio(2, 3) { trouble } else { Trouble::None });
    let ailment = match rng.random_range(0..10) {
        0 => return replace(fleet, at, rng).await,
        1 => Some(Ailment::Paused),
        2 => Some(Ailment::Starved("attached-timer".into())),
        3 => Some(Ailment::Starved("attached-link".into())),
        _ => None,
    };
    let fault = async {
        match ailment {
            Some(ailment) => victim.process.machine.afflict(ailment, sleep(span)).await,
            None => {
                victim.troubles.send_replace(troubles);
                sleep(span).await;
                victim.troubles.send_replace(Default::default());
            }
        }
    };
    let probe = async {
        if fleet.invalidate(&there, key, Scope::Key).await {
            journal::reach("cache: an invalidation went past a troubled process");
        }
        let later = async |wait| {
            sleep(ms(wait)).await;
            fleet.look_up(&here, key, Duration::ZERO).await;
        };
        join_all([0, 100, 700].map(later)).await;
    };
    join(fault, probe).await;
}

/// A process dies or leaves, and a new one takes its place.
async fn replace(fleet: &Fleet, at: usize, rng: &mut ChaCha8Rng) {
    let new = Instance::start(&fleet.world, &fleet.name, rng);
    let old = std::mem::replace(&mut fleet.attached.borrow_mut()[at], new);
    if rng.random() {
        old.attached.close().await;
    }
    old.process.kill(Unsynced::Cached);
}

/// More is invalidated than the silos keep, while one process hears nothing. Says whether it then
/// had to start over.
async fn flood(fleet: &Fleet) -> bool {
    let [victim, flooder] = [0, 1].map(|at| fleet.attached.borrow()[at].clone());
    let here = Place::from(&victim);
    // No invalidation names this cache, so only a reset empties it.
    let canary = victim.attached.cache::<u8, u8>("canary").build();
    let Ok(_) = canary.get_or_load(&0, || async { Ok::<_, Infallible>(0) }).await;
    fleet.look_up(&here, 0, Duration::ZERO).await;

    victim.troubles.send_replace([Trouble::Deaf; 3]);
    fleet.invalidate(&Place::from(&flooder), 0, Scope::Key).await;
    let noise = flooder.attached.cache::<u8, u8>("noise").build();
    let flood = async move {
        let tag = "x".repeat(4000);
        for _ in 0..11 {
            join_all((0..50).map(|_| noise.invalidate_tag(&tag))).await;
        }
    };
    run_in(&flooder.process, flood).await;
    victim.troubles.send_replace(Default::default());
    for _ in 0..30 {
        sleep(ms(100)).await;
        fleet.look_up(&here, 0, Duration::ZERO).await;
    }
    let overflowed = canary.stats().invalidated > 0;
    if overflowed {
        journal::reach("cache: a follower overflowed and started over");
    }
    overflowed
}

/// In a calm cluster, a process that dies or gets stuck delays invalidations briefly and keys not at all.
pub(super) async fn time_a_death(fleet: &Fleet, rng: &mut ChaCha8Rng) {
    let slot = Slot::ALL[rng.random_range(0..3)];
    let (Some(there), Some(mut redis)) = (fleet.inside(slot), fleet.world.connect(slot)) else {
        return;
    };
    let victim = fleet.attached.borrow()[0].clone();
    if rng.random() {
        victim.process.kill(Unsynced::Cached);
    } else {
        victim.troubles.send_replace([Trouble::Lossy; 3]);
    }
    let write = async {
        sleep(ms(50)).await;
        let write = async {
            redis.send(&["SET past-a-dead-cache 1".into()]).await.and(redis.receive().await)
        };
        matches!(timeout(MAX_KEY_DELAY, write).await, Ok(Ok(_)))
    };
    match join(timeout(MAX_DELAY, fleet.invalidate(&there, 0, Scope::Key)), write).await {
        (Ok(true), true) => journal::reach("cache: a dead process delayed only invalidations"),
        (invalidated, written) => journal::fail(format_args!(
            "past a dead process, an invalidation gave {invalidated:?}; a key was written: {written}"
        )),
    }
}
