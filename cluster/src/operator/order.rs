//! What an operator asks for, and what comes of it.

use serde::{Deserialize, Serialize};
use trilease_cache::link::{self, Change};
use trilease_keyspace::Db;
use trilease_ledger::arbiter::{ClockRef, Command, ExecutionState, Lease, Mode, Reason};
use trilease_ledger::arbiter::{SequencePolicy, SignedCommand, SignedDisposition};
use trilease_ledger::{Digest, PublicKey};
use trilease_wire::Slot;

use crate::{Policy, PolicyChange, Unavailable};

/// The longest name of a run or a step. Thousands of them stay in memory.
const MAX_NAME_BYTES: usize = 128;

/// The longest prefix of a flush, which its records repeat.
const MAX_PREFIX_BYTES: usize = 1024;

/// The caches that one flush may name.
const MAX_CACHES: usize = 16;

/// An operator's command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    /// What to do.
    pub action: Action,
    /// One run of a script. However often it is repeated, each of its steps acts once. With no name,
    /// the command is a run of its own.
    #[serde(default)]
    pub run: Option<String>,
    /// The step of that run. With no name, the action names it.
    #[serde(default)]
    pub step: Option<String>,
}

/// What a command does. This is stored, and its JSON is under a digest, so variants only get added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Action {
    /// Changes the policy.
    Policy(PolicyChange),
    /// Withdraws a silo from local reads and leadership.
    Drain(Slot),
    /// Undoes a drain.
    Resume(Slot),
    /// Deletes the keys with a prefix.
    Flush(Flush),
}

/// Which keys to delete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flush {
    /// What they start with. It is no pattern.
    pub prefix: String,
    /// Their database.
    #[serde(default)]
    pub db: u8,
    /// The in-process caches to empty once the keys are gone.
    #[serde(default)]
    pub caches: Vec<String>,
}

/// The arbiter's answer to a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The command, which the silo signs for the user whom it authenticated.
    pub command: SignedCommand,
    /// Whether it was admitted, and how far it has been carried out.
    pub disposition: SignedDisposition,
    /// Whether an earlier request had the command decided, so that this one did nothing.
    pub replayed: bool,
    /// For a change of policy, the policy after this request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
}

/// How the arbiter is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArbiterStatus {
    /// It is unarmed until the cluster's first command.
    pub mode: Mode,
    /// Its latest boot.
    pub clock: ClockRef,
    /// The key that verifies commands and dispositions.
    pub public_key: PublicKey,
    /// The silo that is drained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained: Option<Slot>,
    /// The admitted commands that have not ended.
    pub executing: Vec<Action>,
}

/// Why a command got no disposition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OperatorError {
    /// It is not valid.
    #[error("{0}")]
    Invalid(String),
    /// The arbiter gave it no lease.
    #[error("{}", advice(*.0))]
    Refused(Reason),
    /// The cluster did not answer.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl From<Action> for Order {
    fn from(action: Action) -> Self {
        Self { action, run: None, step: None }
    }
}

impl Order {
    /// Whether a rejection came only of bad timing, so that a caller who still waits should take a
    /// new lease.
    pub fn deserves_retry(&self, outcome: &Outcome) -> bool {
        match outcome.rejection() {
            Some(Reason::StaleEpoch | Reason::Expired) => true,
            // A second copy of the run took a new lease, and asking again gives that one.
            Some(Reason::NoLease) => self.run.is_some(),
            // Two commands met, and neither is older in any sense that a caller could know.
            Some(Reason::Superseded) => self.run.is_none(),
            _ => false,
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.step.is_some() && self.run.is_none() {
            return Err("a step needs the name of its run".into());
        }
        let unfit = |name: &String| {
            name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control)
        };
        if self.run.iter().chain(&self.step).any(unfit) {
            return Err(format!(
                "the name of a run or a step has 1 to {MAX_NAME_BYTES} bytes, and no control character"
            ));
        }
        self.action.check()
    }

    pub(super) fn step_name(&self) -> String {
        self.step.clone().unwrap_or_else(|| {
            let digest = Digest::of(self.action.json().as_bytes());
            format!("{}-{}", self.action.function().0, hex::encode(&digest.0[..16]))
        })
    }
}

