//! `ActionDispatchEnvelopeV1_4`: all that a dispatch depends on, in one digest.
#![allow(missing_docs, reason = "the fields are the specification's")]

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ActionType, Actor, Confirmed, Open, ProviderRequest, Reservation};
use crate::canonical::{derive_id, jcs_digest};
use crate::proof::Subject;
use crate::refusal::require;
use crate::{Canonical, Count, Digest, Proof, PublicKey, Refusal, Signer, Time};

const PROFILE: &str = "ActionDispatchEnvelopeV1_4";

/// What `envelopeDigest` covers. Fields stand in JCS order: see [`Canonical`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvelopeBody {
    pub action_id: Count,
    pub budget_reservation_digest: Digest,
    pub confirmation_digest: Digest,
    pub connector_manifest_digest: Digest,
    pub dispatch_epoch: Count,
    pub expires_at: Time,
    pub one_time_dispatch_nonce: String,
    pub policy_decision_digest: Digest,
    pub profile: String,
    pub proposal_digest: Digest,
    pub rendered_provider_request_digest: Digest,
}

impl Canonical for EnvelopeBody {
    const DOMAIN: &'static str = "DISPATCH-ENVELOPE";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    #[serde(flatten)]
    pub body: EnvelopeBody,
    pub envelope_digest: Digest,
    pub broker_proof_ref: String,
}

/// An [`Envelope`] with the store's proof, as its `DISPATCHING` record holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedEnvelope {
    pub envelope: Envelope,
    pub proof: Proof,
}

impl EnvelopeBody {
    /// The one envelope that is exact for an action under these terms.
    pub(crate) fn of(
        actor: Actor<'_>,
        open: &Open,
        confirmed: &Confirmed,
        reservation: Reservation,
        request: &ProviderRequest,
    ) -> Self {
        let (action_id, connector) = (Count(open.id), &confirmed.connector);
        let proposal = json!({
            "actionId": action_id, "actionType": ActionType::CdnPurge,
            "cause": open.cause, "streamId": open.stream,
        });
        let proposal_digest = jcs_digest("ACTION-PROPOSAL", &proposal);
        let decision = json!({
            "proposalDigest": proposal_digest, "decision": "ALLOW",
            "database": Count(connector.database.into()), "prefix": connector.prefix,
        });
        let confirmation = json!({ "by": actor.name(), "revision": Count(confirmed.revision) });
        let budget = json!({
            "actionId": action_id, "minute": Count(reservation.minute),
            "number": Count(reservation.number.into()),
            "perMinute": Count(connector.per_minute.into()),
        });
        let manifest = json!({
            "purgeUrl": connector.purge_url, "method": connector.method,
            "statusUrl": connector.status_url, "credentialHeader": connector.credential_header,
            "timeoutMs": Count(connector.timeout_ms.into()),
        });
        Self {
            action_id,
            budget_reservation_digest: jcs_digest("BUDGET-RESERVATION", &budget),
            confirmation_digest: jcs_digest("CONFIRMATION", &confirmation),
            connector_manifest_digest: jcs_digest("CONNECTOR-MANIFEST", &manifest),
            dispatch_epoch: Count(reservation.epoch),
            expires_at: reservation.expires_at,
            one_time_dispatch_nonce: open.nonce.clone(),
            policy_decision_digest: jcs_digest("POLICY-DECISION", &decision),
            profile: PROFILE.into(),
            proposal_digest,
            rendered_provider_request_digest: request.digest(),
        }
    }

    /// Names the first precondition on which this differs from the envelope that is exact now.
    pub(crate) fn check_against(&self, exact: &Self) -> Result<(), Refusal> {
        for (what, current) in [
            ("policy decision", self.policy_decision_digest == exact.policy_decision_digest),
            ("confirmation", self.confirmation_digest == exact.confirmation_digest),
            ("reservation", self.budget_reservation_digest == exact.budget_reservation_digest),
            ("connector", self.connector_manifest_digest == exact.connector_manifest_digest),
            ("epoch", self.dispatch_epoch == exact.dispatch_epoch),
        ] {
            require!(current, StaleEpoch, "the envelope's {what} is not the current one");
        }
        require!(self == exact, Equivocation, "the envelope is not the one that was issued");
        Ok(())
    }

    pub(crate) fn sign(self, signer: &Signer, now: Time) -> SignedEnvelope {
        let envelope_digest = self.digest();
        let broker_proof_ref = derive_id("PROOF-ID", &[&envelope_digest.0]);
        let envelope = Envelope { body: self, envelope_digest, broker_proof_ref };
        SignedEnvelope { proof: signer.sign(signer.target(envelope.subject(), now)), envelope }
    }
}

impl Envelope {
    fn subject(&self) -> Subject {
        Subject {
            proof_id: self.broker_proof_ref.clone(),
            kind: "dispatch",
            profile: PROFILE,
            id: self.body.action_id.to_string(),
            digest: self.envelope_digest,
        }
    }
}

impl SignedEnvelope {
    /// Recomputes the digest, and checks that the proof is about it and made by `key`.
    pub fn verify(&self, key: &PublicKey) -> Result<(), Refusal> {
        require!(
            self.envelope.body.reference_digest() == self.envelope.envelope_digest,
            ProofTargetMismatch,
            "the envelope's fields do not give its digest"
        );
        self.proof.target.check_about(&self.envelope.subject())?;
        self.proof.verify(key)
    }
}
