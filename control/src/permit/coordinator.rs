use std::time::Duration;

use serde::{Deserialize, Serialize};
use trilease_wire::{
    Binding, Cohort, Digest, GrantOutcome, GrantRequest, PrepareOutcome, PrepareRequest,
    RefreshOutcome, Refusal, RevokeRequest, Round, Slot, Status, Terms,
};
use uuid::{NonNilUuid, Uuid};

use super::fanout::{Fanout, Step};
use super::{Call, Context, Situation, Task, TaskRegistry};
use crate::clock::Moment;

/// No grant is sent or counted later than this after its round began.
const ROUND: Duration = Duration::from_secs(8);

/// How long a prepare or a grant is waited for.
const RPC: Duration = Duration::from_secs(2);

/// How long a revoke is waited for. One that is lost leaves a lease that still ends by itself.
pub const REVOKE: Duration = Duration::from_secs(1);

/// The rest after a round, whether or not it succeeded.
const RENEWAL: Duration = Duration::from_secs(5);

/// The most that is added at random to [`RENEWAL`], in milliseconds.
const MAX_JITTER_MS: u128 = 500;

/// How long a stop waits for the round under way and the last revokes.
pub const DRAIN: Duration = Duration::from_secs(5);

/// A new activation need not sit out a renewal, but it starts no sooner than this after the last
/// round did. At three nonces a round, even constant churn then fits the replay window.
pub const ACTIVATION_SPACING: Duration = Duration::from_secs(2);

/// Runs rounds while its silo leads: three proofs, then three grants, or else revokes.
pub struct Coordinator {
    own: Binding,
    scope: Digest,
    situation: Situation,
    stopping_since: Option<Moment>,
    /// The round under way, or else the last one.
    attempt: Option<Attempt>,
    phase: Phase,
    /// The last round that all three silos accepted, until it is revoked.
    standing: Option<Attempt>,
    refresh_pending: bool,
}

/// What an activation is for. When any of it changes, a new session begins.
#[derive(Clone, Copy, PartialEq)]
struct Basis {
    leadership: u64,
    terms: Terms,
    cohort: [Binding; 3],
}

#[derive(Clone, Copy)]
struct Attempt {
    basis: Basis,
    round: Round,
    grant: Uuid,
    began: Moment,
}

impl Attempt {
    fn step_deadline(&self, now: Moment) -> Moment {
        (now + RPC).min(self.began + ROUND)
    }
}

enum Phase {
    Resting { since: Moment, jitter: Duration },
    Preparing(Box<Fanout<PrepareRequest>>),
    Granting(Box<Fanout<GrantRequest>>),
    Revoking(Box<Fanout<RevokeRequest>>),
}

impl Phase {
    fn step(&mut self) -> Option<&mut dyn Step> {
        match self {
            Self::Resting { .. } => None,
            Self::Preparing(step) => Some(&mut **step),
            Self::Granting(step) => Some(&mut **step),
            Self::Revoking(step) => Some(&mut **step),
        }
    }
}

/// What a [`Coordinator`] asks of its driver, or tells it.
#[derive(Debug)]
pub enum Action {
    /// Make this call, and pass its end to [`Coordinator::handle_reply`].
    Call(Call),
    /// A round began.
    Began {
        /// The round.
        round: Round,
        /// The id that its grants will carry.
        grant: Uuid,
    },
    /// A round's fate is known. Revokes may follow.
    Ended {
        /// The round.
        round: Round,
        /// Its fate.
        end: RoundEnd,
        /// What each silo answered in time to its last step.
        statuses: [Option<Status>; 3],
    },
}

/// How a round ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RoundEnd {
    /// All three silos accepted.
    Granted,
    /// A proof was missing or wrong, so no grant was sent.
    PrepareFailed,
    /// The proofs came, but the round had run out of time or its grounds had changed.
    Abandoned,
    /// Not every silo is known to have accepted.
    GrantFailed,
}

impl Coordinator {
    /// A coordinator that has run no round.
    pub fn new(own: Binding, scope: Digest, situation: Situation) -> Self {
        Self {
            own,
            scope,
            situation,
            stopping_since: None,
            attempt: None,
            phase: Phase::Resting { since: Moment::ZERO, jitter: Duration::ZERO },
            standing: None,
            refresh_pending: false,
        }
    }

    /// Takes in news.
    pub fn handle_situation(&mut self, situation: Situation) {
        self.situation = situation;
    }

    /// Begins no more rounds, and revokes the standing grant.
    pub fn handle_stop(&mut self, now: Moment) {
        self.stopping_since.get_or_insert(now);
    }

