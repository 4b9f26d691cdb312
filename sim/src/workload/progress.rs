//! One silo, however it fails, must not stop the other two from writing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use trilease_wire::Slot;

use super::Workload;
use super::keys::Client;
use crate::history::Step;
use crate::journal;
use crate::scenario::{Ailment, Episode, Fault, Target, Weather};
use crate::time::{self, ms};
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "progress",
    percent: 100,
    goals: &["writes went on without one silo"],
    run: |world, _| Box::pin(async { drop(pauses(world).await) }),
};

/// For scenarios in which nothing but the faults delays an election.
pub(super) const FAILOVER: Workload = Workload {
    name: "failover",
    percent: 0,
    goals: &[],
    run: |world, _| Box::pin(judge_median(world)),
};

/// The usual pause. A split election adds to it.
const MEDIAN_LIMIT: Duration = ms(1000);
/// Room for a stuck silo's binding to end, and for an election that splits several times.
const LIMIT: Duration = ms(4000);
/// Earlier faults are over by this long before the one that is judged.
const QUIET: Duration = ms(500);

async fn judge_median(world: Arc<World>) {
    let mut pauses = pauses(world).await;
    pauses.sort();
    if pauses.get(pauses.len() / 2).is_none_or(|median| *median > MEDIAN_LIMIT) {
        journal::fail(format_args!("writes paused for {pauses:?}"));
    }
}

/// How long after each fault two silos had taken a write.
async fn pauses(world: Arc<World>) -> Vec<Duration> {
    let mut pauses = Vec::new();
    for episode in timed(&world) {
        time::until(episode.start().saturating_sub(ms(20))).await;
        if !world.all_hot() {
            continue;
        }
        time::until(episode.start() + ms(100)).await;
        let deadline = episode.start() + LIMIT;
        let written = join_all(Slot::ALL.map(|slot| write_by(&world, slot, deadline))).await;
        let mut written: Vec<_> = written.into_iter().flatten().collect();
        written.sort();
        match written.get(1) {
            Some(at) => pauses.push(*at - episode.start()),
            None => journal::fail(format_args!(
                "writes stalled for {LIMIT:?} after one silo's {:?}",
                episode.fault
            )),
        }
        journal::reach("writes went on without one silo");
    }
    pauses
}

/// The faults that disable one silo, with no other fault near them.
fn timed(world: &World) -> impl Iterator<Item = &Episode> {
    let episodes = &world.scenario.episodes;
    episodes.iter().filter(|episode| disables_one(episode)).filter(|episode| {
        let (from, to) = (episode.start().saturating_sub(QUIET), episode.start() + LIMIT);
        episodes.iter().filter(|other| other.start() <= to && other.end() >= from).count() == 1
    })
}

/// Whether a further fault now would be blamed on the cluster.
pub(super) fn is_timing(world: &World) -> bool {
    let now = time::now();
    timed(world).any(|episode| now + QUIET >= episode.start() && now <= episode.start() + LIMIT)
}

fn disables_one(episode: &Episode) -> bool {
    let disabling = matches!(
        episode.fault,
        Fault::Crash(_)
            | Fault::Stop
            | Fault::Links(_, Weather::Cut | Weather::Held)
            | Fault::Machine(Ailment::Paused | Ailment::StuckDisk | Ailment::FailingDisk)
    );
    // A leader whose heartbeats go on while other tasks starve is never replaced.
    let starved = matches!(episode.fault, Fault::Starve(_) | Fault::Machine(Ailment::Starved(_)));
    episode.target != Target::All && (disabling || (starved && episode.target != Target::Leader))
}

async fn write_by(world: &Arc<World>, slot: Slot, deadline: Duration) -> Option<Duration> {
    let mut client = Client::new(world, slot, 4);
    let write = async {
        let value = || time::now().as_millis() as i64;
        while !client.exchange(vec![vec![Step::set(format!("p{slot}"), value())]]).await {
            tokio::time::sleep(ms(50)).await;
        }
        time::now()
    };
    tokio::time::timeout(deadline.saturating_sub(time::now()), write).await.ok()
}
