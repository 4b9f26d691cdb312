//! The replicated state: equal on all three silos at an equal index.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use trilease_cache::link::{Change, Journal};
use trilease_keyspace::{Frozen, Keyspace, Stamp};

use crate::command::{Command, Operation, Origin, Proposal};
use crate::disk::{read_value, write_value};
use crate::key_feed::KeyListeners;
use crate::ledger::Intake;
use crate::operator::Desk;
use crate::raft::RaftId;
use crate::{Policy, PolicyChange};

pub(crate) struct State {
    /// The last entry that readers can see.
    pub applied: u64,
    /// The term of the entry being applied.
    pub term: u64,
    pub keyspace: Keyspace,
    pub desk: Desk,
    /// What the entry being applied has for the ledger.
    intake: Intake,
    /// This silo's own, and no part of a snapshot.
    pub listeners: KeyListeners,
    /// What the entry being applied has for the caches.
    pub changes: Vec<Change>,
    registers: Registers,
}

/// The small parts of the state.
#[derive(Clone, Serialize, Deserialize)]
struct Registers {
    policy: Policy,
    sessions: BTreeMap<RaftId, Session>,
    /// The last entry that had anything for the ledger.
    ledger_index: u64,
    caches: Journal,
}

/// A member's latest runtime, and how far its proposals have been applied.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Session {
    origin: Origin,
    next_sequence: u64,
}

/// The state at one index, for a background thread to write out.
pub(crate) struct FrozenState {
    keyspace: Frozen,
    registers: Registers,
    desk: Desk,
}

/// What an operation may change. Each change keeps listeners and the audit in step.
pub(crate) struct Actuators<'a> {
    pub stamp: Stamp,
    pub policy: &'a mut Policy,
    pub intake: &'a mut Intake,
    keyspace: &'a mut Keyspace,
    listeners: &'a KeyListeners,
    caches: &'a mut Journal,
    changes: &'a mut Vec<Change>,
}

impl Actuators<'_> {
    pub fn change_keys(&mut self, change: impl FnOnce(&mut Keyspace)) {
        self.listeners.around(self.keyspace, change);
        self.intake.keys(self.keyspace);
    }

    /// Gives the change's serial, unless it was refused.
    pub fn change_caches(&mut self, change: &Change) -> Option<u64> {
        self.caches.apply(change).inspect(|_| self.changes.push(change.clone()))
    }

    pub fn set_policy(&mut self, change: &PolicyChange, by: &str) {
        self.policy.apply(change);
        self.keyspace.set_limits(self.policy.limits());
        self.keyspace.set_audited(&self.policy.audited);
        self.intake.policy(self.policy, by);
    }
}

impl State {
    pub fn new(hash_seed: u64) -> Self {
        let registers = Registers {
            policy: Policy::first(),
            sessions: BTreeMap::new(),
            ledger_index: 0,
            caches: Journal::default(),
        };
        Self::assemble(0, Keyspace::new(hash_seed), registers, Desk::default())
    }

