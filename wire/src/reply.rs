//! The four replies. Each is made from its request by [`Signed::reply`], and read through
//! [`Signed::matches`], so no status can be seen apart from the request that it answers.

use uuid::{NonNilUuid, Uuid};

use crate::codec::{Object, require};
use crate::layout::{self, Correlation, nonempty};
use crate::signed::{Domain, Shape};
use crate::status::Effect;
use crate::{
    Binding, Digest, Malformed, Operation, ReadyProof, Refusal, RevokeEffect, RevokeRefusal,
    Serial, Signed, SiloAddress, Status,
};

fn echoed(raw: Option<Correlation>, operation: Operation) -> Result<Correlation, Malformed> {
    let correlation = raw.ok_or(Malformed::new("only a flat rejection may lack a correlation"))?;
    require(correlation.header.operation == operation, "the echoed header is another operation's")?;
    Ok(correlation)
}

/// How a prepare ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "a few exist at a time, and `Copy` keeps them simple")]
pub enum PrepareOutcome {
    /// The silo is ready.
    Ready(Signed<ReadyProof>),
    /// It is not.
    Refused(Refusal),
}

impl PrepareOutcome {
    /// The status on the wire.
    pub fn status(&self) -> Status {
        match self {
            Self::Ready(_) => Status::Ready,
            Self::Refused(refusal) => refusal.lower(),
        }
    }
}

/// The answer to a [`PrepareRequest`](crate::PrepareRequest).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PrepareReply {
    pub(crate) correlation: Correlation,
    pub(crate) outcome: PrepareOutcome,
}

impl Shape for PrepareReply {
    type Layout = layout::PrepareReply;
    const DOMAIN: Domain = Domain::Reply(Operation::Prepare);

    fn lower(&self, mac: Digest) -> Self::Layout {
        layout::PrepareReply {
            correlation: Some(self.correlation),
            status: self.outcome.status(),
            proof: self.nested_proofs().first().map(Signed::lower),
            mac,
        }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let correlation = echoed(raw.correlation, Operation::Prepare)?;
        let outcome = match (raw.status, &raw.proof) {
            (Status::Ready, Some(proof)) => {
                let proof = Signed::<ReadyProof>::lift(proof)?;
                let header = &correlation.header;
                require(proof.round == header.round(), "the proof is for another round")?;
                require(proof.binding.slot == header.target()?, "the proof is another slot's")?;
                PrepareOutcome::Ready(proof)
            }
            (status, _) => PrepareOutcome::Refused(Refusal::lift(status)?),
        };
        Ok((Self { correlation, outcome }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.correlation.header.scope_hash
    }

    fn nested_proofs(&self) -> &[Signed<ReadyProof>] {
        match &self.outcome {
            PrepareOutcome::Ready(proof) => std::slice::from_ref(proof),
            PrepareOutcome::Refused(_) => &[],
        }
    }
}

/// How a grant ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GrantOutcome {
    /// The silo took the grant.
    Accepted {
        /// Whether its permit is in force.
        active: bool,
        /// Who took it.
        binding: Binding,
        /// The sequence of the challenge that it used up.
        sequence: Serial,
    },
    /// The silo's proof is not for its latest challenge, or that challenge is too old.
    StaleChallenge,
    /// The silo refused for another reason.
    Refused(Refusal),
}

impl GrantOutcome {
    /// The status on the wire.
    pub fn status(&self) -> Status {
        match self {
            Self::Accepted { active: true, .. } => Status::AcceptedActive,
            Self::Accepted { active: false, .. } => Status::AcceptedCold,
            Self::StaleChallenge => Status::StaleChallenge,
            Self::Refused(refusal) => refusal.lower(),
        }
    }
}

/// The answer to a [`GrantRequest`](crate::GrantRequest).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GrantReply {
    pub(crate) correlation: Correlation,
    pub(crate) grant: Uuid,
    pub(crate) outcome: GrantOutcome,
}

impl Shape for GrantReply {
    type Layout = layout::GrantReply;
    const DOMAIN: Domain = Domain::Reply(Operation::Grant);

