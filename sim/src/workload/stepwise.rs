//! A reader inside each silo's process that is descheduled between the steps of its reads.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::sleep;
use trilease_cluster::{Silo, Unavailable};
use trilease_keyspace::{Command, Db, Findings, Protocol, Reply, Request};
use trilease_wire::Slot;

use super::Workload;
use super::keys::{self, REGISTERS};
use crate::history::{Outcome, Step};
use crate::time::ms;
use crate::world::World;
use crate::{journal, resp};

pub(super) const WORKLOAD: Workload = Workload {
    name: "stepwise",
    percent: 30,
    goals: &["a hot read outlived its promises"],
    run: |world, rng| Box::pin(run(world, rng)),
};

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    let readers = Slot::ALL.map(|slot| read_on(&world, slot, ChaCha8Rng::from_rng(&mut rng)));
    join_all(readers).await;
}

async fn read_on(world: &World, slot: Slot, mut rng: ChaCha8Rng) {
    while world.pace(&mut rng).await {
        let pauses = [(); 2].map(|()| ms(if rng.random() { rng.random_range(0..900) } else { 0 }));
        let Some(running) = world.running(slot) else { continue };
        let steps = REGISTERS.map(Step::get).into();
        let call = world.history.call(keys::client_number(slot, 5), steps);
        let outcome = match running.run("reader", |silo| read(silo, pauses)).await {
            Some(Ok(bytes)) => match resp::read_reply(&mut bytes.as_slice()).await {
                Ok(reply) => keys::outcome("MGET", reply),
                Err(error) => return journal::fail(error),
            },
            _ => Outcome::Refused,
        };
        world.history.finish(call, outcome);
    }
}

async fn read(silo: Silo, [first, second]: [Duration; 2]) -> Result<Vec<u8>, Unavailable> {
    let pass = silo.admit().await?;
    sleep(first).await;
    if pass.is_hot() && !silo.status().is_hot() {
        journal::reach("a hot read outlived its promises");
    }
    let (mut findings, mut out) = (Findings::default(), Vec::new());
    {
        let (view, keys) = (silo.view(&pass), Request::from_iter(REGISTERS));
        let command = Command::named(b"mget").expect("a command of the keyspace");
        let mut reader = view.keyspace().reader(Db::default(), view.log_time(), &mut findings);
        reader.run(command, keys.args(), &mut Reply::new(&mut out, Protocol::Resp2));
    }
    sleep(second).await;
    silo.reveal(findings.depends_on).await.map(|()| out)
}
