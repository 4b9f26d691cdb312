//! Key history: the projection of the audit tenant that says how each audited key changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::audit::is_key_stream;
use crate::canonical::hash;
use crate::{AuditContent, CheckpointVector, Contract, Count, Descriptor, Digest, Projection};
use crate::{ProjectionStatus, Receipt, Record};

/// The projection behind key history. Each silo keeps a view of it in the ledger's store.
#[derive(Clone, Copy, Debug)]
pub struct KeyHistory;

/// What [`KeyHistory`] holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HistoryCell {
    /// For each key: how many changes of each kind it has had.
    Tally(BTreeMap<String, u64>),
    /// For each change: the epoch and sequence of its record.
    /// It holds nothing of who made the change, so erasing the record erases that.
    Change(u64, u64),
}

impl KeyHistory {
    /// The projection's id.
    pub const ID: &str = "key-history";

    /// Keys start with a tag, since a stream's name may end in any bytes.
    pub(crate) fn tally_key(stream: &str) -> Vec<u8> {
        [b"t", stream.as_bytes()].concat()
    }

    pub(crate) fn change_key(stream: &str, number: u64) -> Vec<u8> {
        [b"c", stream.as_bytes(), &number.to_be_bytes()].concat()
    }
}

impl Projection for KeyHistory {
    type Value = HistoryCell;

    fn descriptor(&self) -> Descriptor {
        Descriptor {
            id: Self::ID.into(),
            version: Count(1),
            code_digest: hash("CODE", &[b"key-history 1"]),
            contract: Contract::PerShard,
        }
    }

    fn needs_content(&self, record: &Record) -> bool {
        is_key_stream(&record.stream_id)
    }

    fn map(
        &self,
        receipt: &Receipt,
        content: Option<&[u8]>,
    ) -> Result<Vec<(Vec<u8>, HistoryCell)>, String> {
        let stream = &receipt.stream_id;
        if !is_key_stream(stream) {
            return Ok(Vec::new());
        }
        let change = match content.map(serde_json::from_slice::<AuditContent>) {
            Some(content) => content.map_err(|error| error.to_string())?.change,
            None => "erased".into(),
        };
        let place = HistoryCell::Change(receipt.chain_epoch.0, receipt.commit_sequence.0);
        Ok(vec![
            (Self::tally_key(stream), HistoryCell::Tally([(change, 1)].into())),
            (Self::change_key(stream, receipt.stream_sequence.0), place),
        ])
    }

    fn combine(&self, held: HistoryCell, next: HistoryCell) -> HistoryCell {
        match (held, next) {
            (HistoryCell::Tally(mut held), HistoryCell::Tally(next)) => {
                for (change, count) in next {
                    *held.entry(change).or_default() += count;
                }
                HistoryCell::Tally(held)
            }
            (_, next) => next,
        }
    }
}

/// Where a projection that the silos keep stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProjectionState {
    /// The generation that answers queries, from 1.
    pub generation: Count,
    /// How far it can be trusted.
    pub status: ProjectionStatus,
    /// The digest of its state.
    pub state_digest: Digest,
    /// How far it has come.
    pub checkpoints: CheckpointVector,
    /// How many records it has taken.
    pub records: Count,
    /// How many of those the next generation has taken, while one is being built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuilt_records: Option<Count>,
    /// Whether it had the state digest of the generation before, when it took over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matched_previous: Option<bool>,
}

/// How often a key has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySummary {
    /// The status of the view that says so.
    pub status: ProjectionStatus,
    /// One item for each kind of change, by name.
    pub changes: Vec<ChangeCount>,
}

/// How many changes of one kind a key has had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeCount {
    /// The kind, or `erased` for records whose content was gone when the view took them.
    pub change: String,
    /// How many.
    pub count: Count,
}
