//! The unsigned objects of the specification. Fields stand in JCS order: see [`Canonical`].
#![allow(missing_docs, reason = "the fields are the specification's")]

use serde::{Deserialize, Serialize};

use crate::canonical::{Canonical, derive_id, jcs_digest};
use crate::{Count, Digest, Receipt, Time};

/// What `recordDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub content_digest: Digest,
    pub content_type: String,
    pub record_id: String,
    pub stream_id: String,
    pub tenant_id: String,
}

impl Canonical for Record {
    const DOMAIN: &'static str = "RECORD";
}

/// One epoch of one shard's chain. The digest of the first is the chain's genesis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chain {
    pub chain_epoch: Count,
    pub ledger_id: String,
    pub logical_shard_id: String,
    pub tenant_id: String,
}

impl Canonical for Chain {
    const DOMAIN: &'static str = "GENESIS";
}

/// What `requestDigest` covers (O4).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestDigestInput {
    pub content_digest: Digest,
    pub content_type: String,
    pub detached_proof_set_digest: Digest,
    pub expected_stream_sequence: Count,
    pub operation_family: String,
    pub profile: String,
    pub record_digest: Digest,
    pub requested_purpose: String,
    pub stream_id: String,
    pub tenant_id: String,
    pub writer_epoch: Count,
}

impl Canonical for RequestDigestInput {
    const DOMAIN: &'static str = "REQUEST";
}

/// Where a shard's chain stands (O2).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShardHead {
    #[serde(flatten)]
    pub chain: Chain,
    pub last_commit_sequence: Count,
    pub last_receipt_digest: Digest,
    pub publisher_epoch: Count,
    pub shard_map_version: Count,
}

/// `CanonicalAdmissionEventV1_4` (O5).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionEvent {
    #[serde(flatten)]
    pub data: EventData,
    pub event_data_digest: Digest,
}

/// What `eventDataDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventData {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<String>,
    pub chain_epoch: Count,
    pub commit_sequence: Count,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    pub event_id: String,
    pub event_kind: String,
    pub ledger_id: String,
    pub logical_shard_id: String,
    pub profile: String,
    pub receipt_digest: Digest,
    pub receipt_id: String,
    pub record_digest: Digest,
    pub record_id: String,
    pub recorded_at: Time,
    pub stream_id: String,
    pub stream_sequence: Count,
    pub tenant_id: String,
}

impl Canonical for EventData {
    const DOMAIN: &'static str = "ADMISSION-EVENT";
}

impl AdmissionEvent {
    /// The one event of an admitted record: a function of what was committed, so it has the same
    /// id and bytes on every silo and at every retry.
    pub(crate) fn of(
        receipt: Receipt,
        correlation_id: Option<String>,
        causation_id: Option<String>,
    ) -> Self {
        let Receipt { body, receipt_digest, .. } = receipt;
        let data = EventData {
            causation_id,
            chain_epoch: body.chain_epoch,
            commit_sequence: body.commit_sequence,
            correlation_id,
            event_id: body.canonical_admission_event_id,
            event_kind: "ledger.record-admitted.v1".into(),
            ledger_id: body.ledger_id,
            logical_shard_id: body.logical_shard_id,
            profile: "CanonicalAdmissionEventV1_4".into(),
            receipt_digest,
            receipt_id: body.receipt_id,
            record_digest: body.record_digest,
            record_id: body.record_id,
            recorded_at: body.committed_at,
            stream_id: body.stream_id,
            stream_sequence: body.stream_sequence,
            tenant_id: body.tenant_id,
        };
        Self { event_data_digest: data.digest(), data }
    }
}

impl Record {
    pub(crate) fn subject(&self, proof_id: String) -> crate::proof::Subject {
        crate::proof::Subject {
            proof_id,
            kind: "record",
            profile: "RecordV1_4",
            id: self.record_id.clone(),
            digest: self.digest(),
        }
    }

    /// The target of a writer's detached proof of this record. Add `validUntil`, `audience` or
    /// auxiliary digests as needed, then pass it to [`Signer::sign`](crate::Signer::sign).
    pub fn proof_target(&self, signer: &crate::Signer, created_at: Time) -> crate::ProofTarget {
        let proof_id = derive_id("PROOF-ID", &[&self.digest().0, &signer.public_key().0]);
        signer.target(self.subject(proof_id), created_at)
    }
}

/// The digest of a list of names at one epoch of a tenant's settings.
pub(crate) fn settings_digest(
    domain: &str,
    tenant: &str,
    epoch: u64,
    rules: &impl Serialize,
) -> Digest {
    let object = serde_json::json!({ "tenantId": tenant, "epoch": Count(epoch), "rules": rules });
    jcs_digest(domain, &object)
}
