//! Brings a scenario's faults about, and repairs them.

mod impostor;
mod meddler;

use std::sync::Arc;

use trilease_cluster::PolicyChange;
use trilease_wire::Slot;

use crate::journal::{self, Aspect, Row, Tone};
use crate::machine::{Ailment, Fuse, Unsynced};
use crate::scenario::{Episode, Fault, Links, Target};
use crate::time::{self, ms};
use crate::world::World;

/// How long a crash waits for a disk job to happen in.
const FUSE_MS: u64 = 300;

pub(crate) async fn storm(world: Arc<World>) {
    let mut episodes = world.scenario.episodes.clone();
    episodes.sort_by_key(|episode| episode.at_ms);
    for episode in episodes {
        time::until(episode.start()).await;
        for slot in resolve(&world, episode.target) {
            let text = format!("{:?}", episode.fault);
            journal::note(slot, format_args!("fault for {} ms: {text}", episode.for_ms));
            let row = Row::Silo(slot, Aspect::Faults);
            journal::draw(row, episode.start()..episode.end(), Tone::Fault, text);
            tokio::task::spawn_local(strike(Arc::clone(&world), slot, episode.clone()));
        }
    }
}

fn resolve(world: &World, target: Target) -> Vec<Slot> {
    let leader = world.samples.lock().leader().unwrap_or(Slot::ALL[0]);
    let mut followers = leader.peers();
    followers.sort();
    match target {
        Target::Leader => vec![leader],
        Target::FirstFollower => vec![followers[0]],
        Target::SecondFollower => vec![followers[1]],
        Target::All => Slot::ALL.to_vec(),
    }
}

async fn strike(world: Arc<World>, slot: Slot, episode: Episode) {
    let (machine, end) = (world.machine(slot), episode.end());
    let process = world.seat(slot).process.clone();
    match episode.fault {
        Fault::Links(links, weather) => {
            for (from, to) in directions(slot, links) {
                world.network.disturb(from, to, weather, end);
            }
        }
        Fault::Machine(ailment) => {
            if let (Ailment::Starved(kind), Some(running)) = (&ailment, world.running(slot))
                && !running.process.task_kinds().contains(&kind.as_str())
            {
                journal::fail(format_args!("the scenario starves `{kind}`, which is no task"));
            }
            machine.afflict(ailment, time::until(end)).await;
        }
        Fault::Starve(number) => {
            let kinds = process.map(|process| process.task_kinds()).unwrap_or_default();
            if let Some(kind) = number.checked_rem(kinds.len()).map(|index| kinds[index]) {
                journal::note(slot, format_args!("starving `{kind}`"));
                machine.afflict(Ailment::Starved(kind.to_owned()), time::until(end)).await;
            }
        }
        Fault::Crash(unsynced) => {
            crash(&world, slot, unsynced);
            machine.afflict(Ailment::Off, time::until(end)).await;
        }
        Fault::CrashInJob(unsynced, changes) => {
            let Some(process) = process else { return };
            *process.fuse.lock() = Some(Fuse { changes, unsynced });
            let latest = (episode.start() + ms(FUSE_MS)).min(world.storm_end());
            let death = async {
                time::until(latest).await;
                process.kill(unsynced);
            };
            tokio::join!(death, machine.afflict(Ailment::Off, time::until(end)));
        }
        Fault::Stop => {
            stop(&world, slot);
            machine.afflict(Ailment::Off, time::until(end)).await;
        }
        Fault::Drift(thousandths) => machine.clocks.set_drift(time::now(), thousandths),
        Fault::WallStep(step) => machine.clocks.step_wall(time::now(), step),
        Fault::Policy { local_reads } => {
            set_local_reads(&world, slot, local_reads).await;
            time::until(end).await;
            // Through the same silo, so that it cannot be overtaken by the first change.
            while !local_reads && !set_local_reads(&world, slot, true).await {
                tokio::time::sleep(ms(100)).await;
            }
        }
        Fault::Meddle(meddling) => meddler::meddle(&world, slot, meddling, end).await,
        Fault::Impostor(kind) => impostor::pose(&world, slot, kind, end).await,
        Fault::Rejoin => impostor::rejoin(&world, slot, end).await,
    }
}

fn directions(slot: Slot, links: Links) -> Vec<(Slot, Slot)> {
    let [next, other] = [1, 2].map(|step| Slot::ALL[(slot.index() + step) % 3]);
    match links {
        Links::All => vec![(slot, next), (slot, other), (next, slot), (other, slot)],
        Links::Outbound => vec![(slot, next), (slot, other)],
        Links::Inbound => vec![(next, slot), (other, slot)],
        Links::WithNext => vec![(slot, next), (next, slot)],
        Links::ToNext => vec![(slot, next)],
        Links::FromNext => vec![(next, slot)],
    }
}

fn crash(world: &World, slot: Slot, unsynced: Unsynced) {
    match &world.seat(slot).process {
        Some(process) => process.kill(unsynced),
        None => drop(world.machine(slot).crash(unsynced)),
    }
}

fn stop(world: &World, slot: Slot) {
    if let Some(running) = world.running(slot) {
        drop(running.run("signal", |silo| async move { silo.stop().await }));
    }
}

async fn set_local_reads(world: &World, slot: Slot, on: bool) -> bool {
    let Some(running) = world.running(slot) else { return false };
    let change = PolicyChange { local_reads: Some(on), ..PolicyChange::default() };
    let set = running.run("operator", |silo| async move { silo.set_policy(change, "sim").await });
    matches!(set.await, Some(Ok(_)))
}
