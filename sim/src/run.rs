//! Plays one scenario from its first tick to its verdict.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use trilease_wire::Slot;

use crate::history::{Operation, Outcome};
use crate::journal::{self, Event, Failure, Journal, Row, Tone};
use crate::machine::{Unsynced, crypto};
use crate::time::{self, ms};
use crate::world::{CALM, World};
use crate::{Scenario, check, fault, supervisor, workload};

/// How long workloads may take over their last checks.
const LAST_CHECKS: Duration = Duration::from_secs(30);

/// What came of a run.
pub struct Report {
    /// What was run.
    pub scenario: Scenario,
    /// The first check that did not hold.
    pub failure: Option<Failure>,
    /// How often each rare thing happened.
    pub reached: BTreeMap<String, u64>,
    /// Simulated time.
    pub duration: Duration,
    /// Client operations in the checked history.
    pub operations: usize,
    /// Datagrams between the silos.
    pub datagrams: u64,
    /// A digest of every datagram, event and operation, with its time.
    pub digest: u64,
    pub(crate) journal: Journal,
}

/// Runs a valid scenario on this thread. The same scenario always gives the same report.
pub fn run(scenario: &Scenario) -> Report {
    journal::install();
    time::begin_tick(Duration::ZERO);
    crypto::seed(scenario.stream("entropy"));
    let world = Arc::new(World::new(scenario.clone()));
    let (named, audited) = (Arc::clone(&world), Arc::clone(&world));
    let watching = journal::watch(move || speaker(&named), move |event| audit(&audited, event));
    let mut sim = build(&world);
    if catch_unwind(AssertUnwindSafe(|| play(&mut sim, &world))).is_err() {
        journal::fail("a task panicked, with the message that is on standard error");
    }
    drop(watching);

    let operations = judge(&world);
    let (mut journal, duration) = (journal::close(), time::now());
    let (datagrams, traffic) = world.network.traffic();
    let mut digest = DefaultHasher::new();
    (journal.digest(), traffic).hash(&mut digest);

    for slot in Slot::ALL {
        let seat = std::mem::take(&mut *world.seat(slot));
        // The handles of its tasks, and the tasks, would otherwise keep each other alive.
        if let Some(process) = seat.process {
            process.kill(Unsynced::Cached);
            process.abort_tasks();
        }
    }
    drop(sim);
    drop(journal::close());
    Report {
        scenario: scenario.clone(),
        failure: journal.failure.take(),
        reached: std::mem::take(&mut journal.reached),
        duration,
        operations,
        datagrams,
        digest: digest.finish(),
        journal,
    }
}

fn host_name(slot: Slot) -> String {
    format!("silo{slot}")
}

fn build(world: &Arc<World>) -> turmoil::Sim<'static> {
    let mut sim = turmoil::Builder::new()
        .rng_seed(world.scenario.seed)
        .epoch(UNIX_EPOCH)
        .tick_duration(ms(world.scenario.tick_ms))
        .simulation_duration(world.storm_end() + CALM + LAST_CHECKS)
        .build();
    for slot in Slot::ALL {
        let world = Arc::clone(world);
        sim.host(host_name(slot), move || {
            let life = supervisor::live(Arc::clone(&world), slot);
            async {
                life.await;
                Ok(())
            }
        });
    }
    // Last in each tick, so that a request never arrives before it was sent.
    sim.client("clients", direct(Arc::clone(world)));
    sim
}

fn play(sim: &mut turmoil::Sim<'_>, world: &World) {
    while !journal::has_failed() {
        world.network.deliver(sim.elapsed());
        let step = sim.step();
        time::begin_tick(sim.elapsed());
        match step {
            Ok(false) => {}
            Ok(true) => return,
            Err(error) => return journal::fail(format_args!("the run did not end: {error}")),
        }
        for slot in Slot::ALL {
            let process = world.seat(slot).process.clone();
            if let Some(process) = process
                && let Some(unsynced) = process.death()
                && !process.abort_tasks()
            {
                sim.crash(host_name(slot));
                supervisor::bury(world, slot, unsynced);
            }
            if supervisor::is_due(world, slot) {
                sim.bounce(host_name(slot));
            }
        }
    }
}

/// The clients' host: it founds the cluster, then brings the faults and the load.
async fn direct(world: Arc<World>) -> turmoil::Result {
    for config in supervisor::found(&world) {
        let (slot, data) = (config.slot, supervisor::fresh_data(&world, &config, false).await);
        *world.machine(slot).storage.lock() = data;
        world.seat(slot).config = Some(config);
    }
    tokio::task::spawn_local(fault::storm(Arc::clone(&world)));
    let workloads = world.scenario.workloads.iter().filter_map(|name| workload::find(name));
    let loads = workloads.map(|workload| {
        let rng = world.scenario.stream(&format!("load {}", workload.name));
        tokio::task::spawn_local((workload.run)(Arc::clone(&world), rng))
    });
    let loads: Vec<_> = loads.collect();
    check::await_recovery(&world).await;
    world.end_calm();
    Ok(join_all(loads).await.into_iter().collect::<Result<(), _>>()?)
}

/// The live silo whose runtime this code is on.
fn speaker(world: &World) -> Option<Slot> {
    let runtime = tokio::runtime::Handle::try_current().ok()?.id();
    Slot::ALL.into_iter().find(|slot| {
        let process = &world.seat(*slot).process;
        process.as_ref().is_some_and(|it| it.runtime.id() == runtime && !it.is_dead())
    })
}

fn audit(world: &World, event: &Event) {
    match (event.target, event.message.as_str()) {
        ("trilease::raft", goal @ ("snapshot built" | "snapshot installed")) => {
            journal::reach(goal)
        }
        ("trilease::ledger", goal @ "ledger copied") => journal::reach(goal),
        ("trilease::permit", "round ended") => {
            journal::reach(&format!("round {}", event.field("end")));
        }
        ("trilease::permit", "permit") if event.field("held") == "false" => {
            journal::reach(&format!("no permit: {}", event.field("reason")));
        }
        ("trilease::permit", _) => {
            if let Err(rule) = world.permits.lock().audit(event) {
                journal::fail(format_args!("{rule}: {event}"));
            }
        }
        _ => {}
    }
}

/// Checks the history and draws it. Returns its length.
fn judge(world: &World) -> usize {
    let violation = world.history.check().err();
    let end = |operation: &Operation| operation.returned.map_or(time::now(), |mark| mark.time);
    if let Some(violation) = &violation {
        journal::fail_at(end(&violation.culprit), violation);
    }
    let operations = world.history.operations();
    for operation in &operations {
        let tone = match operation.outcome {
            _ if violation.as_ref().is_some_and(|it| it.culprit.called == operation.called) => {
                Tone::Wrong
            }
            Outcome::Refused | Outcome::Unknown => Tone::Fault,
            _ if operation.is_read() => Tone::Good,
            Outcome::Done(_) => Tone::Notable,
        };
        let time = operation.called.time..end(operation);
        journal::draw(Row::Client(operation.client), time, tone, operation.summary());
    }
    operations.len()
}
