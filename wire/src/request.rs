//! The four requests. Where the bytes say a thing twice, the type holds it once.

use uuid::Uuid;

use crate::layout::{self, Correlation, Header};
use crate::signed::{Domain, Shape};
use crate::{
    Binding, Body, Cohort, Digest, GrantOutcome, GrantReply, Malformed, Operation, PrepareOutcome,
    PrepareReply, ReadyProof, RefreshOutcome, RefreshReceipt, RevokeOutcome, RevokeReply, Round,
    Seen, Signed, SiloAddress, Slot, Stamp, Terms,
};

/// One of the four requests.
pub trait Request: Body + Exchange {
    /// Who sent it.
    fn origin(&self) -> Slot {
        self.header().origin_slot
    }

    /// What it was sent under.
    fn terms(&self) -> Terms {
        self.header().terms()
    }

    /// Its nonce and time.
    fn stamp(&self) -> Stamp {
        self.header().stamp()
    }
}

impl<Q: Body + Exchange> Request for Q {}

/// Ties a request to its reply.
pub trait Exchange {
    type Reply: Body;
    type Outcome: Copy;

    fn header(&self) -> Header;
    fn echo(&self, correlation: Correlation, outcome: Self::Outcome) -> Self::Reply;
    fn outcome_of(reply: &Self::Reply) -> Self::Outcome;

    /// Whether `outcome` names the silo and challenge that this request was for.
    fn allows(&self, _outcome: &Self::Outcome) -> bool {
        true
    }
}

/// Asks a silo for a [`ReadyProof`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PrepareRequest {
    /// The round that asks.
    pub round: Round,
    /// The slot that is asked.
    pub target: Slot,
    /// The run of the silo that the coordinator expects there.
    pub address: SiloAddress,
    /// The request's nonce and time.
    pub stamp: Stamp,
}

impl Shape for PrepareRequest {
    type Layout = layout::PrepareRequest;
    const DOMAIN: Domain = Domain::Request(Operation::Prepare);

    fn lower(&self, mac: Digest) -> Self::Layout {
        let header = self.header();
        layout::PrepareRequest { header, expected_target_silo_address: self.address, mac }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let (round, target, stamp) = (raw.header.round(), raw.header.target()?, raw.header.stamp());
        Ok((Self { round, target, address: raw.expected_target_silo_address, stamp }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.round.terms.scope
    }
}

impl Exchange for PrepareRequest {
    type Reply = PrepareReply;
    type Outcome = PrepareOutcome;

    fn header(&self) -> Header {
        self.round.header(Operation::Prepare, self.target, self.stamp)
    }

    fn echo(&self, correlation: Correlation, outcome: PrepareOutcome) -> PrepareReply {
        PrepareReply { correlation, outcome }
    }

    fn outcome_of(reply: &PrepareReply) -> PrepareOutcome {
        reply.outcome
    }

    fn allows(&self, outcome: &PrepareOutcome) -> bool {
        match outcome {
            PrepareOutcome::Ready(proof) => proof.binding.address == self.address,
            PrepareOutcome::Refused(_) => true,
        }
    }
}

/// Gives one silo of a cohort its permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GrantRequest {
    /// All three proofs, which also say which round this is.
    pub cohort: Cohort,
    /// The slot that gets the permit.
    pub target: Slot,
    /// Names the grant, so that it can be revoked.
    pub grant: Uuid,
    /// The request's nonce and time.
    pub stamp: Stamp,
}

impl GrantRequest {
    /// The proof that the target gave.
    pub fn target_proof(&self) -> &ReadyProof {
        self.cohort.proof(self.target)
    }
}

impl Shape for GrantRequest {
    type Layout = layout::GrantRequest;
    const DOMAIN: Domain = Domain::Request(Operation::Grant);

