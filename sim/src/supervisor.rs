//! Installs silos on the machines, starts them, and starts them again when they die.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::IndexedRandom;
use trilease_cluster::{DEFAULT_PROMISE, Fault, Founding, Member, Silo, SiloConfig};
use trilease_server::{Access, RedisServer};
use trilease_wire::Slot;

use crate::journal::{self, Aspect, Row};
use crate::machine::{Ailment, Machine, Process, Storage, Unsynced};
use crate::time::{self, ms};
use crate::world::{Running, World};
use crate::{check, network};

/// How often a silo is looked at.
const SAMPLE_EVERY: Duration = ms(50);
/// The pause before a silo that stopped by itself is started again.
const RESTART_PAUSE: Duration = ms(500);

/// A process on a healthy machine of its own, as for `trilease init`.
fn workbench(world: &World, slot: Slot) -> Arc<Process> {
    Process::start(Arc::new(Machine::new(slot, world.scenario.stream("workbench"))))
}

/// Draws a new cluster's configuration.
pub(crate) fn found(world: &World) -> [SiloConfig; 3] {
    let member = |listen: std::net::SocketAddr| Member { address: listen.to_string(), listen };
    let members = Slot::ALL.map(network::address).map(member);
    let host = workbench(world, Slot::ALL[0]).host(&world.network);
    let founding = Founding::new(&host, &members, DEFAULT_PROMISE).expect("three valid members");
    // Small, so that a run of a few hundred writes takes snapshots and needs to send them.
    let sizes = [4 << 10, 16 << 10, 32 << 10, 64 << 10];
    let snapshot_after = *sizes.choose(&mut world.scenario.stream("snapshots")).expect("not empty");
    founding.silos.map(|config| SiloConfig { snapshot_after, ..config })
}

/// The first data of a founding silo, or of one that replaces a lost silo.
pub(crate) async fn fresh_data(world: &World, config: &SiloConfig, replacement: bool) -> Storage {
    let process = workbench(world, config.slot);
    let host = process.host(&world.network);
    let created = match replacement {
        true => Silo::create_replacement(&host, config).await,
        false => Silo::create(&host, config).await,
    };
    created.expect("an empty, healthy disk");
    // Whatever it left unsynced would not outlive the next power cut.
    process.machine.crash(Unsynced::Lost);
    std::mem::take(&mut process.machine.storage.lock())
}

/// Whether a machine with no process should get one now.
pub(crate) fn is_due(world: &World, slot: Slot) -> bool {
    let seat = world.seat(slot);
    seat.process.is_none()
        && seat.config.is_some()
        && seat.restart_at <= time::now()
        && !world.machine(slot).suffers(Ailment::Off)
}

/// A host's whole life: it runs the silo, and samples it even while the process is paused.
pub(crate) async fn live(world: Arc<World>, slot: Slot) {
    if !is_due(&world, slot) {
        return;
    }
    let process = Process::start(Arc::clone(world.machine(slot)));
    world.seat(slot).process = Some(Arc::clone(&process));
    world.permits.lock().restart(slot);
    world.samples.lock().restart(slot);
    journal::note(slot, "started");
    process.spawn("main", run_silo(Arc::clone(&world), Arc::clone(&process)));
    loop {
        // On a shared beat, so that silos are often seen at one index.
        let beat = time::now().as_nanos() % SAMPLE_EVERY.as_nanos();
        tokio::time::sleep(SAMPLE_EVERY - Duration::from_nanos(beat as u64)).await;
        if let Some(running) = world.running(slot) {
            let previous = world.seat(slot).status.take();
            world.set_status(check::sample(&world, &running, previous.as_ref()));
        }
    }
}

async fn run_silo(world: Arc<World>, process: Arc<Process>) {
    let slot = process.machine.slot;
    let (config, impostor) = {
        let seat = world.seat(slot);
        (seat.config.clone().expect("checked before the start"), seat.impostor)
    };
    let life = async {
        let silo = Silo::start(process.host(&world.network), config).await?;
        let (process, server) =
            (Arc::clone(&process), RedisServer::new(silo.clone(), Access::open()));
        world.seat(slot).running = Some(Running { process, silo: silo.clone(), server, impostor });
        silo.stopped().await
    };
    if let Err(fault) = life.await
        && !process.is_dead()
    {
        journal::note(slot, format_args!("exited: {fault}"));
        match fault {
            Fault::Refused(_) if impostor.is_some() => journal::reach("a silo was refused"),
            Fault::Disk(_) | Fault::Stopped(_) if process.has_met_disk_error() => {
                journal::reach("a disk error stopped a silo");
            }
            _ => journal::fail(format_args!("silo {slot} stopped for no good reason: {fault}")),
        }
        world.seat(slot).restart_at = time::now() + RESTART_PAUSE;
    }
    process.kill(Unsynced::Cached);
}

/// Clears away a dead process, whose runtime has been dropped.
pub(crate) fn bury(world: &World, slot: Slot, unsynced: Unsynced) {
    let remains = {
        let seat = &mut *world.seat(slot);
        (seat.process.take(), seat.running.take(), seat.status.take())
    };
    drop(remains);
    journal::note(slot, format_args!("died; unsynced writes are {unsynced:?}"));
    if world.machine(slot).crash(unsynced) {
        journal::reach(&format!("unsynced writes {unsynced:?}"));
    }
    let promises = slot.peers().map(Aspect::PromiseFrom);
    for aspect in [Aspect::State, Aspect::Role, Aspect::Permit].into_iter().chain(promises) {
        journal::show(Row::Silo(slot, aspect), None);
    }
}
