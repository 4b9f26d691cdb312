//! `ActionDispatchEnvelopeV1_4`: all that a dispatch depends on, in one digest.
#![allow(missing_docs, reason = "the fields are the specification's")]

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ActionType, Actor, Confirmed, Open, ProviderRequest, Reservation};
use crate::canonical::jcs_digest;
use crate::refusal::require;
use crate::signed::statement;
use crate::{Canonical, Count, Digest, Refusal, Time};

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

statement! {
    /// The envelope, which its `DISPATCHING` record holds with the store's proof.
    Envelope { EnvelopeBody, envelope_digest, broker_proof_ref } in SignedEnvelope.envelope,
    domain "DISPATCH-ENVELOPE", profile "ActionDispatchEnvelopeV1_4" in profile,
    known by action_id as "dispatch"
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
            profile: Envelope::PROFILE.into(),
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
}