    /// Whether a stop has nothing more to wait for.
    pub fn is_drained(&self, now: Moment) -> bool {
        let finished = matches!(self.phase, Phase::Resting { .. }) && self.standing.is_none();
        self.stopping_since.is_some_and(|since| finished || now - since >= DRAIN)
    }

    /// Notes a hint that the receiver has screened. Any number of them set one bit, which takes
    /// the jitter off the next renewal.
    pub fn handle_hint(&mut self) -> RefreshOutcome {
        let current = |it: &Attempt| self.situation.leadership == Some(it.basis.leadership);
        match self.attempt.filter(current) {
            _ if self.is_draining() => RefreshOutcome::Refused(Refusal::Closed),
            None => RefreshOutcome::Refused(Refusal::NotReady),
            Some(Attempt { round, .. }) => {
                self.refresh_pending = true;
                RefreshOutcome::Acknowledged {
                    session: round.session,
                    round: self.phase.step().and(NonNilUuid::new(round.nonce)),
                    address: self.own.address,
                }
            }
        }
    }

    /// Ends a call's task, with its reply if there was one.
    pub fn handle_reply(&mut self, settled: Task, reply: Option<&[u8]>, cx: &Context<'_>) {
        if let Some(step) = self.phase.step() {
            step.handle_reply(settled.to(), reply, cx);
        }
    }

    /// The next action. Call it until it has none, after every input and at each timeout.
    pub fn poll(&mut self, cx: &Context<'_>) -> Option<Action> {
        while !self.is_drained(cx.now) {
            if let Some(step) = self.phase.step() {
                if !step.is_over(cx.now) {
                    return step.poll_call(cx).map(Action::Call);
                }
                if let Some(ended) = self.finish_step(self.attempt?, cx) {
                    return Some(ended);
                }
            } else if !self.revoke_if_outdated(cx) {
                return self.begin_if_due(cx);
            }
        }
        None
    }

    /// When to poll again if no input comes first.
    pub fn poll_timeout(&mut self, registry: &TaskRegistry) -> Option<Moment> {
        match self.phase.step() {
            Some(step) => Some(step.deadline()),
            None => self.next_round(registry).map(|(due, _)| due),
        }
    }

    fn is_draining(&self) -> bool {
        self.situation.draining || self.stopping_since.is_some()
    }

    fn anyone_drains(&self) -> bool {
        self.is_draining() || self.situation.peers.iter().flatten().any(|peer| peer.draining)
    }

    fn basis(&self) -> Option<Basis> {
        let situation = &self.situation;
        let all_started = situation.peers.iter().flatten().all(|peer| peer.started);
        (all_started && !self.anyone_drains()).then_some(Basis {
            leadership: situation.leadership?,
            terms: situation.terms(self.scope)?,
            cohort: situation.cohort(&self.own)?,
        })
    }

    fn next_round(&self, registry: &TaskRegistry) -> Option<(Moment, Basis)> {
        let Phase::Resting { since, jitter } = self.phase else { return None };
        // A round that could not call all three would fail, and cost a whole renewal.
        let basis = self.basis().filter(|_| registry.rpcs() == 0)?;
        let due = match self.attempt {
            None => Moment::ZERO,
            Some(last) if last.basis != basis => last.began + ACTIVATION_SPACING,
            Some(_) if self.refresh_pending => since + RENEWAL,
            Some(_) => since + RENEWAL + jitter,
        };
        Some((due, basis))
    }

    fn begin_if_due(&mut self, cx: &Context<'_>) -> Option<Action> {
        let (_, basis) = self.next_round(cx.registry).filter(|&(due, _)| cx.now >= due)?;
        let same_activation = self.attempt.filter(|last| last.basis == basis);
        let session = same_activation.map_or_else(cx.new_id, |last| last.round.session);
        let (nonce, grant) = ((cx.new_id)(), (cx.new_id)());
        let round = Round { terms: basis.terms, origin: self.own.slot, session, nonce };
        let attempt = Attempt { basis, round, grant, began: cx.now };
        let prepare = |target: Slot, stamp| {
            let address = basis.cohort[target.index()].address;
            Some(PrepareRequest { round, target, address, stamp })
        };
        self.phase =
            Phase::Preparing(Fanout::new(cx, attempt.step_deadline(cx.now), prepare).into());
        self.attempt = Some(attempt);
        self.refresh_pending = false;
        Some(Action::Began { round, grant })
    }

