//! Every schedule of a few givers and holders, explored with stateright.
//!
//! Messages are delayed, reordered or lost at will, clocks run 10% fast or slow, and processes
//! restart and lose what they had applied. Time jumps from one deadline to the next.

use std::collections::BTreeSet;

use stateright::{Checker, Model, Property};
use uuid::Uuid;

use crate::clock::Moment;
use crate::promise::{Giver, Holder, Message, Term};

/// How much of each kind of step a run may take.
#[derive(Clone, Copy, Default)]
struct Scope<const GIVERS: usize> {
    holders: usize,
    entries: u64,
    budget: Budget,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Budget {
    asks: u8,
    reports: u8,
    releases: u8,
    duplicates: u8,
    giver_restarts: u8,
    holder_restarts: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World<const GIVERS: usize> {
    /// True time in nanoseconds.
    time: u64,
    givers: Vec<Process<Giver>>,
    holders: Vec<Process<Holder<GIVERS>>>,
    network: BTreeSet<Packet>,
    committed: u64,
    /// The highest index that any giver, in any life, was free to reveal.
    revealed: u64,
    budget: Budget,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Process<M> {
    machine: M,
    applied: u64,
    /// Its clock's rate, in percent of true.
    rate: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Packet {
    giver: usize,
    holder: usize,
    message: Message,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Wait(u64),
    Deliver { packet: Packet, again: bool },
    GiverApplies(usize),
    GiverPassesBarrier(usize),
    GiverRestarts(usize),
    HolderApplies(usize),
    HolderAsks(usize),
    HolderReports(usize),
    HolderReleases(usize),
    HolderRestarts(usize),
}

/// Late enough for the first givers to have met rule 9.
const START: u64 = 1_000_000_000;

impl<M> Process<M> {
    fn clock(&self, time: u64) -> Moment {
        Moment::from_nanos(time * self.rate / 100)
    }

    fn true_time(&self, moment: Moment) -> u64 {
        (moment.as_nanos() * 100).div_ceil(self.rate)
    }
}

impl<const GIVERS: usize> Process<Holder<GIVERS>> {
    fn is_hot(&self, time: u64) -> bool {
        self.clock(time) < self.machine.usable_until(self.applied)
    }
}

impl<const GIVERS: usize> World<GIVERS> {
    fn broadcast(&mut self, holder: usize, message: Message) {
        self.network.extend((0..GIVERS).map(|giver| Packet { giver, holder, message }));
    }

    fn deliver(&mut self, packet: Packet) {
        let now = self.givers[packet.giver].clock(self.time);
        let giver = &mut self.givers[packet.giver].machine;
        match packet.message {
            Message::Report(report) => giver.handle_report(report, now),
            Message::Release(release) => giver.handle_release(release, now),
            Message::Ask(ask) => {
                let promise = giver.handle_ask(ask, now).map(Message::Promise);
                self.network.extend(promise.map(|message| Packet { message, ..packet }));
            }
            Message::Promise(promise) => {
                self.holders[packet.holder].machine.handle_promise(packet.giver, promise);
            }
        }
    }

    fn take(&mut self, step: Step) -> Option<()> {
        let spend = |left: &mut u8| left.checked_sub(1).map(|rest| *left = rest);
        match step {
            Step::Wait(until) => {
                self.time = until;
                for giver in &mut self.givers {
                    giver.machine.handle_timeout(giver.clock(until));
                }
            }
            Step::Deliver { packet, again } => {
                if again {
                    spend(&mut self.budget.duplicates)?;
                } else {
                    self.network.remove(&packet);
                }
                self.deliver(packet);
            }
            Step::GiverApplies(at) => {
                let giver = &mut self.givers[at];
                giver.applied += 1;
                giver.machine.handle_applied(giver.applied, giver.clock(self.time));
                self.committed = self.committed.max(giver.applied);
            }
            Step::GiverPassesBarrier(at) => {
                let giver = &mut self.givers[at];
                giver.applied = self.committed;
                giver.machine.handle_barrier(giver.applied, giver.clock(self.time));
            }
            Step::GiverRestarts(at) => {
                spend(&mut self.budget.giver_restarts)?;
                let giver = &mut self.givers[at];
                giver.machine = Giver::new(Term::default(), 4, giver.clock(self.time));
                giver.applied = 0;
            }
            Step::HolderApplies(at) => self.holders[at].applied += 1,
            Step::HolderAsks(at) => {
                spend(&mut self.budget.asks)?;
                let holder = &mut self.holders[at];
                let ask = holder.machine.poll_ask(holder.applied, holder.clock(self.time))?;
                self.broadcast(at, Message::Ask(ask));
            }
            Step::HolderReports(at) => {
                spend(&mut self.budget.reports)?;
                let report = self.holders[at].machine.report(self.holders[at].applied);
                (report.applied > 0).then(|| self.broadcast(at, Message::Report(report)))?;
            }
            Step::HolderReleases(at) => {
                spend(&mut self.budget.releases)?;
                let release = self.holders[at].machine.release()?;
                self.broadcast(at, Message::Release(release));
            }
            Step::HolderRestarts(at) => {
                spend(&mut self.budget.holder_restarts)?;
                let runtime = Uuid::from_u128(100 + u128::from(self.budget.holder_restarts));
                self.holders[at].machine = Holder::new(Term::default(), runtime);
                self.holders[at].applied = 0;
            }
        }
        let stable = self.givers.iter().filter_map(|giver| giver.machine.stable());
        self.revealed = stable.fold(self.revealed, u64::max);
        Some(())
    }
}

impl<const GIVERS: usize> Model for Scope<GIVERS> {
    type State = World<GIVERS>;
    type Action = Step;

    fn init_states(&self) -> Vec<World<GIVERS>> {
        let world = |(giver_rate, holder_rate): (u64, u64)| {
            let mut machine = Giver::new(Term::default(), 4, Moment::ZERO);
            machine.handle_barrier(0, Moment::from_nanos(START * giver_rate / 100));
            let holder = |at| Process {
                machine: Holder::new(Term::default(), Uuid::from_u128(at as u128)),
                applied: 0,
                rate: holder_rate,
            };
            World {
                time: START,
                givers: vec![Process { machine, applied: 0, rate: giver_rate }; GIVERS],
                holders: (0..self.holders).map(holder).collect(),
                network: BTreeSet::new(),
                committed: 0,
                revealed: 0,
                budget: self.budget,
            }
        };
        [(110, 90), (90, 110)].map(world).into()
    }

    fn actions(&self, world: &World<GIVERS>, steps: &mut Vec<Step>) {
        let mut deadlines = Vec::new();
        for (at, giver) in world.givers.iter().enumerate() {
            steps.push(Step::GiverRestarts(at));
            steps.extend((giver.applied < self.entries).then_some(Step::GiverApplies(at)));
            steps.extend(giver.machine.stable().is_none().then_some(Step::GiverPassesBarrier(at)));
            deadlines.extend(giver.machine.poll_timeout().map(|due| giver.true_time(due)));
        }
        for (at, holder) in world.holders.iter().enumerate() {
            steps.extend([Step::HolderAsks(at), Step::HolderReports(at)]);
            steps.extend([Step::HolderReleases(at), Step::HolderRestarts(at)]);
            steps.extend((holder.applied < world.committed).then_some(Step::HolderApplies(at)));
            if world.budget.asks > 0 {
                deadlines.push(holder.true_time(holder.machine.poll_timeout()));
            }
        }
        steps.extend(deadlines.into_iter().filter(|due| *due > world.time).min().map(Step::Wait));
        for &packet in &world.network {
            steps.extend([false, true].map(|again| Step::Deliver { packet, again }));
        }
    }

    fn next_state(&self, world: &World<GIVERS>, step: Step) -> Option<World<GIVERS>> {
        let mut world = world.clone();
        world.take(step).map(|()| world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("a hot holder has all that was revealed", |_, world| {
                let mut hot = world.holders.iter().filter(|holder| holder.is_hot(world.time));
                hot.all(|holder| holder.applied >= world.revealed)
            }),
            Property::<Self>::sometimes("all are hot with everything revealed", |scope, world| {
                let hot = world.holders.iter().all(|holder| holder.is_hot(world.time));
                hot && world.revealed == scope.entries
            }),
            Property::<Self>::sometimes("a promise holds up a write", |_, world| {
                let held = |giver: &Process<Giver>| {
                    giver.machine.stable().is_some_and(|stable| stable < giver.applied)
                };
                world.givers.iter().any(held)
            }),
        ]
    }
}

fn explore<const GIVERS: usize>(holders: usize, entries: u64, budget: Budget) {
    let checker = Scope::<GIVERS> { holders, entries, budget }.checker().spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn no_schedule_of_asks_reports_and_duplicates_leaves_a_hot_holder_stale() {
    explore::<1>(1, 2, Budget { asks: 2, reports: 1, duplicates: 1, ..Budget::default() });
}

#[test]
fn no_release_leaves_a_hot_holder_stale() {
    explore::<1>(1, 1, Budget { asks: 2, releases: 1, duplicates: 1, ..Budget::default() });
}

#[test]
fn no_restart_of_a_giver_leaves_a_hot_holder_stale() {
    explore::<1>(1, 2, Budget { asks: 2, giver_restarts: 1, ..Budget::default() });
}

#[test]
fn no_restart_of_a_holder_leaves_it_hot_and_stale() {
    explore::<1>(1, 1, Budget { asks: 2, reports: 1, holder_restarts: 1, ..Budget::default() });
}

#[test]
fn no_schedule_with_two_givers_leaves_a_hot_holder_stale() {
    explore::<2>(1, 1, Budget { asks: 1, reports: 1, giver_restarts: 1, ..Budget::default() });
}

#[test]
fn no_schedule_with_two_holders_leaves_one_hot_and_stale() {
    explore::<1>(2, 1, Budget { asks: 2, reports: 2, ..Budget::default() });
}
