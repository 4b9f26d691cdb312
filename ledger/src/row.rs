//! What is stored for shards, streams and records, and the objects rebuilt from it.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::canonical::{Canonical, derive_id, jcs_digest};
use crate::limits::{MAX_KEY_EPOCH, MAX_SEQUENCE};
use crate::statement::ADMITTED;
use crate::{Append, Chain, Count, Digest, Frontier, Keyring, Receipt, ReceiptBody, Record, Time};
use crate::{Tombstone, TombstoneBody};

/// The checks that every admitted record has passed.
static VALIDATOR_SET: LazyLock<Digest> = LazyLock::new(|| {
    let checks = ["authorization", "epochs", "registry", "policy", "stream-sequence", "proofs"];
    jcs_digest("VALIDATOR-SET", &checks)
});

/// Shard number, chain epoch and commit sequence in one word that sorts in commit order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position(pub u64);

impl Position {
    const EPOCH_SHIFT: u32 = MAX_SEQUENCE.count_ones();
    const SHARD_SHIFT: u32 = Self::EPOCH_SHIFT + MAX_KEY_EPOCH.count_ones();

    /// Needs each part to be within its limit.
    pub fn new(shard: u16, epoch: u64, sequence: u64) -> Self {
        Self((u64::from(shard) << Self::SHARD_SHIFT) | (epoch << Self::EPOCH_SHIFT) | sequence)
    }

    pub fn shard(self) -> u16 {
        (self.0 >> Self::SHARD_SHIFT) as u16
    }

    pub fn epoch(self) -> u64 {
        (self.0 >> Self::EPOCH_SHIFT) & MAX_KEY_EPOCH
    }

    pub fn sequence(self) -> u64 {
        self.0 & MAX_SEQUENCE
    }

    /// Another place in the same epoch.
    pub fn at(self, sequence: u64) -> Self {
        Self::new(self.shard(), self.epoch(), sequence)
    }

    pub fn key(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

/// The head of one shard's chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub number: u16,
    pub chain: Chain,
    /// The last receipt's digest, or that of the genesis or bridge that opens the epoch.
    pub last_digest: Digest,
    pub tree: Frontier,
    /// The latest checkpoint in any epoch.
    pub checkpoint: Option<(Position, Digest)>,
}

impl Shard {
    pub fn new(number: u16, chain: Chain) -> Self {
        Self {
            number,
            last_digest: chain.digest(),
            chain,
            tree: Frontier::default(),
            checkpoint: None,
        }
    }

    pub fn head(&self) -> Position {
        Position::new(self.number, self.chain.chain_epoch.0, self.tree.leaves())
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.tree.leaves() > 0 && self.checkpoint.is_none_or(|(at, _)| at != self.head())
    }
}

/// The head of one stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stream {
    /// Counts the ledger's streams, and keys this one's list of positions.
    pub number: u64,
    pub shard: u16,
    pub sequence: u64,
    pub writer_epoch: u64,
}

impl Stream {
    pub fn member_key(&self, sequence: u64) -> [u8; 16] {
        ((u128::from(self.number) << 64) | u128::from(sequence)).to_be_bytes()
    }
}

/// One admitted record. Its receipt, admission event and outbox entry are all functions of this one
/// row, so they commit together by construction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub receipt_digest: Digest,
    /// The Merkle nodes whose last leaf this is, from level 1 upwards.
    pub nodes: Vec<Digest>,
    pub id: Uuid,
    pub principal: String,
    pub received_at: Time,
    pub committed_at: Time,
    pub previous: Digest,
    pub registry_digest: Digest,
    pub policy_epoch: Count,
    pub shard_map_version: Count,
    /// The request, less its idempotency key, which `id` stands for.
    pub append: Append,
    /// Stored apart. If present, `append` has no content.
    #[serde(skip)]
    pub erased: Option<Box<Erased>>,
}

/// What is left of a content that was erased.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Erased {
    pub content_digest: Digest,
    pub reason: String,
    pub at: Time,
    pub by: String,
    pub key_epoch: Count,
}

/// The leading fields of a [`Row`]: all that a Merkle proof needs.
#[derive(Deserialize)]
pub(crate) struct RowNodes {
    pub receipt_digest: Digest,
    pub nodes: Vec<Digest>,
}

/// Where the content lies in an encoded [`Row`].
pub(crate) fn content_span(row: &[u8]) -> postcard::Result<std::ops::Range<usize>> {
    type Admitted<'a> = (RowNodes, Uuid, &'a str, Time, Time, Digest, Digest, Count, Count);
    type Appended<'a> = (&'a str, &'a str, Count, &'a [u8]);
    let ((_, (.., content)), rest) = postcard::take_from_bytes::<(Admitted, Appended)>(row)?;
    let end = row.len() - rest.len();
    Ok(end - content.len()..end)
}

impl Row {
    pub fn record(&self, chain: &Chain) -> Record {
        let mut record = self.append.record_with_id(&chain.tenant_id, self.id);
        if let Some(erased) = &self.erased {
            record.content_digest = erased.content_digest;
        }
        record
    }

    pub fn tombstone(&self) -> Option<Tombstone> {
        let erased = self.erased.as_ref()?;
        Some(Tombstone::seal(TombstoneBody {
            erased_at: erased.at,
            profile: Tombstone::PROFILE.into(),
            reason: erased.reason.clone(),
            receipt_digest: self.receipt_digest,
        }))
    }

    pub fn receipt(
        &self,
        keyring: &Keyring,
        chain: &Chain,
        at: Position,
        record: Record,
    ) -> Receipt {
        let seed = [keyring.ledger_id.as_bytes(), self.id.as_bytes()];
        Receipt::seal(ReceiptBody {
            admission_decision: ADMITTED.into(),
            canonical_admission_event_id: derive_id("EVENT-ID", &seed),
            chain_epoch: Count(at.epoch()),
            commit_sequence: Count(at.sequence()),
            committed_at: self.committed_at,
            finding_codes: Vec::new(),
            ledger_id: chain.ledger_id.clone(),
            logical_shard_id: chain.logical_shard_id.clone(),
            // Names the principal, so that the signature covers who wrote the record.
            policy_decision_ref: format!("policy-{}/{}", self.policy_epoch, self.principal),
            previous_receipt_digest: self.previous,
            receipt_id: derive_id("RECEIPT-ID", &seed),
            receipt_profile: Receipt::PROFILE.into(),
            received_at: self.received_at,
            record_digest: record.digest(),
            record_id: record.record_id,
            schema_registry_snapshot_digest: self.registry_digest,
            shard_map_version: self.shard_map_version,
            store_id: keyring.store_id.clone(),
            store_workload_identity: "trilease".into(),
            stream_id: record.stream_id,
            stream_sequence: Count(self.append.expected_stream_sequence.0 + 1),
            tenant_id: record.tenant_id,
            validator_set_digest: *VALIDATOR_SET,
            writer_epoch: self.append.writer_epoch,
        })
    }
}
