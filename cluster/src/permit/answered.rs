use tracing::{debug, field};
use trilease_control::permit::Inbound;
use trilease_wire::{
    Authenticated, GrantOutcome, GrantRequest, PrepareOutcome, PrepareRequest, RefreshHint,
    RefreshOutcome, Refusal, RevokeOutcome, RevokeRequest,
};

use super::TARGET;
use super::shared::Shared;

/// A request with its outcome.
#[allow(clippy::large_enum_variant, reason = "it lives for one call")]
pub enum Answered<'a> {
    Prepare(&'a Authenticated<PrepareRequest>, PrepareOutcome),
    Grant(&'a Authenticated<GrantRequest>, GrantOutcome),
    Revoke(&'a Authenticated<RevokeRequest>, RevokeOutcome),
    Refresh(&'a Authenticated<RefreshHint>, RefreshOutcome),
}

impl<'a> Answered<'a> {
    pub fn refusing(request: &'a Inbound, refusal: Refusal) -> Self {
        match request {
            Inbound::Prepare(it) => Self::Prepare(it, PrepareOutcome::Refused(refusal)),
            Inbound::Grant(it) => Self::Grant(it, GrantOutcome::Refused(refusal)),
            Inbound::Revoke(it) => Self::Revoke(it, RevokeOutcome::Refused(refusal.into())),
            Inbound::Refresh(it) => Self::Refresh(it, RefreshOutcome::Refused(refusal)),
        }
    }

    /// Traces the outcome, and signs the reply.
    pub fn conclude(self, shared: &Shared) -> Option<Vec<u8>> {
        let (slot, now) = (shared.own.slot.index(), shared.host.clock.now().as_nanos());
        macro_rules! trace {
            ($op:literal, $origin:expr, $outcome:expr $(, $($field:tt)+)?) => {
                debug!(
                    target: TARGET, slot, now, op = $op, origin = $origin.index(),
                    status = %$outcome.status(), $($($field)+,)? "request"
                )
            };
        }
        match self {
            Self::Prepare(request, outcome) => {
                let sequence = match outcome {
                    PrepareOutcome::Ready(proof) => Some(proof.sequence.get()),
                    PrepareOutcome::Refused(_) => None,
                };
                let round = request.round;
                trace!("prepare", round.origin, outcome, round = %round.nonce, sequence);
                shared.authenticator.answer(request, outcome)
            }
            Self::Grant(request, outcome) => {
                let (round, sequence) = (request.cohort.round(), request.target_proof().sequence);
                let (grant, sequence) = (field::display(request.grant), sequence.get());
                trace!("grant", round.origin, outcome, round = %round.nonce, grant, sequence);
                shared.authenticator.answer(request, outcome)
            }
            Self::Revoke(request, outcome) => {
                let (round, grant) = (request.round, field::display(request.grant));
                let effect = field::display(outcome.effect());
                trace!("revoke", round.origin, outcome, round = %round.nonce, grant, effect);
                shared.authenticator.answer(request, outcome)
            }
            Self::Refresh(request, outcome) => {
                trace!("refresh", request.sender.slot, outcome);
                shared.authenticator.answer(request, outcome)
            }
        }
        .ok()
    }
}
