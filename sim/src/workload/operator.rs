//! A deployment script that gives commands through any silo, and a ghost that sends the old ones
//! again, reruns old runs and forges steps. No command may act twice or out of order. Each check
//! looks at a command's effect, not at what the arbiter says of it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::sleep;
use trilease_cluster::{Action, Flush, OperatorError, Order, Outcome, PolicyChange, Silo};
use trilease_ledger::arbiter::{ExecutionState, Lease, Reason};
use trilease_ledger::{AUDIT_TENANT, AuditContent, POLICY_STREAM, Query};
use trilease_wire::Slot;

use super::Workload;
use super::ledger::any_slot;
use super::talker::Talker;
use crate::journal;
use crate::resp::Reply;
use crate::time::{self, ms};
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "operator",
    percent: 8,
    goals: &[
        "a request for a lease was cut off",
        "a new leader voided a lease",
        "a command of unknown outcome had been admitted",
        "a command of unknown outcome had not been admitted",
        "an execution outlasted its leader",
        "a duplicate command was answered",
        "a command met Gap",
        "a command met StaleSequence",
        "a command met Superseded",
        "a command met Equivocation",
        "a drained silo stayed cold",
        "a flushed key was set again and stayed",
        "policy changes counted",
    ],
    run: |world, rng| Box::pin(run(world, rng)),
};

/// A run's number and a step's. The commands that act must do so in this order.
type Place = (u32, u32);

/// The ghost numbers its own steps from here.
const GHOST_STEPS: u32 = 1_000_000;

#[derive(Clone)]
struct Sent {
    place: Place,
    action: Action,
    lease: Lease,
}

struct Script<'a> {
    world: &'a Arc<World>,
    sent: RefCell<Vec<Sent>>,
    /// The changes of policy that some answer called complete.
    changed: RefCell<BTreeSet<Place>>,
}

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    let script = Script { world: &world, sent: RefCell::default(), changed: RefCell::default() };
    let ghost = script.haunt(ChaCha8Rng::from_rng(&mut rng));
    let (survivors, ()) = join(script.deploy(rng), ghost).await;
    world.recovered().await;
    let sound = Slot::ALL.into_iter().find(|slot| world.impostor(*slot).is_none());
    let slot = sound.expect("at most one is an impostor");
    for key in survivors {
        match Talker::new(&world, slot).ask(&format!("EXISTS {key}")).await.ok() {
            Some(Reply::Integer(1)) => journal::reach("a flushed key was set again and stayed"),
            other => journal::fail(format_args!("{key} was flushed twice: {other:?}")),
        }
    }
    script.judge_policy(slot).await;
}

fn order((run, step): Place, action: &Action) -> Order {
    Order { action: action.clone(), run: Some(run.to_string()), step: Some(step.to_string()) }
}

/// The name that the audit gives to whatever the command does.
fn author(place: Place) -> String {
    serde_json::json!(place).to_string()
}

fn limit(gibibytes: u64) -> Action {
    Action::Policy(PolicyChange { memory_limit: Some(gibibytes << 30), ..PolicyChange::default() })
}

