//! `MULTI` and `WATCH` through every silo, recorded in the history.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::sleep;
use trilease_wire::Slot;

use super::Workload;
use super::keys::{client_number, command, outcome};
use super::talker::{Failure, Talker};
use crate::history::{Access, Outcome, Step, Value};
use crate::journal;
use crate::resp::Reply;
use crate::time::ms;
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "transactions",
    percent: 10,
    goals: &["transaction wrote", "transaction only read", "watch held", "watch broke"],
    run: |world, rng| Box::pin(run(world, rng)),
};

const KEYS: [&str; 2] = ["x", "y"];
const UNIT: u32 = 7;

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    join_all(Slot::ALL.map(|slot| work(&world, slot, ChaCha8Rng::from_rng(&mut rng)))).await;
}

async fn work(world: &Arc<World>, slot: Slot, mut rng: ChaCha8Rng) {
    let (mut talker, number) = (Talker::new(world, slot), client_number(slot, UNIT));
    let mut value = Value::from(number);
    while world.pace(&mut rng).await {
        value += 100;
        let [key, other] = if rng.random() { KEYS } else { [KEYS[1], KEYS[0]] };
        let write = *[Access::Set(value), Access::Swap(value), Access::Take]
            .choose(&mut rng)
            .unwrap_or(&Access::Take);
        let (steps, goal) = match rng.random_range(0..4) {
            0 => (
                vec![Step::get(other), Step::new(key, write), Step::set(other, value)],
                "transaction wrote",
            ),
            1 => {
                replace(world, &mut talker, number, key, value, ms(rng.random_range(0..40))).await;
                continue;
            }
            _ => (vec![Step::get(key), Step::get(other)], "transaction only read"),
        };
        let commands: Vec<_> = steps.chunks(1).map(command).collect();
        let (call, pipeline) =
            (world.history.call(number, steps), format!("MULTI; {}; EXEC", commands.join("; ")));
        let answer = talker.ask(&pipeline).await.inspect(|_| journal::reach(goal));
        world.history.finish(call, answer.map_or_else(failed, |reply| outcome(&pipeline, reply)));
    }
}

/// Reads a key under a watch, and after a pause stores `new` if the watch holds.
async fn replace(
    world: &World,
    talker: &mut Talker,
    number: u32,
    key: &str,
    new: Value,
    pause: Duration,
) {
    if talker.ask(&format!("WATCH {key}")).await.is_err() {
        return;
    }
    let read = format!("GET {key}");
    let Ok(Outcome::Done(old)) = talker.ask(&read).await.map(|reply| outcome(&read, reply)) else {
        return;
    };
    sleep(pause).await;
    let call =
        world.history.call(number, vec![Step::new(key, Access::Replace { old: old[0], new })]);
    let answer = talker.ask(&format!("MULTI; SET {key} {new}; EXEC")).await;
    let outcome = answer.map_or_else(failed, |reply| {
        let held = reply != Reply::Nil;
        journal::reach(if held { "watch held" } else { "watch broke" });
        if held { Outcome::Done(vec![Some(1)]) } else { Outcome::Refused }
    });
    world.history.finish(call, outcome);
}

fn failed(failure: Failure) -> Outcome {
    match failure {
        Failure::Refused => Outcome::Refused,
        Failure::Unknown => Outcome::Unknown,
    }
}