    fn lower(&self, mac: Digest) -> Self::Layout {
        let (accepted_binding, accepted_sequence) = match self.outcome {
            GrantOutcome::Accepted { binding, sequence, .. } => {
                (Some(binding.lower()), sequence.get().cast_signed())
            }
            GrantOutcome::StaleChallenge | GrantOutcome::Refused(_) => (None, 0),
        };
        layout::GrantReply {
            correlation: Some(self.correlation),
            status: self.outcome.status(),
            grant_id: self.grant,
            accepted_binding,
            accepted_sequence,
            mac,
        }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let at = |field| move |fault: Malformed| fault.at(Self::Layout::NAME, field);
        let correlation = echoed(raw.correlation, Operation::Grant)?;
        nonempty(&raw.grant_id).map_err(at("grant_id"))?;
        let outcome = match (raw.status, &raw.accepted_binding) {
            (Status::AcceptedActive | Status::AcceptedCold, Some(binding)) => {
                require(binding.slot == correlation.header.target()?, "another slot accepted")?;
                GrantOutcome::Accepted {
                    active: raw.status == Status::AcceptedActive,
                    binding: Binding::lift(binding),
                    sequence: Serial::lift(raw.accepted_sequence)
                        .map_err(at("accepted_sequence"))?,
                }
            }
            (Status::StaleChallenge, _) => GrantOutcome::StaleChallenge,
            (status, _) => GrantOutcome::Refused(Refusal::lift(status)?),
        };
        Ok((Self { correlation, grant: raw.grant_id, outcome }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.correlation.header.scope_hash
    }
}

/// How a revoke ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RevokeOutcome {
    /// It took something back.
    Revoked(RevokeEffect),
    /// It had no effect.
    Refused(RevokeRefusal),
}

impl RevokeOutcome {
    /// The status on the wire.
    pub fn status(&self) -> Status {
        match self {
            Self::Revoked(_) => Status::Revoked,
            Self::Refused(refusal) => refusal.lower(),
        }
    }

    /// The effect on the wire, for display: `None` or the name of a [`RevokeEffect`].
    pub fn effect(&self) -> impl std::fmt::Display + use<> {
        self.raw_effect()
    }

    fn raw_effect(&self) -> Effect {
        match self {
            Self::Revoked(effect) => effect.lower(),
            Self::Refused(_) => Effect::None,
        }
    }
}

/// The answer to a [`RevokeRequest`](crate::RevokeRequest).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RevokeReply {
    pub(crate) correlation: Correlation,
    pub(crate) grant: Uuid,
    pub(crate) outcome: RevokeOutcome,
}

impl Shape for RevokeReply {
    type Layout = layout::RevokeReply;
    const DOMAIN: Domain = Domain::Reply(Operation::Revoke);

    fn lower(&self, mac: Digest) -> Self::Layout {
        layout::RevokeReply {
            correlation: Some(self.correlation),
            status: self.outcome.status(),
            grant_id: self.grant,
            effect: self.outcome.raw_effect(),
            mac,
        }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let correlation = echoed(raw.correlation, Operation::Revoke)?;
        nonempty(&raw.grant_id).map_err(|fault| fault.at(Self::Layout::NAME, "grant_id"))?;
        let outcome = match raw.status {
            Status::Revoked => RevokeOutcome::Revoked(RevokeEffect::lift(raw.effect)?),
            status => RevokeOutcome::Refused(RevokeRefusal::lift(status)?),
        };
        Ok((Self { correlation, grant: raw.grant_id, outcome }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.correlation.header.scope_hash
    }
}

/// How a refresh hint ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RefreshOutcome {
    /// The coordinator noted the hint. That is no promise of a permit.
    Acknowledged {
        /// The coordinator's activation.
        session: Uuid,
        /// The round under way, if any.
        round: Option<NonNilUuid>,
        /// Where the coordinator runs.
        address: SiloAddress,
    },
    /// It did not.
    Refused(Refusal),
}

impl RefreshOutcome {
    /// The status on the wire.
    pub fn status(&self) -> Status {
        match self {
            Self::Acknowledged { .. } => Status::HintAcknowledged,
            Self::Refused(refusal) => refusal.lower(),
        }
    }
}

/// The answer to a [`RefreshHint`](crate::RefreshHint).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RefreshReceipt {
    pub(crate) correlation: Correlation,
    pub(crate) outcome: RefreshOutcome,
}

impl Shape for RefreshReceipt {
    type Layout = layout::RefreshReceipt;
    const DOMAIN: Domain = Domain::Reply(Operation::Refresh);

    fn lower(&self, mac: Digest) -> Self::Layout {
        let refused = layout::RefreshReceipt {
            correlation: Some(self.correlation),
            status: self.outcome.status(),
            mac,
            ..layout::FLAT_REFRESH
        };
        match self.outcome {
            RefreshOutcome::Acknowledged { session, round, address } => layout::RefreshReceipt {
                actual_coordinator_session_id: session,
                current_round_nonce: round.map_or(Uuid::nil(), Uuid::from),
                actual_coordinator_silo_address: Some(address),
                ..refused
            },
            RefreshOutcome::Refused(_) => refused,
        }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let correlation = echoed(raw.correlation, Operation::Refresh)?;
        let outcome = match (raw.status, raw.actual_coordinator_silo_address) {
            (Status::HintAcknowledged, Some(address)) => {
                let session = raw.actual_coordinator_session_id;
                require(!session.is_nil(), "an acknowledgement must name its session")?;
                let round = NonNilUuid::new(raw.current_round_nonce);
                RefreshOutcome::Acknowledged { session, round, address }
            }
            (status, _) => RefreshOutcome::Refused(Refusal::lift(status)?),
        };
        Ok((Self { correlation, outcome }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.correlation.header.scope_hash
    }
}