    fn lower(&self, mac: Digest) -> Self::Layout {
        let [slot0_proof, slot1_proof, slot2_proof] =
            self.cohort.proofs().map(|proof| proof.lower());
        layout::GrantRequest {
            header: self.header(),
            grant_id: self.grant,
            target_binding: self.target_proof().binding.lower(),
            slot0_proof,
            slot1_proof,
            slot2_proof,
            mac,
        }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let cohort = Cohort::new([
            Signed::lift(&raw.slot0_proof)?,
            Signed::lift(&raw.slot1_proof)?,
            Signed::lift(&raw.slot2_proof)?,
        ])?;
        let (target, stamp) = (raw.header.target()?, raw.header.stamp());
        Ok((Self { cohort, target, grant: raw.grant_id, stamp }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.cohort.round().terms.scope
    }

    fn nested_proofs(&self) -> &[Signed<ReadyProof>] {
        self.cohort.proofs()
    }
}

impl Exchange for GrantRequest {
    type Reply = GrantReply;
    type Outcome = GrantOutcome;

    fn header(&self) -> Header {
        self.cohort.round().header(Operation::Grant, self.target, self.stamp)
    }

    fn echo(&self, correlation: Correlation, outcome: GrantOutcome) -> GrantReply {
        GrantReply { correlation, grant: self.grant, outcome }
    }

    fn outcome_of(reply: &GrantReply) -> GrantOutcome {
        reply.outcome
    }

    fn allows(&self, outcome: &GrantOutcome) -> bool {
        let proof = self.target_proof();
        match *outcome {
            GrantOutcome::Accepted { binding, sequence, .. } => {
                (binding, sequence) == (proof.binding, proof.sequence)
            }
            GrantOutcome::StaleChallenge | GrantOutcome::Refused(_) => true,
        }
    }
}

/// Takes back one round's challenge and, apart from that, one grant's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RevokeRequest {
    /// The round whose challenge goes.
    pub round: Round,
    /// The run of the silo that is meant.
    pub target: Binding,
    /// The grant whose lease goes.
    pub grant: Uuid,
    /// The request's nonce and time.
    pub stamp: Stamp,
}

impl Shape for RevokeRequest {
    type Layout = layout::RevokeRequest;
    const DOMAIN: Domain = Domain::Request(Operation::Revoke);

    fn lower(&self, mac: Digest) -> Self::Layout {
        let (header, target_binding) = (self.header(), self.target.lower());
        layout::RevokeRequest { header, grant_id: self.grant, target_binding, mac }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let (round, stamp) = (raw.header.round(), raw.header.stamp());
        let target = Binding::lift(&raw.target_binding);
        Ok((Self { round, target, grant: raw.grant_id, stamp }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.round.terms.scope
    }
}

impl Exchange for RevokeRequest {
    type Reply = RevokeReply;
    type Outcome = RevokeOutcome;

    fn header(&self) -> Header {
        self.round.header(Operation::Revoke, self.target.slot, self.stamp)
    }

    fn echo(&self, correlation: Correlation, outcome: RevokeOutcome) -> RevokeReply {
        RevokeReply { correlation, grant: self.grant, outcome }
    }

    fn outcome_of(reply: &RevokeReply) -> RevokeOutcome {
        reply.outcome
    }
}

/// Tells the coordinator that the sender has no permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RefreshHint {
    /// The sender's cluster and policy.
    pub terms: Terms,
    /// Who asks.
    pub sender: Binding,
    /// The last that the sender saw of a coordinator.
    pub seen: Seen,
    /// The request's nonce and time.
    pub stamp: Stamp,
}

impl Shape for RefreshHint {
    type Layout = layout::RefreshHint;
    const DOMAIN: Domain = Domain::Request(Operation::Refresh);

    fn lower(&self, mac: Digest) -> Self::Layout {
        layout::RefreshHint { header: self.header(), sender_binding: self.sender.lower(), mac }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let (terms, seen, stamp) = (raw.header.terms(), raw.header.seen(), raw.header.stamp());
        Ok((Self { terms, sender: Binding::lift(&raw.sender_binding), seen, stamp }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.terms.scope
    }
}

impl Exchange for RefreshHint {
    type Reply = RefreshReceipt;
    type Outcome = RefreshOutcome;

    fn header(&self) -> Header {
        self.terms.refresh_header(self.sender.slot, self.seen, self.stamp)
    }

    fn echo(&self, correlation: Correlation, outcome: RefreshOutcome) -> RefreshReceipt {
        RefreshReceipt { correlation, outcome }
    }

    fn outcome_of(reply: &RefreshReceipt) -> RefreshOutcome {
        reply.outcome
    }
}
