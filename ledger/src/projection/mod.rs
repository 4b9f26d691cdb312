//! Projections: state that is derived from a tenant's records, and can be derived again (O6).

mod checkpoint;
mod fold;
mod view;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::checkpoint::{CheckpointVector, ProjectionCheckpoint, ProjectionStatus};
pub(crate) use self::fold::{Cells, cell_key};
pub use self::fold::{ProjectionError, Standing, Uptake};
pub use self::view::View;
use crate::{Bridge, Content, Count, Digest, Line, Receipt, Record, Tombstone};

/// How records become values under keys. Every method must depend on its arguments alone.
pub trait Projection {
    /// What a key holds. It is stored as postcard, and equal values must give equal bytes.
    type Value: Serialize + DeserializeOwned;

    /// Its name, version and contract.
    fn descriptor(&self) -> Descriptor;

    /// Whether [`map`](Self::map) reads this record's content. If not, it is not given it, and an
    /// erasure of it leaves the view reproducible.
    fn needs_content(&self, _record: &Record) -> bool {
        true
    }

    /// What one record adds, and to which keys. `content` is absent if it was erased. An error
    /// fails the view.
    fn map(
        &self,
        receipt: &Receipt,
        content: Option<&[u8]>,
    ) -> Result<Additions<Self::Value>, String>;

    /// Adds a value to what a key holds. The [`Contract`] says in which order.
    fn combine(&self, held: Self::Value, next: Self::Value) -> Self::Value;

    /// Under [`Contract::PerShard`], joins the result of the lower shards to that of the next.
    fn reduce(&self, lower: Self::Value, next: Self::Value) -> Self::Value {
        self.combine(lower, next)
    }
}

/// Keys, each with a value to add to it.
pub type Additions<V> = Vec<(Vec<u8>, V)>;

/// What a projection is. A snapshot is restored only under the descriptor that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Descriptor {
    /// Its name.
    pub id: String,
    /// Its version.
    pub version: Count,
    /// Stands for its code, so it must change whenever the results would.
    pub code_digest: Digest,
    /// How it joins shards.
    pub contract: Contract,
}

/// How a projection joins shards, which have no order among them. Under each contract the result
/// is the same however the shards' records were interleaved on their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Contract {
    /// Each shard is combined alone, in commit order. A read reduces the results by shard number.
    PerShard,
    /// Values are combined as they arrive, so `combine` must be associative and commutative. The
    /// view fails at the first pair of values that shows it not to be commutative.
    Merge,
    /// Every value is kept, and a read combines them by epoch, sequence and shard number. That
    /// order is only a convention: it does not say which of two shards' records came first.
    Canonical,
}

/// One step of a shard's chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A record.
    Record(Box<Admitted>),
    /// The end of an epoch.
    Bridge(Box<Bridge>),
}

/// A record as a projection takes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admitted {
    /// The record.
    pub record: Record,
    /// Its place in the chain.
    pub receipt: Receipt,
    /// Its bytes, or what stands for them once they are erased.
    pub content: Result<Content, Tombstone>,
}

impl Input {
    /// The input in a line of an export, if it has one. [`verify`](crate::verify) the export first.
    pub fn of(line: Line) -> Option<Self> {
        match line {
            Line::Entry(entry) => {
                let content = match entry.tombstone {
                    Some(signed) => Err(signed.tombstone),
                    None => Ok(entry.content?),
                };
                let (record, receipt) = (entry.record, entry.receipt);
                Some(Self::Record(Box::new(Admitted { record, receipt, content })))
            }
            Line::Bridge(signed) => Some(Self::Bridge(Box::new(signed.bridge))),
            Line::Checkpoint(_) => None,
        }
    }
}

/// The tenant that a view follows, as it stood when the view began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The ledger.
    pub ledger_id: String,
    /// The tenant.
    pub tenant_id: String,
    /// How many shards it had. A view takes in those that it gains.
    pub shards: u16,
    /// The digest of its registry.
    pub registry_checkpoint: Digest,
    /// The digest of its policy.
    pub policy_bundle_digest: Digest,
}

/// What a view lacks, from [`Reader::feed`](crate::Reader::feed).
#[derive(Clone, Debug)]
pub struct Feed {
    /// Records that were erased after the view took them, then what is new.
    pub(crate) inputs: Vec<Input>,
    /// The number of the last erasure that this accounts for.
    pub(crate) erasures: u64,
    pub(crate) complete: bool,
}

impl Feed {
    /// Whether it reaches the head of every shard.
    pub fn is_complete(&self) -> bool {
        self.complete
    }
}