    fn assemble(applied: u64, mut keyspace: Keyspace, registers: Registers, desk: Desk) -> Self {
        keyspace.set_limits(registers.policy.limits());
        keyspace.set_audited(&registers.policy.audited);
        Self {
            applied,
            term: 0,
            keyspace,
            desk,
            intake: Intake::default(),
            listeners: KeyListeners::default(),
            changes: Vec::new(),
            registers,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.registers.policy
    }

    pub fn caches(&self) -> &Journal {
        &self.registers.caches
    }

    /// Applies one entry. If it is a proposal of `own` and takes effect, gives a reply to each operation.
    pub fn apply(&mut self, index: u64, command: &Command, own: &Origin) -> Option<Vec<Vec<u8>>> {
        let stamp = Stamp { index, time_ms: command.time_ms };
        let Some(proposal) = &command.proposal else {
            self.listeners.around(&mut self.keyspace, |keyspace| keyspace.tick(stamp));
            self.intake.keys(&self.keyspace);
            return None;
        };
        if !self.take_turn(proposal) {
            return None;
        }
        let answering = proposal.origin == *own;
        let mut replies = answering.then(|| Vec::with_capacity(proposal.operations.len()));
        for operation in &proposal.operations {
            let mut reply = answering.then(Vec::new);
            self.operate(stamp, operation, reply.as_mut());
            replies.iter_mut().zip(reply).for_each(|(replies, reply)| replies.push(reply));
        }
        replies
    }

    fn operate(&mut self, stamp: Stamp, operation: &Operation, reply: Option<&mut Vec<u8>>) {
        let Self { keyspace, intake, listeners, changes, registers, desk, term, .. } = self;
        let Registers { policy, caches, .. } = registers;
        let mut plant = Actuators { stamp, policy, intake, keyspace, listeners, caches, changes };
        match operation {
            Operation::Keys(batch) => {
                plant.change_keys(|keyspace| keyspace.apply(stamp, batch, reply));
            }
            Operation::Ledger(command) => plant.intake.operation(command),
            Operation::Cache(change) => {
                if let Some((serial, reply)) = plant.change_caches(change).zip(reply) {
                    reply.extend(serial.to_le_bytes());
                }
            }
            Operation::Policy { change, by } => plant.set_policy(change, by),
            Operation::Operator(petition) => {
                let answer = desk.apply(petition, *term, &mut plant);
                if let Some(reply) = reply {
                    *reply = serde_json::to_vec(&answer).unwrap_or_default();
                }
            }
        }
    }

    /// What the entry just applied has for the ledger, if anything.
    pub fn take_intake(&mut self) -> Option<Intake> {
        (!self.intake.is_empty()).then(|| {
            self.registers.ledger_index = self.applied;
            std::mem::take(&mut self.intake)
        })
    }

    /// How far a ledger must have come to go with this state.
    pub fn ledger_index(&self) -> u64 {
        self.registers.ledger_index
    }

    /// Makes a backup's state the first of a new incarnation, whose members have proposed nothing
    /// and whose ledger has recorded the restore.
    pub fn begin_incarnation(&mut self) {
        self.registers.sessions.clear();
        self.desk.restored();
        self.registers.ledger_index = self.applied;
    }

    /// Whether this is the next proposal of its member's latest runtime. A repeat, a proposal that
    /// overtook a lost one and a proposal of an earlier runtime all have no effect.
    fn take_turn(&mut self, proposal: &Proposal) -> bool {
        let fresh = Session { origin: proposal.origin, next_sequence: 0 };
        let session = self.registers.sessions.entry(proposal.origin.member).or_insert(fresh);
        if proposal.origin.generation > session.origin.generation {
            *session = fresh;
        }
        let next = session.origin == proposal.origin && session.next_sequence == proposal.sequence;
        session.next_sequence += u64::from(next);
        next
    }

    /// How many of a runtime's proposals have been applied.
    pub fn proposals_applied(&self, origin: &Origin) -> u64 {
        let session = self.registers.sessions.get(&origin.member);
        session
            .filter(|session| session.origin == *origin)
            .map_or(0, |session| session.next_sequence)
    }

    pub fn digest(&self) -> [u8; 32] {
        let registers = postcard::to_stdvec(&(&self.registers, &self.desk)).unwrap_or_default();
        Sha256::new().chain_update(registers).chain_update(self.keyspace.digest()).finalize().into()
    }

    pub fn freeze(&self) -> FrozenState {
        let (registers, desk) = (self.registers.clone(), self.desk.clone());
        FrozenState { keyspace: self.keyspace.freeze(), registers, desk }
    }

    /// `version` is that of the snapshot or the backup, which count alike.
    pub fn load(input: &mut impl io::Read, index: u64, version: u32) -> io::Result<Self> {
        let registers = read_value(input)?;
        let desk = if version >= 2 { read_value(input)? } else { Desk::default() };
        let keyspace = Keyspace::load(input, index).map_err(io::Error::other)?;
        Ok(Self::assemble(index, keyspace, registers, desk))
    }
}

impl FrozenState {
    pub fn write(self, out: &mut impl io::Write) -> io::Result<()> {
        write_value(out, &self.registers)?;
        write_value(out, &self.desk)?;
        self.keyspace.write(out)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use uuid::Uuid;

    use super::*;

    fn origin(generation: u32) -> Origin {
        let runtime = Uuid::from_u128(generation.into());
        Origin { member: 1, node: Uuid::max(), generation, runtime }
    }

    /// Applies a change of policy, and says whether it took effect.
    fn takes_effect(state: &mut State, origin: Origin, sequence: u64) -> bool {
        let change = PolicyChange { local_reads: Some(true), ..PolicyChange::default() };
        let operations = vec![Operation::Policy { change, by: String::new() }];
        let proposal = Some(Arc::new(Proposal { origin, sequence, operations }));
        let before = state.policy().revision;
        let replies = state.apply(1, &Command { time_ms: 0, proposal }, &origin);
        assert_eq!(replies.is_some(), state.policy().revision > before);
        replies.is_some()
    }

    #[test]
    fn a_proposal_applies_once_and_in_sequence() {
        let mut state = State::new(7);
        let effects =
            [0, 0, 2, 1, 2, 1].map(|sequence| takes_effect(&mut state, origin(1), sequence));
        assert_eq!(effects, [true, false, false, true, true, false]);
    }

    #[test]
    fn a_later_runtime_supersedes_an_earlier_one() {
        let mut state = State::new(7);
        assert!(takes_effect(&mut state, origin(1), 0));
        assert!(takes_effect(&mut state, origin(2), 0));
        assert!(!takes_effect(&mut state, origin(1), 1));
        assert!(!takes_effect(&mut state, Origin { runtime: Uuid::nil(), ..origin(2) }, 1));
    }

    #[test]
    fn a_snapshot_remembers_what_was_applied() {
        let mut state = State::new(7);
        assert!(takes_effect(&mut state, origin(1), 0));
        let mut bytes = Vec::new();
        state.freeze().write(&mut bytes).unwrap();
        let mut loaded = State::load(&mut bytes.as_slice(), 1, 2).unwrap();
        assert_eq!(loaded.digest(), state.digest());
        assert!(!takes_effect(&mut loaded, origin(1), 0));
        assert!(takes_effect(&mut loaded, origin(1), 1));
    }
}
