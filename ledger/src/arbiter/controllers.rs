//! What the arbiter remembers of its controllers, within fixed bounds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AdmissionResult, Command, Disposition, DispositionBody, ExecutionState};
use super::{Lease, Reason, SequencePolicy};
use crate::canonical::hash;
use crate::{Count, Digest};

/// The most commands of one controller. Each command is compared with all the others.
pub const MAX_COMMANDS: usize = 1024;

/// The targets whose newest controller is remembered.
const MAX_TARGETS: usize = 8192;

/// How long a controller is remembered. Each class has room of its own, so that a flood of brief
/// controllers pushes out no lasting one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    /// For a controller that nobody can name again.
    Brief,
    /// For one that may be run again days later.
    Long,
}

impl Retention {
    /// The commands that are remembered. Past that, the oldest controller is forgotten whole.
    pub const fn commands(self) -> usize {
        match self {
            Self::Brief => 1024,
            Self::Long => 8192,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Controllers {
    by_id: BTreeMap<String, Controller>,
    /// By [`Retention`].
    classes: [Class; 2],
    /// For each function and target, the rank of the newest controller that has commanded it.
    targets: BTreeMap<Digest, u64>,
    /// Stands in for the targets that were forgotten.
    lowest_rank: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Class {
    by_rank: BTreeMap<u64, String>,
    commands: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Controller {
    pub boot_id: String,
    pub fenced: bool,
    /// Higher for a controller that took its first lease later.
    rank: u64,
    retention: Retention,
    last_admitted: u64,
    /// In order of sequence, from 1.
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Step {
    pub lease: Lease,
    pub decision: Option<Decision>,
}

/// A disposition in its stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Decision {
    pub digest: Digest,
    /// The tick of its admission.
    admission: Result<u64, Reason>,
    state: ExecutionState,
    evidence: Vec<String>,
    final_at: Option<u64>,
}

fn target(command: &Command) -> Digest {
    let function = command.function_id.as_bytes();
    let length = (function.len() as u64).to_be_bytes();
    hash("COMMAND-TARGET", &[&length, function, command.target_selector.as_bytes()])
}

impl Controllers {
    pub fn get(&self, id: &str) -> Option<&Controller> {
        self.by_id.get(id)
    }

    /// Keeps a lease, in place of any earlier one for its command. A new controller gets `rank`.
    pub fn grant(&mut self, lease: Lease, rank: u64, retention: Retention) {
        let id = lease.controller_id.clone();
        let controller = self.by_id.entry(id.clone()).or_insert_with(|| Controller {
            boot_id: lease.controller_boot_id.clone(),
            fenced: false,
            rank,
            retention,
            last_admitted: 0,
            steps: Vec::new(),
        });
        if let Some(step) = controller.step_mut(&lease.command_id) {
            *step = Step { lease, decision: None };
            return;
        }
        controller.steps.push(Step { lease, decision: None });
        let (own, retention) = (controller.rank, controller.retention);
        let class = &mut self.classes[retention as usize];
        class.by_rank.insert(own, id);
        class.commands += 1;
        while class.commands > retention.commands()
            && let Some(&oldest) = class.by_rank.keys().find(|rank| **rank != own)
        {
            let forgotten = class.by_rank.remove(&oldest).and_then(|id| self.by_id.remove(&id));
            class.commands -= forgotten.map_or(0, |controller| controller.steps.len());
        }
    }

    pub fn fence(&mut self, id: &str) {
        self.by_id.get_mut(id).into_iter().for_each(|controller| controller.fenced = true);
    }

    /// Refuses a controller what a newer one has commanded.
    pub fn check_rank(&self, controller: &Controller, command: &Command) -> Result<(), Reason> {
        let newest = self.targets.get(&target(command)).unwrap_or(&self.lowest_rank);
        Reason::Superseded.unless(controller.rank >= *newest)
    }

    pub fn decide(&mut self, command: &Command, decision: Decision) {
        let Some(controller) = self.by_id.get_mut(&command.controller_id) else { return };
        if decision.admission.is_ok() {
            controller.last_admitted = command.command_sequence.0;
            self.targets.insert(target(command), controller.rank);
        }
        if let Some(step) = controller.step_mut(&command.command_id) {
            step.decision = Some(decision);
        }
        if self.targets.len() > MAX_TARGETS {
            // Half at a time, so that the cost of a command stays constant.
            let mut ranks: Vec<u64> = self.targets.values().copied().collect();
            let middle = *ranks.select_nth_unstable(MAX_TARGETS / 2).1;
            self.lowest_rank = self.lowest_rank.max(middle);
            self.targets.retain(|_, rank| *rank > middle);
        }
    }

    pub fn decision_mut(&mut self, controller: &str, command: &str) -> Option<&mut Decision> {
        self.by_id.get_mut(controller)?.step_mut(command)?.decision.as_mut()
    }
}

impl Controller {
    pub fn step(&self, command_id: &str) -> Option<&Step> {
        self.steps.iter().find(|step| step.lease.command_id == command_id)
    }

    fn step_mut(&mut self, command_id: &str) -> Option<&mut Step> {
        self.steps.iter_mut().find(|step| step.lease.command_id == command_id)
    }

    pub fn next_sequence(&self) -> Result<Count, Reason> {
        Reason::TooManyCommands.unless(self.steps.len() < MAX_COMMANDS)?;
        Ok(Count(self.steps.len() as u64 + 1))
    }

    pub fn holds(&self, lease_id: &str) -> bool {
        self.steps.iter().any(|step| step.lease.lease_id == lease_id)
    }

    /// Whether a command with this id or this sequence has a disposition.
    pub fn has_decided_on(&self, command: &Command) -> bool {
        self.steps.iter().filter(|step| step.decision.is_some()).any(|Step { lease, .. }| {
            lease.command_id == command.command_id
                || lease.command_sequence == command.command_sequence
        })
    }

    pub fn check_turn(&self, command: &Command, policy: SequencePolicy) -> Result<(), Reason> {
        let (sequence, next) = (command.command_sequence.0, self.last_admitted + 1);
        Reason::Fenced.unless(!self.fenced)?;
        Reason::WrongPolicy.unless(command.sequence_policy == policy)?;
        Reason::StaleSequence.unless(sequence >= next)?;
        Reason::Gap.unless(sequence == next || policy == SequencePolicy::MonotonicSuperseding)
    }
}

impl Step {
    pub fn is_admitted(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| decision.admission.is_ok())
    }
}

impl Decision {
    pub fn admitted(digest: Digest, tick: u64) -> Self {
        let state = ExecutionState::Executing;
        Self { digest, admission: Ok(tick), state, evidence: Vec::new(), final_at: None }
    }

    pub fn rejected(digest: Digest, reason: Reason, tick: u64) -> Self {
        let state = ExecutionState::NotExecuted;
        Self { digest, admission: Err(reason), state, evidence: Vec::new(), final_at: Some(tick) }
    }

    /// Only the first ending counts.
    pub fn finish(&mut self, state: ExecutionState, evidence: Vec<String>, tick: u64) {
        if self.final_at.is_none() {
            (self.state, self.evidence, self.final_at) = (state, evidence, Some(tick));
        }
    }

    pub fn disposition(&self, command_id: &str) -> Disposition {
        Disposition::seal(DispositionBody {
            admission_reason_codes: self.admission.err().into_iter().collect(),
            admission_result: match self.admission {
                Ok(_) => AdmissionResult::Admitted,
                Err(_) => AdmissionResult::Rejected,
            },
            admitted_at_tick: self.admission.ok().map(Count),
            command_digest: self.digest,
            command_id: command_id.into(),
            execution_evidence_refs: self.evidence.clone(),
            execution_state: self.state,
            final_at_tick: self.final_at.map(Count),
        })
    }
}
