//! The objects that the store signs. Fields stand in JCS order: see [`Canonical`](crate::Canonical).
#![allow(missing_docs, reason = "the fields are the specification's, or docs/ledger-format.md's")]

use serde::{Deserialize, Serialize};

use crate::signed::statement;
use crate::{Chain, Count, Digest, PublicKey, Time};

/// Gives the bodies that name a chain one way to say which.
macro_rules! in_chain {
    ($($body:ident),+) => {$(
        impl $body {
            /// The chain and epoch that this belongs to.
            pub fn chain(&self) -> Chain {
                Chain {
                    chain_epoch: self.chain_epoch,
                    ledger_id: self.ledger_id.clone(),
                    logical_shard_id: self.logical_shard_id.clone(),
                    tenant_id: self.tenant_id.clone(),
                }
            }
        }
    )+};
}

in_chain!(ReceiptBody, CheckpointBody, BridgeBody, CustodyBody);

statement! {
    /// `IngestReceiptV1_4`: the store's word that it admitted a record at one place in a chain (O2).
    Receipt { ReceiptBody, receipt_digest, store_proof_ref } in SignedReceipt.receipt,
    domain "INGEST-RECEIPT", profile "IngestReceiptV1_4" in receipt_profile,
    made at committed_at, known by receipt_id
}

/// What `receiptDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiptBody {
    pub admission_decision: String,
    pub canonical_admission_event_id: String,
    pub chain_epoch: Count,
    pub commit_sequence: Count,
    pub committed_at: Time,
    pub finding_codes: Vec<String>,
    pub ledger_id: String,
    pub logical_shard_id: String,
    pub policy_decision_ref: String,
    pub previous_receipt_digest: Digest,
    pub receipt_id: String,
    pub receipt_profile: String,
    pub received_at: Time,
    pub record_digest: Digest,
    pub record_id: String,
    pub schema_registry_snapshot_digest: Digest,
    pub shard_map_version: Count,
    pub store_id: String,
    pub store_workload_identity: String,
    pub stream_id: String,
    pub stream_sequence: Count,
    pub tenant_id: String,
    pub validator_set_digest: Digest,
    pub writer_epoch: Count,
}

/// The one admission decision that gets a receipt.
pub(crate) const ADMITTED: &str = "ADMITTED";

statement! {
    /// `LedgerCheckpointV1_4`: the Merkle root of an epoch's receipts so far (O10).
    Checkpoint { CheckpointBody, checkpoint_digest, proof_ref } in SignedCheckpoint.checkpoint,
    domain "CHECKPOINT", profile "LedgerCheckpointV1_4" in profile,
    made at created_at, known by checkpoint_digest
}

/// What `checkpointDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointBody {
    pub backup_snapshot_refs: Vec<String>,
    pub chain_epoch: Count,
    pub created_at: Time,
    pub first_commit_sequence: Count,
    pub last_commit_sequence: Count,
    pub leaf_count: Count,
    pub ledger_id: String,
    pub logical_shard_id: String,
    pub merkle_construction_profile: MerkleProfile,
    pub merkle_root: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prior_checkpoint_digest: Option<Digest>,
    pub profile: String,
    pub signer_key_epoch: Count,
    pub tenant_id: String,
    pub terminal_receipt_digest: Digest,
}

/// The odd-node rule, and a commitment to the width of every level.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MerkleProfile {
    pub name: String,
    pub shape_digest: Digest,
}

statement! {
    /// Ends a chain epoch and names the next one's key. The old key signs it.
    Bridge { BridgeBody, bridge_digest, proof_ref } in SignedBridge.bridge,
    domain "EPOCH-BRIDGE", profile "EpochBridgeV1_4" in profile,
    made at created_at, known by bridge_digest
}

/// What `bridgeDigest` covers. `chainEpoch` is the epoch that ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BridgeBody {
    pub chain_epoch: Count,
    pub created_at: Time,
    pub last_commit_sequence: Count,
    pub ledger_id: String,
    pub logical_shard_id: String,
    pub next_chain_epoch: Count,
    pub next_key_epoch: Count,
    pub next_public_key: PublicKey,
    pub profile: String,
    pub tenant_id: String,
    pub terminal_receipt_digest: Digest,
}

statement! {
    /// One silo's word, under its own key, that it holds a chain up to a receipt.
    Custody { CustodyBody, custody_digest, proof_ref } in SignedCustody.custody,
    domain "CUSTODY-RECEIPT", profile "CustodyReceiptV1_4" in profile,
    made at created_at, known by custody_digest
}

/// What `custodyDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CustodyBody {
    pub chain_epoch: Count,
    pub created_at: Time,
    pub custodian_id: String,
    pub custodian_public_key: PublicKey,
    pub last_commit_sequence: Count,
    pub ledger_id: String,
    pub logical_shard_id: String,
    pub profile: String,
    pub tenant_id: String,
    pub terminal_receipt_digest: Digest,
}

statement! {
    /// Stands in an export for content that was erased. The key of the record's epoch signs it.
    Tombstone { TombstoneBody, tombstone_digest, proof_ref } in SignedTombstone.tombstone,
    domain "REPLAY-TOMBSTONE", profile "ReplayTombstoneV1_4" in profile,
    made at erased_at, known by tombstone_digest
}

/// What `tombstoneDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TombstoneBody {
    pub erased_at: Time,
    pub profile: String,
    pub reason: String,
    pub receipt_digest: Digest,
}

statement! {
    /// The store's word that it erased a record's content, and at whose request.
    ErasureReceipt { ErasureReceiptBody, erasure_digest, proof_ref } in SignedErasureReceipt.erasure,
    domain "ERASURE-RECEIPT", profile "ErasureReceiptV1_4" in profile,
    made at erased_at, known by erasure_digest
}

/// What `erasureDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErasureReceiptBody {
    pub content_digest: Digest,
    pub erased_at: Time,
    pub erased_by: String,
    pub ledger_id: String,
    pub profile: String,
    pub receipt_digest: Digest,
    pub record_id: String,
    pub signer_key_epoch: Count,
    pub tenant_id: String,
    pub tombstone_digest: Digest,
}

/// All that an erasure leaves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// Under the key that was current at the erasure.
    pub receipt: SignedErasureReceipt,
    /// Under the key of the record's epoch.
    pub tombstone: SignedTombstone,
}
