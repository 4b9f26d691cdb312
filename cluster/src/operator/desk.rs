//! The replicated side: the arbiter, and the execution of what it admits. A command's disposition
//! and its effect come from the same log entry, so no crash can part them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trilease_keyspace::{Db, Stamp};
use trilease_ledger::arbiter::{Arbiter, Disposition, Ending, Execution, Lease, Mode, Reason};
use trilease_ledger::arbiter::{Retention, Verdict};
use trilease_wire::Slot;
use uuid::Uuid;

use super::{Action, Flush};
use crate::Policy;
use crate::state::Actuators;

/// A tick is a millisecond of log time.
const TICK_RATE: u64 = 1000;

/// Flushes that may wait or run. They run one at a time.
const MAX_FLUSHES: usize = 16;

/// What [`Operation::Operator`](crate::Operation::Operator) holds. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Petition {
    pub(super) cluster: Uuid,
    /// The arbiter's next boot id, if this makes it boot.
    pub(super) nonce: Uuid,
    pub(super) by: String,
    pub(super) request: Request,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Lease {
        run: String,
        step: String,
        retention: Retention,
    },
    Submit {
        lease: Box<Lease>,
        action: Action,
    },
    Arm,
    /// From the leader: do the next piece of the first flush.
    Purge,
    /// From the leader: the drain that was admitted at this index has taken hold.
    Withdrawn {
        index: u64,
        reachable: bool,
    },
}

/// What the proposing silo learns.
#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Lease(Result<Lease, Reason>),
    Decided { disposition: Disposition, replayed: bool, policy: Policy },
    Noted,
}

/// Part of the snapshot, so a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Desk {
    pub(super) arbiter: Arbiter,
    /// The term in which the arbiter last booted.
    term: Option<u64>,
    /// The stamp of the last petition.
    time_ms: Option<i64>,
    drained: Option<Slot>,
    /// The drain that has yet to take hold, and the index that admitted it.
    withdrawal: Option<(u64, Job)>,
    flushes: VecDeque<Purge>,
    ended: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    execution: Execution,
    by: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Purge {
    job: Job,
    flush: Flush,
    position: u32,
    deleted: u64,
}

/// What the rest of the silo must know of the desk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Duties {
    pub drained: Option<Slot>,
    /// The index of the drain that has yet to take hold.
    pub withdrawal: Option<u64>,
    pub flushing: bool,
    pub safe: bool,
    /// How many executions have ended.
    pub ended: u64,
}

impl Default for Desk {
    fn default() -> Self {
        Self {
            arbiter: Arbiter::new(TICK_RATE),
            term: None,
            time_ms: None,
            drained: None,
            withdrawal: None,
            flushes: VecDeque::new(),
            ended: 0,
        }
    }
}

impl Desk {
    pub fn duties(&self) -> Duties {
        Duties {
            drained: self.drained,
            withdrawal: self.withdrawal.as_ref().map(|(index, _)| *index),
            flushing: !self.flushes.is_empty(),
            safe: self.arbiter.mode() == Mode::Safe,
            ended: self.ended,
        }
    }

    pub fn executing(&self) -> Vec<Action> {
        let drain = self.drained.filter(|_| self.withdrawal.is_some()).map(Action::Drain);
        let flushes = self.flushes.iter().map(|purge| Action::Flush(purge.flush.clone()));
        drain.into_iter().chain(flushes).collect()
    }

    /// The state is a backup's, and so has forgotten the commands that came after it.
    pub fn restored(&mut self) {
        self.arbiter.latch_safe();
    }

    pub fn apply(&mut self, petition: &Petition, term: u64, plant: &mut Actuators<'_>) -> Answer {
        let Stamp { index, time_ms } = plant.stamp;
        // Stamps can step back. Ticks then stand still once, and go on from there.
        let elapsed = self.time_ms.replace(time_ms).map_or(0, |last| time_ms.saturating_sub(last));
        self.arbiter.advance(elapsed.max(0).unsigned_abs());
        if self.term.replace(term) != Some(term) {
            self.boot(petition);
        }
        match &petition.request {
            Request::Lease { run, step, retention } => {
                return Answer::Lease(self.arbiter.lease(run, step, *retention));
            }
            Request::Submit { lease, action } => {
                let (disposition, replayed) = self.submit(lease, action, &petition.by, plant);
                return Answer::Decided { disposition, replayed, policy: plant.policy.clone() };
            }
            Request::Arm if self.arbiter.mode() == Mode::Safe => {
                self.arbiter.release_safe();
                self.boot(petition);
                plant.intake.command("arm", &petition.by, &json!(self.arbiter.clock()));
            }
            Request::Arm => {}
            Request::Purge => self.purge(plant),
            Request::Withdrawn { index: drain, reachable } => {
                if let Some((_, job)) = self.withdrawal.take_if(|(at, _)| at == drain) {
                    let seen = if *reachable { "is cold" } else { "is out of reach" };
                    let evidence = format!("the silo {seen}, and another leads at entry {index}");
                    self.finish(job, Ending::Completed, evidence, plant);
                }
            }
        }
        Answer::Noted
    }

