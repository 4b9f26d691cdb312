//! Cache-aside in front of a model database: no read may return what an acknowledged delete made old.

use std::cell::Cell;
use std::sync::Arc;

use futures_util::future::{join, join_all};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::sleep;
use trilease_wire::Slot;

use super::Workload;
use super::talker::Talker;
use crate::journal;
use crate::resp::Reply;
use crate::time::ms;
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "fills",
    percent: 10,
    goals: &["fill stored", "stale fill refused", "fill hit"],
    run: |world, rng| Box::pin(run(world, rng)),
};

/// The database's one row, which only counts up.
#[derive(Default)]
struct Row {
    committed: Cell<u64>,
    /// The last commit whose delete was acknowledged.
    invalidated: Cell<u64>,
}

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    let row = Row::default();
    let readers = Slot::ALL.map(|slot| read(&world, slot, &row, ChaCha8Rng::from_rng(&mut rng)));
    join(join_all(readers), write(&world, &row, rng)).await;
    world.recovered().await;
    for slot in Slot::ALL.into_iter().filter(|slot| world.impostor(*slot).is_none()) {
        if !fills_undisturbed(&mut Talker::new(&world, slot), &format!("calm{slot}")).await {
            journal::fail(format_args!("silo {slot} refuses a fill that nothing overtook"));
        }
    }
}

async fn fills_undisturbed(talker: &mut Talker, key: &str) -> bool {
    let Some((_, ticket)) = get(talker, &format!("CACHE.GET {key} WAIT 100")).await else {
        return false;
    };
    talker.ask(&format!("CACHE.FILL {key} {ticket} 0")).await == Ok(Reply::Integer(1))
}

async fn write(world: &Arc<World>, row: &Row, mut rng: ChaCha8Rng) {
    let mut talkers = Slot::ALL.map(|slot| Talker::new(world, slot));
    while world.pace(&mut rng).await {
        row.committed.update(|version| version + 1);
        if talkers[rng.random_range(0..3)].ask("DEL row").await.is_ok() {
            row.invalidated.set(row.committed.get());
        }
        sleep(ms(rng.random_range(0..300))).await;
    }
}

async fn read(world: &Arc<World>, slot: Slot, row: &Row, mut rng: ChaCha8Rng) {
    let mut talkers = Slot::ALL.map(|slot| Talker::new(world, slot));
    while world.pace(&mut rng).await {
        let (oldest, waits) = (row.invalidated.get(), rng.random());
        let request = if waits { "CACHE.GET row WAIT 400" } else { "CACHE.GET row" };
        let Some((status, text)) = get(&mut talkers[slot.index()], request).await else { continue };
        if status == "hit" {
            journal::reach("fill hit");
            if !text.parse().is_ok_and(|version: u64| version >= oldest) {
                journal::fail(format_args!(
                    "silo {slot} served version {text} after {oldest} was invalidated"
                ));
            }
            continue;
        }
        // A slow load outlasts a failover or a snapshot.
        let (loaded, longest) =
            (row.committed.get(), if rng.random_ratio(1, 10) { 3000 } else { 60 });
        sleep(ms(rng.random_range(0..longest))).await;
        let overtaken = row.invalidated.get() > loaded;
        let fill = format!("CACHE.FILL row {text} {loaded} PX {}", rng.random_range(50..2000));
        match (talkers[rng.random_range(0..3)].ask(&fill).await, overtaken) {
            (Ok(Reply::Integer(1)), true) => {
                journal::fail(format_args!("the stale version {loaded} was stored"))
            }
            (Ok(Reply::Integer(1)), false) => journal::reach("fill stored"),
            (Ok(_), true) => journal::reach("stale fill refused"),
            _ => {}
        }
    }
}

/// `hit` and the value, or `miss` and the ticket.
async fn get(talker: &mut Talker, request: &str) -> Option<(String, String)> {
    let reply = talker.ask(request).await.ok()?;
    if let Reply::Array(items) = &reply
        && let [Reply::Text(status), Reply::Text(text)] = &items[..]
    {
        return Some((status.clone(), text.clone()));
    }
    journal::fail(format_args!("`{request}` got the reply {reply:?}"));
    None
}