impl Script<'_> {
    /// Gives the keys that were set after their flush had completed.
    async fn deploy(&self, mut rng: ChaCha8Rng) -> Vec<String> {
        let (mut place, mut survivors) = ((0, 0), Vec::new());
        while self.world.pace(&mut rng).await {
            place.1 += 2;
            let stopped = match rng.random_range(0..8) {
                // The calm must be left to end hot.
                0 if time::now() < self.world.storm_end() => self.drain(place, &mut rng).await,
                0..3 if time::now() < self.world.storm_end() => self
                    .step(place, limit(4), &mut rng)
                    .await
                    .is_some_and(|it| it.fault().is_some()),
                _ => self.flush(place, &mut survivors, &mut rng).await,
            };
            if stopped || rng.random_ratio(1, 8) {
                place = (place.0 + 1, 0);
            }
            sleep(ms(rng.random_range(0..40))).await;
        }
        survivors
    }

    /// Says whether the run must stop.
    async fn flush(&self, place: Place, survivors: &mut Vec<String>, rng: &mut ChaCha8Rng) -> bool {
        let prefix = format!("flush:{}:{}:", place.0, place.1);
        let key = format!("{prefix}key");
        let ask = async |verb: &str, value: &str, rng: &mut ChaCha8Rng| {
            Talker::new(self.world, any_slot(rng)).ask(&format!("{verb} {key}{value}")).await
        };
        let present = ask("SET", " old", rng).await.is_ok();
        let action = Action::Flush(Flush { prefix, db: 0, caches: Vec::new() });
        let Some(outcome) = self.step(place, action, rng).await else { return false };
        if outcome.fault().is_none() && present {
            if let Ok(Reply::Text(value)) = ask("GET", "", rng).await {
                journal::fail(format_args!("{key} is `{value}` after its flush completed"));
            }
            if ask("SET", " new", rng).await.is_ok() {
                survivors.push(key);
            }
        }
        outcome.fault().is_some()
    }

    async fn drain(&self, place: Place, rng: &mut ChaCha8Rng) -> bool {
        let silo = any_slot(rng);
        let drained = self.step(place, Action::Drain(silo), rng).await;
        if drained.is_some_and(|outcome| outcome.evidence().contains("is cold")) {
            let end = (time::now() + ms(rng.random_range(50..3000))).min(self.world.storm_end());
            while time::now() < end {
                sleep(ms(50)).await;
                if self.world.status(silo).is_some_and(|status| status.is_hot()) {
                    journal::fail(format_args!("silo {silo} is hot while it is drained"));
                }
                journal::reach("a drained silo stayed cold");
            }
        }
        let resumed = self.step((place.0, place.1 + 1), Action::Resume(silo), rng).await;
        if let Some(fault) = resumed.and_then(|outcome| outcome.fault()) {
            journal::fail(format_args!("silo {silo} cannot be resumed: {fault}"));
        }
        false
    }

    /// Sees a command to its end, unless it loses it on the way, which a resume never is.
    async fn step(&self, place: Place, action: Action, rng: &mut ChaCha8Rng) -> Option<Outcome> {
        let order = order(place, &action);
        loop {
            let asked = order.clone();
            let lease = self.attempt(any_slot(rng), |silo| async move { silo.lease(&asked).await });
            let lease = match lease.await {
                Some(Ok(lease)) => lease,
                Some(Err(error)) => {
                    journal::fail(format_args!("{order:?} got no lease: {error}"));
                    return None;
                }
                None => {
                    journal::reach("a request for a lease was cut off");
                    sleep(ms(100)).await;
                    continue;
                }
            };
            let sent = Sent { place, action: action.clone(), lease };
            self.sent.borrow_mut().push(sent.clone());
            if !matches!(action, Action::Resume(_)) && rng.random_ratio(1, 10) {
                return None;
            }
            sleep(ms(rng.random_range(0..20))).await;
            let outcome = self.insist(&sent, rng).await;
            if !order.deserves_retry(&outcome) {
                return Some(outcome);
            }
        }
    }

    async fn insist(&self, sent: &Sent, rng: &mut ChaCha8Rng) -> Outcome {
        let (mut unknown, leader) = (false, self.world.samples.lock().leader());
        loop {
            let Some(outcome) = self.submit(sent.clone(), any_slot(rng)).await else {
                unknown = true;
                sleep(ms(100)).await;
                continue;
            };
            let admitted = outcome.rejection().is_none();
            if std::mem::take(&mut unknown) {
                journal::reach(match outcome.replayed && admitted {
                    true => "a command of unknown outcome had been admitted",
                    false => "a command of unknown outcome had not been admitted",
                });
            }
            if outcome.state() != ExecutionState::Executing {
                // A later leader would not have admitted it under this lease.
                let ticks = &outcome.disposition.disposition;
                let lasted = admitted && ticks.final_at_tick > ticks.admitted_at_tick;
                if lasted && self.world.samples.lock().leader() != leader {
                    journal::reach("an execution outlasted its leader");
                }
                return outcome;
            }
        }
    }

    async fn haunt(&self, mut rng: ChaCha8Rng) {
        let mut step = GHOST_STEPS;
        while self.world.pace(&mut rng).await {
            sleep(ms(rng.random_range(0..200))).await;
            let Some(old) = self.sent.borrow().choose(&mut rng).cloned() else { continue };
            let stormy = time::now() < self.world.storm_end();
            if !stormy && matches!(old.action, Action::Policy(_)) {
                continue;
            }
            let latest = self.sent.borrow().last().map(|sent| sent.place.0);
            let (over, slot) = (stormy && Some(old.place.0) < latest, any_slot(&mut rng));
            match rng.random_range(0..6) {
                0 if over => {
                    step += 1;
                    self.rerun((old.place.0, step), limit(5), slot).await;
                }
                1 if over && self.changed.borrow().contains(&old.place) => {
                    let forged = self.submit(Sent { action: limit(6), ..old }, slot).await;
                    if forged.as_ref().is_some_and(|outcome| outcome.rejection().is_none()) {
                        journal::fail(format_args!("a changed step was admitted: {forged:?}"));
                    }
                }
                2 | 3 => self.rerun(old.place, old.action, slot).await,
                _ => drop(self.submit(old, slot).await),
            }
        }
    }

    async fn rerun(&self, place: Place, action: Action, slot: Slot) {
        let order = order(place, &action);
        let operate = |silo: Silo| async move { silo.operate(&order, &author(place)).await };
        match self.attempt(slot, operate).await {
            Some(Ok(outcome)) => self.note(place, &outcome),
            Some(Err(OperatorError::Refused(Reason::Fenced))) | None => {}
            Some(Err(error)) => journal::fail(format_args!("a rerun of {place:?}: {error}")),
        }
    }

    async fn submit(&self, Sent { place, action, lease }: Sent, slot: Slot) -> Option<Outcome> {
        let submit = |silo: Silo| async move { silo.submit(lease, &action, &author(place)).await };
        let answer = self.attempt(slot, submit).await?;
        let fail = |error: &_| journal::fail(format_args!("step {place:?}: {error}"));
        answer.inspect(|outcome| self.note(place, outcome)).inspect_err(fail).ok()
    }

    fn note(&self, place: Place, outcome: &Outcome) {
        match outcome.rejection() {
            Some(Reason::Safe) => journal::fail("the arbiter is SAFE, though nothing rolled back"),
            Some(Reason::StaleEpoch) => journal::reach("a new leader voided a lease"),
            Some(reason) => journal::reach(&format!("a command met {reason:?}")),
            None if outcome.replayed => journal::reach("a duplicate command was answered"),
            None => {}
        }
        if outcome.policy.is_some() && outcome.state() == ExecutionState::Completed {
            self.changed.borrow_mut().insert(place);
        }
    }

    /// Runs an operation in a silo's process. `None` if it gives no answer.
    async fn attempt<T, F>(
        &self,
        slot: Slot,
        operation: impl FnOnce(Silo) -> F,
    ) -> Option<Result<T, OperatorError>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, OperatorError>> + Send + 'static,
    {
        let answer = self.world.worth_asking(slot)?.run("operator", operation).await;
        answer.filter(|answer| !matches!(answer, Err(OperatorError::Unavailable(_))))
    }

    /// The audit records each change of policy where it is applied, whatever led to it.
    async fn judge_policy(&self, slot: Slot) {
        let Some(acted) = self.policy_authors(slot).await else {
            return journal::fail(format_args!("silo {slot} does not list the policy's changes"));
        };
        if !acted.is_sorted_by(|earlier, later| earlier < later) {
            journal::fail(format_args!("a command acted twice or out of order: {acted:?}"));
        }
        if let Some(lost) = self.changed.borrow().iter().find(|place| !acted.contains(place)) {
            journal::fail(format_args!("step {lost:?} completed, and changed no policy"));
        }
        journal::reach_times("policy changes counted", acted.len() as u64);
    }

    async fn policy_authors(&self, slot: Slot) -> Option<Vec<Place>> {
        let token = self.world.seat(slot).config.as_ref()?.administrator_token();
        let list = |silo: Silo| async move {
            let (tenant, stream) = (Some(AUDIT_TENANT.into()), Some(POLICY_STREAM.into()));
            let (mut query, mut acted) = (Query { tenant, stream, ..Query::default() }, Vec::new());
            loop {
                let page = silo.ledger(&token).records(query.clone()).await.ok()?;
                for entry in page.items {
                    let audit: AuditContent = serde_json::from_slice(&entry.content.0).ok()?;
                    acted.extend(serde_json::from_str::<Place>(&audit.by));
                }
                query.cursor = page.cursor;
                if query.cursor.is_none() {
                    return Some(acted);
                }
            }
        };
        self.world.running(slot)?.run("ledger client", list).await?
    }
}