    /// The entry being applied is synced on a quorum, and every replay of it gives this same boot.
    /// So the epoch is durable already.
    fn boot(&mut self, petition: &Petition) {
        let (id, boot) = (petition.cluster.to_string(), petition.nonce.to_string());
        let anchor = self.arbiter.boot(&id, &boot, None);
        self.arbiter.persisted(anchor);
    }

    fn submit(
        &mut self,
        lease: &Lease,
        action: &Action,
        by: &str,
        plant: &mut Actuators<'_>,
    ) -> (Disposition, bool) {
        let command = action.command(lease);
        let mut record = |word, disposition: &Disposition| {
            let detail = json!({ "command": command, "disposition": disposition });
            plant.intake.command(word, by, &detail);
        };
        match self.arbiter.submit(&command, action.function().1) {
            Verdict::Duplicate(disposition) => (disposition, true),
            Verdict::Rejected(disposition) => {
                record("reject", &disposition);
                (disposition, false)
            }
            Verdict::Admitted(execution) => {
                let admitted = execution.disposition();
                record("admit", &admitted);
                let ended = self.execute(Job { execution, by: by.into() }, action, plant);
                (ended.unwrap_or(admitted), false)
            }
        }
    }

    /// Gives the final disposition, unless later entries must finish the job.
    fn execute(
        &mut self,
        job: Job,
        action: &Action,
        plant: &mut Actuators<'_>,
    ) -> Option<Disposition> {
        let (ending, evidence) = match (action, self.drained) {
            (Action::Policy(change), _) => {
                plant.set_policy(change, &job.by);
                (Ending::Completed, format!("policy revision {}", plant.policy.revision))
            }
            (Action::Drain(silo), Some(other)) if other != *silo => {
                (Ending::Failed, format!("silo {other} is drained, and only one may be"))
            }
            (Action::Drain(silo), _) => {
                self.set_drained(Some(*silo), plant);
                self.withdrawal = Some((plant.stamp.index, job));
                return None;
            }
            (Action::Resume(silo), drained) if drained == Some(*silo) => {
                self.set_drained(None, plant);
                (Ending::Completed, format!("resumed at entry {}", plant.stamp.index))
            }
            (Action::Resume(_), _) => (Ending::Completed, "it was not drained".into()),
            (Action::Flush(_), _) if self.flushes.len() >= MAX_FLUSHES => {
                (Ending::Failed, format!("{MAX_FLUSHES} flushes are under way"))
            }
            (Action::Flush(flush), _) => {
                self.flushes.push_back(Purge {
                    job,
                    flush: flush.clone(),
                    position: 0,
                    deleted: 0,
                });
                return None;
            }
        };
        Some(self.finish(job, ending, evidence, plant))
    }

    fn set_drained(&mut self, drained: Option<Slot>, plant: &mut Actuators<'_>) {
        self.drained = drained;
        if let Some((_, job)) = self.withdrawal.take() {
            let evidence = format!("a later command took its place at entry {}", plant.stamp.index);
            self.finish(job, Ending::Superseded, evidence, plant);
        }
    }

    fn purge(&mut self, plant: &mut Actuators<'_>) {
        let Some(mut purge) = self.flushes.pop_front() else { return };
        let (db, stamp) = (Db::new(purge.flush.db).unwrap_or_default(), plant.stamp);
        let mut next = None;
        plant.change_keys(|keyspace| {
            let prefix = purge.flush.prefix.as_bytes();
            let piece = keyspace.purge(stamp, &purge.job.by, db, prefix, purge.position);
            purge.deleted += piece.keys;
            next = piece.next;
        });
        if let Some(position) = next {
            return self.flushes.push_front(Purge { position, ..purge });
        }
        // Last, so that no cache can load a key which the flush has yet to delete.
        for change in purge.flush.invalidations() {
            plant.change_caches(&change);
        }
        let keys = if purge.deleted == 1 { "key" } else { "keys" };
        let evidence = format!("{} {keys} deleted by entry {}", purge.deleted, stamp.index);
        self.finish(purge.job, Ending::Completed, evidence, plant);
    }

    fn finish(
        &mut self,
        Job { execution, by }: Job,
        ending: Ending,
        evidence: String,
        plant: &mut Actuators<'_>,
    ) -> Disposition {
        self.ended += 1;
        let disposition = self.arbiter.finish(execution, ending, vec![evidence]);
        plant.intake.command("finish", &by, &json!({ "disposition": disposition }));
        disposition
    }
}