    fn finish_step(&mut self, attempt: Attempt, cx: &Context<'_>) -> Option<Action> {
        let (end, statuses) = match &self.phase {
            Phase::Preparing(step) => {
                let outcomes = step.outcomes();
                let end = self.finish_prepare(attempt, &outcomes, cx)?;
                (end, outcomes.map(|outcome| Some(outcome?.status())))
            }
            Phase::Granting(step) => {
                let outcomes = step.outcomes();
                let end = self.finish_grant(attempt, &outcomes, cx);
                (end, outcomes.map(|outcome| Some(outcome?.status())))
            }
            Phase::Revoking(_) | Phase::Resting { .. } => {
                self.rest(cx);
                return None;
            }
        };
        Some(Action::Ended { round: attempt.round, end, statuses })
    }

    /// Goes on to grant, or says how the round ended.
    fn finish_prepare(
        &mut self,
        attempt: Attempt,
        outcomes: &[Option<PrepareOutcome>; 3],
        cx: &Context<'_>,
    ) -> Option<RoundEnd> {
        let proof = |slot: Slot| match outcomes[slot.index()]? {
            PrepareOutcome::Ready(proof) => {
                (proof.binding == attempt.basis.cohort[slot.index()]).then_some(proof)
            }
            PrepareOutcome::Refused(_) => None,
        };
        let cohort = match Slot::ALL.map(proof) {
            [Some(a), Some(b), Some(c)] => Cohort::new([a, b, c]).ok(),
            _ => None,
        };
        let in_force = self.basis() == Some(attempt.basis) && cx.now - attempt.began < ROUND;
        if let Some(cohort) = cohort.filter(|_| in_force) {
            let grant =
                |target, stamp| Some(GrantRequest { cohort, target, grant: attempt.grant, stamp });
            let deadline = attempt.step_deadline(cx.now);
            self.phase = Phase::Granting(Fanout::new(cx, deadline, grant).into());
            return None;
        }

        // Silence leaves the standing grant alone, but a silo's word that it is out ends it.
        let broken = outcomes.iter().flatten().any(|outcome| {
            matches!(outcome, PrepareOutcome::Refused(Refusal::Closed | Refusal::PolicyMismatch))
        });
        let broken = broken || self.standing_is_outdated();
        let grant = self.standing.take_if(|_| broken).unwrap_or(attempt).grant;
        self.revoke(Attempt { grant, ..attempt }, |slot| proof(slot).is_some(), cx);
        Some(if cohort.is_some() { RoundEnd::Abandoned } else { RoundEnd::PrepareFailed })
    }

    fn finish_grant(
        &mut self,
        attempt: Attempt,
        outcomes: &[Option<GrantOutcome>; 3],
        cx: &Context<'_>,
    ) -> RoundEnd {
        if outcomes.iter().all(|outcome| matches!(outcome, Some(GrantOutcome::Accepted { .. }))) {
            self.standing = Some(attempt);
            self.rest(cx);
            RoundEnd::Granted
        } else {
            // A silo that did not answer may have accepted, or may yet.
            self.revoke(attempt, |_| true, cx);
            RoundEnd::GrantFailed
        }
    }

    fn standing_is_outdated(&self) -> bool {
        self.standing.is_some_and(|standing| {
            self.anyone_drains() || self.situation.terms(self.scope) != Some(standing.round.terms)
        })
    }

    fn revoke_if_outdated(&mut self, cx: &Context<'_>) -> bool {
        let outdated = self.standing_is_outdated();
        if let Some(standing) = self.standing.take_if(|_| outdated) {
            self.revoke(standing, |_| true, cx);
        }
        // A successor renews the grant, so that a change of leader need not turn anyone cold.
        self.standing.take_if(|_| self.situation.leadership.is_none());
        outdated
    }

    fn revoke(&mut self, attempt: Attempt, wanted: impl Fn(Slot) -> bool, cx: &Context<'_>) {
        let Attempt { basis, round, grant, .. } = attempt;
        let revoke = |slot: Slot, stamp| {
            let target = basis.cohort[slot.index()];
            let reachable = self.situation.binding(&self.own, slot) == Some(target);
            (reachable && wanted(slot)).then_some(RevokeRequest { round, target, grant, stamp })
        };
        self.phase = Phase::Revoking(Fanout::new(cx, cx.now + REVOKE, revoke).into());
    }

    fn rest(&mut self, cx: &Context<'_>) {
        let jitter_ms = (cx.new_id)().as_u128() % (MAX_JITTER_MS + 1);
        self.phase =
            Phase::Resting { since: cx.now, jitter: Duration::from_millis(jitter_ms as u64) };
    }
}
