use uuid::Uuid;

use crate::codec::require;
use crate::signed::{Domain, Shape};
use crate::{Binding, Digest, Malformed, Round, Serial, Signed, Slot, Status, Terms, layout};

/// A silo's word that it is ready for one round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReadyProof {
    /// The round that asked.
    pub round: Round,
    /// Chosen by the silo, which accepts only a grant that brings it back.
    pub challenge: Uuid,
    /// Grows with each proof from this run of the silo.
    pub sequence: Serial,
    /// Who is ready.
    pub binding: Binding,
}

impl Shape for ReadyProof {
    type Layout = layout::ReadyProof;
    const DOMAIN: Domain = Domain::Proof;

    fn lower(&self, mac: Digest) -> Self::Layout {
        layout::ReadyProof {
            version: layout::VERSION,
            scope_hash: self.round.terms.scope,
            policy_hash: self.round.terms.policy,
            policy_revision: self.round.terms.revision,
            origin_slot: self.round.origin,
            coordinator_session_id: self.round.session,
            round_nonce: self.round.nonce,
            challenge_id: self.challenge,
            challenge_sequence: self.sequence,
            binding: self.binding.lower(),
            status: Status::Ready,
            mac,
        }
    }

    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed> {
        let round = Round {
            terms: Terms {
                scope: raw.scope_hash,
                policy: raw.policy_hash,
                revision: raw.policy_revision,
            },
            origin: raw.origin_slot,
            session: raw.coordinator_session_id,
            nonce: raw.round_nonce,
        };
        let binding = Binding::lift(&raw.binding);
        let (challenge, sequence) = (raw.challenge_id, raw.challenge_sequence);
        Ok((Self { round, challenge, sequence, binding }, raw.mac))
    }

    fn scope(&self) -> Digest {
        self.round.terms.scope
    }
}

/// The proofs of three distinct silos of one cluster for one round. No grant exists without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cohort([Signed<ReadyProof>; 3]);

impl Cohort {
    /// Checks `proofs`, which are in slot order.
    pub fn new(proofs: [Signed<ReadyProof>; 3]) -> Result<Self, Malformed> {
        for (slot, proof) in Slot::ALL.into_iter().zip(&proofs) {
            let next = &proofs[(slot.index() + 1) % 3];
            let (one, other) = (&proof.binding, &next.binding);
            require(one.slot == slot, "the proofs must be in slot order")?;
            require(proof.round == next.round, "the proofs must be of one round")?;
            require(one.incarnation == other.incarnation, "the proofs must share an incarnation")?;
            require(one.address != other.address, "two proofs have one address")?;
            require(one.node_id != other.node_id, "two proofs have one node id")?;
        }
        Ok(Self(proofs))
    }

    /// The round that all three proofs are for.
    pub fn round(&self) -> Round {
        self.0[0].round
    }

    /// The proof of the silo in `slot`.
    pub fn proof(&self, slot: Slot) -> &Signed<ReadyProof> {
        &self.0[slot.index()]
    }

    pub(crate) fn proofs(&self) -> &[Signed<ReadyProof>; 3] {
        &self.0
    }
}