impl Action {
    pub(super) fn check(&self) -> Result<(), String> {
        match self {
            Self::Policy(change) => change.check(),
            Self::Drain(_) | Self::Resume(_) => Ok(()),
            Self::Flush(flush) => flush.check(),
        }
    }

    /// A drain or a resume says all that there is to say of its silo, so it may skip a lost step.
    /// That lets a script's clean-up resume a silo whatever failed before.
    pub(super) fn function(&self) -> (&'static str, SequencePolicy) {
        match self {
            Self::Policy(_) => ("policy", SequencePolicy::StrictContiguous),
            Self::Drain(_) | Self::Resume(_) => ("service", SequencePolicy::MonotonicSuperseding),
            Self::Flush(_) => ("flush", SequencePolicy::StrictContiguous),
        }
    }

    pub(super) fn command(&self, lease: &Lease) -> Command {
        let target = match self {
            Self::Policy(_) => "cluster".into(),
            Self::Drain(silo) | Self::Resume(silo) => format!("silo{silo}"),
            Self::Flush(Flush { prefix, db, .. }) => format!("db{db}:{prefix}"),
        };
        let (function, policy) = self.function();
        Command::seal(lease.command(function, policy, &target, &self.json()))
    }

    fn json(&self) -> String {
        serde_json::to_string(self).expect("actions always serialize")
    }
}

impl Flush {
    fn check(&self) -> Result<(), String> {
        if self.prefix.is_empty() || self.prefix.len() > MAX_PREFIX_BYTES {
            Err(format!("a prefix has 1 to {MAX_PREFIX_BYTES} bytes; FLUSHDB deletes every key"))
        } else if Db::new(self.db).is_none() {
            Err(format!("the databases are 0 to {}", Db::COUNT - 1))
        } else if self.caches.len() > MAX_CACHES {
            Err(format!("a flush names at most {MAX_CACHES} caches"))
        } else {
            self.invalidations().try_for_each(|it| it.check().map_err(|error| error.to_string()))
        }
    }

    pub(super) fn invalidations(&self) -> impl Iterator<Item = Change> {
        self.caches.iter().map(|cache| Change { cache: cache.clone(), action: link::Action::All })
    }
}

impl Outcome {
    /// Why the command was rejected, if it was.
    pub fn rejection(&self) -> Option<Reason> {
        self.disposition.disposition.admission_reason_codes.first().copied()
    }

    /// How far it has been carried out.
    pub fn state(&self) -> ExecutionState {
        self.disposition.disposition.execution_state
    }

    /// What the execution left as evidence, on one line.
    pub fn evidence(&self) -> String {
        self.disposition.disposition.execution_evidence_refs.join("; ")
    }

    /// Why the command has not had its effect and never will, with what to do about it.
    pub fn fault(&self) -> Option<String> {
        match self.state() {
            ExecutionState::Executing | ExecutionState::Completed => None,
            ExecutionState::NotExecuted => self.rejection().map(advice),
            ExecutionState::Failed | ExecutionState::Superseded => {
                Some(format!("the command was admitted, but not carried out: {}", self.evidence()))
            }
        }
    }
}

fn advice(reason: Reason) -> String {
    const NEW_RUN: &str = "If it is still wanted, give the run a new name";
    let (cause, remedy) = match reason {
        Reason::Safe => (
            "the arbiter is SAFE, since the cluster went back to an earlier state",
            "Stop every script from before, then run `trilease arbiter arm`",
        ),
        Reason::Equivocation => {
            ("this step was a different command before, so its run is now fenced", NEW_RUN)
        }
        Reason::Fenced => ("this run is fenced, since one of its steps changed", NEW_RUN),
        Reason::Superseded => ("this run is stale: a newer one has commanded the same", NEW_RUN),
        Reason::StaleSequence => ("a later step of this run has acted already", NEW_RUN),
        Reason::Gap => (
            "an earlier step of this run has not been admitted",
            "Repeat the run from its start, or give it a new name",
        ),
        Reason::TooManyCommands => ("this run has as many steps as it may", NEW_RUN),
        other => return format!("{other}, so nothing was done. Send the command again"),
    };
    format!("{cause}, so nothing was done. {remedy}")
}
