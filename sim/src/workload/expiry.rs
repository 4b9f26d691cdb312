//! Keys with deadlines, under skewed clocks: none goes early, comes back or stays for ever.

use std::cell::RefCell;
use std::sync::Arc;

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use trilease_wire::Slot;

use super::Workload;
use super::talker::{Failure, Talker};
use crate::resp::Reply;
use crate::scenario::Fault;
use crate::world::World;
use crate::{journal, time};

pub(super) const WORKLOAD: Workload = Workload {
    name: "expiry",
    percent: 10,
    goals: &["key seen alive", "key seen expired", "key stayed expired", "key read under skew"],
    run: |world, rng| Box::pin(run(world, rng)),
};

/// A database of its own, so that its size can be checked.
const SELECT: &str = "SELECT 9";
/// How far log time may be from the clocks that it is made of.
const SLACK_MS: i64 = 1000;

/// A key whose write was acknowledged. It is written only once.
#[derive(Clone)]
struct Key {
    name: String,
    deadline: i64,
    gone: bool,
}

#[derive(Default)]
struct Model {
    keys: Vec<Key>,
    /// Writes that may have left a key with any deadline.
    unknown: usize,
}

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    let model = RefCell::default();
    join_all(Slot::ALL.map(|slot| work(&world, slot, &model, ChaCha8Rng::from_rng(&mut rng))))
        .await;
    world.recovered().await;
    // No read names the keys here, so only the leader's ticks can have removed them.
    let (Model { keys, unknown }, [earliest, ..]) = (model.take(), walls(&world));
    let most = keys.iter().filter(|key| key.deadline + SLACK_MS > earliest).count() + unknown;
    for slot in Slot::ALL.into_iter().filter(|slot| world.impostor(*slot).is_none()) {
        match Talker::new(&world, slot).ask(&format!("{SELECT}; DBSIZE")).await {
            Ok(Reply::Integer(held)) if held <= most as i64 => {}
            other => journal::fail(format_args!(
                "silo {slot} holds {:?} keys, and {most} can be alive",
                other.ok()
            )),
        }
    }
}

async fn work(world: &Arc<World>, slot: Slot, model: &RefCell<Model>, mut rng: ChaCha8Rng) {
    let (mut talker, mut written) = (Talker::new(world, slot), 0);
    while world.pace(&mut rng).await {
        let count = model.borrow().keys.len();
        if count > 0 && rng.random_ratio(5, 6) {
            read(world, &mut talker, model, rng.random_range(count.saturating_sub(8)..count)).await;
            continue;
        }
        written += 1;
        let (name, longest) = (format!("{slot}:{written}"), if rng.random() { 300 } else { 8000 });
        let write = format!(
            "{SELECT}; MULTI; SET {name} v PX {}; PEXPIRETIME {name}; EXEC",
            rng.random_range(1..longest)
        );
        match talker.ask(&write).await {
            Ok(Reply::Array(replies)) if let [_, Reply::Integer(deadline @ 0..)] = replies[..] => {
                model.borrow_mut().keys.push(Key { name, deadline, gone: false });
            }
            Ok(reply) => journal::fail(format_args!("`{write}` got the reply {reply:?}")),
            Err(failure) => model.borrow_mut().unknown += usize::from(failure == Failure::Unknown),
        }
    }
}

async fn read(world: &World, talker: &mut Talker, model: &RefCell<Model>, position: usize) {
    let Key { name, deadline, gone } = model.borrow().keys[position].clone();
    let Ok(reply) = talker.ask(&format!("{SELECT}; GET {name}")).await else { return };
    let [earliest, median, latest] = walls(world);
    if latest - earliest > SLACK_MS {
        journal::reach("key read under skew");
    }
    match (reply == Reply::Nil, gone) {
        (false, true) => {
            journal::fail(format_args!("the key {name} came back after it was seen gone"))
        }
        (false, false) => journal::reach("key seen alive"),
        (true, true) => journal::reach("key stayed expired"),
        (true, false) if deadline > median + allowance(world) => {
            journal::fail(format_args!("the key {name} expired {} ms early", deadline - median));
        }
        (true, false) => {
            journal::reach("key seen expired");
            model.borrow_mut().keys[position].gone = true;
        }
    }
}

/// The three wall clocks in milliseconds, sorted.
fn walls(world: &World) -> [i64; 3] {
    let mut walls =
        Slot::ALL.map(|slot| world.machine(slot).clocks.wall(time::now()).as_millis() as i64);
    walls.sort_unstable();
    walls
}

/// How far a stamp may be ahead of the median clock now: that clock may since have stepped back, and
/// a leader carries its peers' last readings forward at its own rate.
fn allowance(world: &World) -> i64 {
    let faults = || world.scenario.episodes.iter().map(|episode| &episode.fault);
    let steps_back =
        faults().map(|fault| if let Fault::WallStep(step @ ..0) = fault { -step } else { 0 });
    let drifts = faults().any(|fault| matches!(fault, Fault::Drift(_)));
    SLACK_MS + steps_back.sum::<i64>() + if drifts { time::now().as_millis() as i64 / 5 } else { 0 }
}
