use std::time::Duration;

use trilease_wire::{
    Authenticated, Authenticator, Binding, Digest, GrantOutcome, GrantRequest, PrepareOutcome,
    PrepareRequest, ReadyProof, RefreshHint, Refusal, Request, RevokeEffect, RevokeOutcome,
    RevokeRefusal, RevokeRequest, Seen, Serial, Slot, Stamp, Terms,
};
use uuid::Uuid;

use super::guard::{ClockFault, ClockGuard};
use super::replay::ReplayWindow;
use super::{Absence, PermitState, Sample, Situation, Tenure};
use crate::clock::Moment;

/// A challenge this old can no longer be granted. It outlasts a round, clock error included.
const PREPARE_AGE: Duration = Duration::from_secs(10);

/// How long a lease lasts from its prepare: enough to outlive one failed renewal.
const LEASE: Duration = Duration::from_secs(15);

/// One run of a silo's side of every round: its latest challenge and its one accepted grant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Receiver {
    own: Binding,
    scope: Digest,
    situation: Situation,
    stopped: bool,
    guard: ClockGuard,
    replay: ReplayWindow,
    next_sequence: Option<Serial>,
    seen: Seen,
    challenge: Option<Challenge>,
    lease: Result<Lease, Absence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Challenge {
    proof: ReadyProof,
    prepared_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Lease {
    grant: Uuid,
    sequence: Serial,
    cohort: [Binding; 3],
    tenure: Tenure,
}

impl Receiver {
    /// A receiver with no permit. A run of a silo has exactly one, since a second would reuse
    /// sequences and forget the nonces and the clock baseline.
    pub fn new(own: Binding, scope: Digest, situation: Situation) -> Self {
        Self {
            own,
            scope,
            situation,
            stopped: false,
            guard: ClockGuard::Unset,
            replay: ReplayWindow::default(),
            next_sequence: Some(Serial::FIRST),
            seen: Seen::Nothing,
            challenge: None,
            lease: Err(Absence::NoGrantYet),
        }
    }

    /// The permit. Publish it after every other call, before that call's reply leaves.
    pub fn permit(&self) -> PermitState {
        match self.lease_in_force() {
            Ok(Lease { sequence, tenure, .. }) => PermitState::Held {
                until: tenure.until,
                revision: sequence.get(),
                continuous: tenure.since != sequence.get(),
            },
            Err(absence) => PermitState::Absent(absence),
        }
    }

    /// The unbroken run of permits that the current one belongs to.
    pub fn tenure(&self) -> Option<Tenure> {
        Some(self.lease_in_force().ok()?.tenure)
    }

    /// How many nonces the replay window holds for each origin.
    pub fn nonces(&self) -> [usize; 3] {
        self.replay.fill()
    }

    /// Whether this receiver refuses everything with Closed.
    pub fn is_closed(&self) -> bool {
        self.closure().is_some()
    }

    /// Takes in news, and gives up a permit whose grounds are gone.
    pub fn handle_situation(&mut self, situation: Situation) {
        let (terms_before, read_locally) = (self.terms(), self.situation.local_reads);
        self.situation = situation;
        let replaced = |lease: Lease| {
            let mut peers = situation.peers.iter().flatten();
            peers.any(|peer| !lease.cohort.contains(&peer.binding))
        };
        if situation.draining {
            self.withdraw(Absence::Stopped);
        } else if self.terms() != terms_before {
            self.withdraw(Absence::PolicyChanged);
        } else if self.lease.is_ok_and(replaced) {
            self.lease = Err(Absence::CohortChanged);
        } else if situation.local_reads && !read_locally {
            // A run of permits that had a gap must not come back.
            self.lease = Err(Absence::Expired);
        }
    }

    /// Checks the clocks and drops what has aged out. Call it often, so that a step of the wall
    /// clock is noticed between rounds.
    pub fn handle_tick(&mut self, sample: Sample) {
        // A fault has withdrawn the permit already, and there is no request to refuse.
        let _ = self.observe(&sample);
    }

    /// Gives up the challenge and the permit after the driver failed, and keeps all else.
    pub fn handle_failure(&mut self) {
        self.withdraw(Absence::Restarting);
    }

    /// Gives up the challenge and the permit, and closes for good.
    pub fn handle_stop(&mut self) {
        self.stopped = true;
        self.withdraw(Absence::Stopped);
    }

    /// Replaces the challenge with one named `challenge`, and proves it.
    pub fn handle_prepare(
        &mut self,
        request: &Authenticated<PrepareRequest>,
        sample: Sample,
        challenge: Uuid,
        authenticator: &Authenticator,
    ) -> PrepareOutcome {
        let mut prepare = || {
            let now = self.screen(request, &sample)?;
            let for_us = (request.target, request.address) == (self.own.slot, self.own.address);
            refuse_unless(for_us, Refusal::Rejected)?;
            self.ready_under(request.terms())?;

            // Otherwise a deposed leader's last round could spoil its successor's first.
            let leads = |origin| self.situation.leader == Some(origin);
            let leader_waits = self.challenge.is_some_and(|held| leads(held.proof.round.origin));
            refuse_unless(leads(request.origin()) || !leader_waits, Refusal::Busy)?;

            let sequence = self.next_sequence.ok_or(Refusal::Closed)?;
            let proof = ReadyProof { round: request.round, challenge, sequence, binding: self.own };
            let signed = authenticator.sign(proof).map_err(|_| Refusal::Rejected)?;
            self.next_sequence = sequence.next();
            self.challenge = Some(Challenge { proof, prepared_at: now });
            self.seen = Seen::Round { session: request.round.session, round: request.round.nonce };
            Ok(*signed)
        };
        prepare().map_or_else(PrepareOutcome::Refused, PrepareOutcome::Ready)
    }

    /// Trades the challenge for a lease, if the grant carries this silo's latest proof and those
    /// of the peers that it is linked to.
    pub fn handle_grant(
        &mut self,
        request: &Authenticated<GrantRequest>,
        sample: Sample,
    ) -> GrantOutcome {
        let cohort = match self.screen_grant(request, &sample) {
            Ok(cohort) => cohort,
            Err(refusal) => return GrantOutcome::Refused(refusal),
        };
        let Some(challenge) = self.challenge.take_if(|held| held.proof == *request.target_proof())
        else {
            return GrantOutcome::StaleChallenge;
        };
        let sequence = challenge.proof.sequence;
        let tenure = Tenure {
            since: self.lease.map_or(sequence.get(), |previous| previous.tenure.since),
            // Counted from our own prepare, so a delayed grant cannot lengthen the lease.
            until: challenge.prepared_at + LEASE,
            policy_revision: self.situation.policy_revision,
        };
        self.lease = Ok(Lease { grant: request.grant, sequence, cohort, tenure });
        GrantOutcome::Accepted { active: self.situation.local_reads, binding: self.own, sequence }
    }

    /// Removes the challenge of exactly the named round, and the lease of exactly the named grant.
    pub fn handle_revoke(
        &mut self,
        request: &Authenticated<RevokeRequest>,
        sample: Sample,
    ) -> RevokeOutcome {
        let screened = self.screen(request, &sample);
        let for_us = |_| refuse_unless(request.target == self.own, Refusal::Rejected);
        if let Err(refusal) = screened.and_then(for_us) {
            return RevokeOutcome::Refused(refusal.into());
        }
        let pending = self.challenge.take_if(|held| held.proof.round == request.round).is_some();
        let leased = self.lease.is_ok_and(|lease| lease.grant == request.grant);
        if leased {
            self.lease = Err(Absence::Revoked);
        }
        match (pending, leased) {
            (true, true) => RevokeOutcome::Revoked(RevokeEffect::Both),
            (true, false) => RevokeOutcome::Revoked(RevokeEffect::PendingRemoved),
            (false, true) => RevokeOutcome::Revoked(RevokeEffect::LeaseWithdrawn),
            _ if self.terms() == Some(request.terms()) => {
                RevokeOutcome::Refused(RevokeRefusal::StaleChallenge)
            }
            _ => RevokeOutcome::Refused(RevokeRefusal::PolicyMismatch),
        }
    }

    /// Decides whether a hint may go on to this silo's coordinator.
    pub fn screen_hint(
        &mut self,
        hint: &Authenticated<RefreshHint>,
        sample: Sample,
    ) -> Result<(), Refusal> {
        self.screen(hint, &sample)?;
        let cohort = self.ready_under(hint.terms)?;
        refuse_unless(cohort.contains(&hint.sender), Refusal::Rejected)
    }

    /// The leader and the hint for it, if this silo could use a grant and has none.
    pub(super) fn hint(&self) -> Option<(Slot, impl FnOnce(Stamp) -> RefreshHint)> {
        let (leader, terms) = (self.situation.leader?, self.terms()?);
        let wanted = self.situation.started && self.lease.is_err() && !self.is_closed();
        let hint = move |stamp| RefreshHint { terms, sender: self.own, seen: self.seen, stamp };
        wanted.then_some((leader, hint))
    }

    fn screen_grant(
        &mut self,
        request: &Authenticated<GrantRequest>,
        sample: &Sample,
    ) -> Result<[Binding; 3], Refusal> {
        self.screen(request, sample)?;
        refuse_unless(request.target == self.own.slot, Refusal::Rejected)?;
        let cohort = self.ready_under(request.terms())?;
        let proven = Slot::ALL.map(|slot| request.cohort.proof(slot).binding);
        refuse_unless(proven == cohort, Refusal::Rejected)?;
        Ok(cohort)
    }

    /// The checks that every request passes first: clocks, freshness, replay.
    fn screen(
        &mut self,
        request: &Authenticated<impl Request>,
        sample: &Sample,
    ) -> Result<Moment, Refusal> {
        let now = self.observe(sample)?;
        let stamp = request.stamp();
        refuse_unless(sample.finds_fresh(stamp.sent_unix_ms), Refusal::Rejected)?;
        self.replay.reserve(request.origin(), stamp.nonce, now)?;
        Ok(now)
    }

    fn observe(&mut self, sample: &Sample) -> Result<Moment, Refusal> {
        match self.guard.check(sample) {
            Ok(()) => {}
            Err(ClockFault::Wide) => {
                self.withdraw(Absence::WideSample);
                return Err(if self.is_closed() { Refusal::Closed } else { Refusal::NotReady });
            }
            Err(ClockFault::Closed) => self.withdraw(Absence::ClockGuardClosed),
        }
        refuse_unless(!self.is_closed(), Refusal::Closed)?;
        let now = sample.after;
        self.replay.expire(now);
        self.challenge.take_if(|held| now - held.prepared_at >= PREPARE_AGE);
        if self.lease.is_ok_and(|lease| now >= lease.tenure.until) {
            self.lease = Err(Absence::Expired);
        }
        Ok(now)
    }

    fn ready_under(&self, terms: Terms) -> Result<[Binding; 3], Refusal> {
        let cohort = self.situation.cohort(&self.own).ok_or(Refusal::NotReady)?;
        refuse_unless(self.terms() == Some(terms), Refusal::PolicyMismatch)?;
        Ok(cohort)
    }

    fn withdraw(&mut self, why: Absence) {
        self.challenge = None;
        self.lease = Err(why);
    }

    fn terms(&self) -> Option<Terms> {
        self.situation.terms(self.scope)
    }

    fn closure(&self) -> Option<Absence> {
        if self.stopped || self.situation.draining {
            Some(Absence::Stopped)
        } else {
            (self.guard == ClockGuard::Closed).then_some(Absence::ClockGuardClosed)
        }
    }

    fn lease_in_force(&self) -> Result<Lease, Absence> {
        match self.closure() {
            Some(why) => Err(why),
            None if self.situation.local_reads => self.lease,
            None => Err(Absence::LocalReadsOff),
        }
    }
}

fn refuse_unless(holds: bool, refusal: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal) }
}
