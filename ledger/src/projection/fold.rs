//! Takes one input into a view, whole or not at all, wherever the view keeps its cells.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Admitted, CheckpointVector, Contract, Descriptor, Feed, Input, Projection};
use super::{ProjectionCheckpoint, ProjectionStatus, Source};
use crate::canonical::hash;
use crate::limits::MAX_TENANT_SHARDS;
use crate::{Canonical, Chain, Count, Digest, StorageError};

/// What became of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uptake {
    /// It was the next of its shard, and the view now holds it.
    Applied,
    /// The view already held it.
    Duplicate,
    /// It lies beyond a gap. Deliver it again after what is missing.
    Early,
}

/// Why a view did not take an input or a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProjectionError {
    /// The input is of another ledger or tenant. The view is as it was.
    #[error("the input is not of the view's ledger and tenant")]
    Foreign,
    /// The view has failed, and must be built anew.
    #[error("the view has failed: {0}")]
    Failed(String),
    /// The snapshot is damaged, or is another projection's.
    #[error("the snapshot cannot be restored: {0}")]
    Snapshot(&'static str),
    /// The view's cells cannot be read.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

type Result<T> = std::result::Result<T, ProjectionError>;

/// A view's encoded values. Writing cannot fail, so no input is left half taken.
pub(crate) trait Cells {
    fn get(&self, key: &[u8]) -> std::result::Result<Option<Vec<u8>>, StorageError>;
    fn put(&mut self, key: Vec<u8>, value: Vec<u8>);
}

/// A key's cells share a prefix, and sort in the order in which a read joins them.
pub(crate) fn cell_key(key: &[u8], suffix: &[u8]) -> Vec<u8> {
    [&(key.len() as u32).to_be_bytes(), key, suffix].concat()
}

/// The sum of the cells' digests. One cell's change updates it without a look at the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sum([u128; 2]);

impl Sum {
    pub fn change(&mut self, key: &[u8], value: &[u8], by: fn(u128, u128) -> u128) {
        let digest = hash("PROJECTION-CELL", &[&(key.len() as u64).to_be_bytes(), key, value]);
        for (half, bytes) in self.0.iter_mut().zip(digest.0.as_chunks().0) {
            *half = by(*half, u128::from_be_bytes(*bytes));
        }
    }
}

/// An epoch and a commit sequence.
type Step = (u64, u64);

/// How far a view has come in one shard.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mark {
    through: Step,
    terminal: Digest,
    /// The furthest input that has been offered.
    offered: Step,
}

/// All of a view but its cells: what [`Reader::feed`](crate::Reader::feed) needs to know of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub(super) descriptor: Descriptor,
    pub(crate) source: Source,
    pub(crate) generation: u64,
    marks: Vec<Mark>,
    /// The digests of the last checkpoints of the generation before.
    priors: Vec<Digest>,
    pub(super) sum: Sum,
    pub(crate) records: u64,
    /// The number of the last erasure that it has been told of.
    pub(crate) erasures: u64,
    lacks_content: bool,
    failure: Option<String>,
}

impl Standing {
    pub(crate) fn genesis(descriptor: Descriptor, source: Source) -> Self {
        Self {
            descriptor,
            source,
            generation: 1,
            marks: Vec::new(),
            priors: Vec::new(),
            sum: Sum::default(),
            records: 0,
            erasures: 0,
            lacks_content: false,
            failure: None,
        }
    }

    /// Makes this the generation after `older`.
    pub(crate) fn succeed(&mut self, older: &Self) {
        self.generation = older.generation + 1;
        self.priors = older.checkpoints().0.iter().map(Canonical::digest).collect();
    }

    /// How far it can be trusted.
    pub fn status(&self) -> ProjectionStatus {
        if self.failure.is_some() {
            ProjectionStatus::Failed
        } else if self.lacks_content {
            ProjectionStatus::NonReproducibleByPolicy
        } else if self.marks.iter().any(|mark| mark.offered > mark.through) {
            ProjectionStatus::Degraded
        } else {
            ProjectionStatus::Active
        }
    }

    /// The digest of the state: the same for the same cells, however they were come by.
    pub fn state_digest(&self) -> Digest {
        hash("PROJECTION-STATE", &[self.sum.0.map(u128::to_be_bytes).as_flattened()])
    }

    /// How far it has come in each shard.
    pub fn checkpoints(&self) -> CheckpointVector {
        let (state_digest, status) = (self.state_digest(), self.status());
        let shards = 0..self.source.shards.max(self.marks.len() as u16);
        let parts = shards.map(|shard| {
            let Mark { through: (epoch, sequence), terminal, .. } = self.mark(shard);
            ProjectionCheckpoint {
                chain_epoch: Count(epoch),
                code_digest: self.descriptor.code_digest,
                generation: Count(self.generation),
                inclusive_commit_sequence: Count(sequence),
                ledger_id: self.source.ledger_id.clone(),
                logical_shard_id: shard.to_string(),
                ordering_mode: self.descriptor.contract,
                policy_bundle_digest: self.source.policy_bundle_digest,
                prior_checkpoint_digest: self.priors.get(usize::from(shard)).copied(),
                profile: "ProjectionCheckpointV1_4".into(),
                projection_id: self.descriptor.id.clone(),
                projection_version: self.descriptor.version,
                registry_checkpoint: self.source.registry_checkpoint,
                state_digest,
                status,
                tenant_id: self.source.tenant_id.clone(),
                terminal_receipt_digest: terminal,
            }
        });
        CheckpointVector(parts.collect())
    }

    /// The epoch and the commit sequence up to which it holds a shard.
    pub(crate) fn through(&self, shard: u16) -> Step {
        self.marks.get(usize::from(shard)).map_or((1, 0), |mark| mark.through)
    }

    fn mark(&self, shard: u16) -> Mark {
        self.marks.get(usize::from(shard)).copied().unwrap_or_else(|| {
            let genesis = Chain {
                chain_epoch: Count(1),
                ledger_id: self.source.ledger_id.clone(),
                logical_shard_id: shard.to_string(),
                tenant_id: self.source.tenant_id.clone(),
            };
            Mark { through: (1, 0), terminal: genesis.digest(), offered: (1, 0) }
        })
    }

    pub(crate) fn take_feed(
        &mut self,
        projection: &impl Projection,
        cells: &mut impl Cells,
        feed: &Feed,
    ) -> Result<()> {
        self.check_sound()?;
        feed.inputs.iter().try_for_each(|input| self.take(projection, cells, input).map(drop))?;
        self.erasures = self.erasures.max(feed.erasures);
        Ok(())
    }

    fn check_sound(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |cause| Err(ProjectionError::Failed(cause)))
    }

    pub(super) fn take(
        &mut self,
        projection: &impl Projection,
        cells: &mut impl Cells,
        input: &Input,
    ) -> Result<Uptake> {
        self.check_sound()?;
        let taken = self.try_take(projection, cells, input);
        if let Err(ProjectionError::Failed(cause)) = &taken {
            self.failure = Some(cause.clone());
        }
        taken
    }

    fn try_take(
        &mut self,
        projection: &impl Projection,
        cells: &mut impl Cells,
        input: &Input,
    ) -> Result<Uptake> {
        let Link { chain, from, previous, to, digest } = Link::of(input);
        let own = (&chain.ledger_id, &chain.tenant_id)
            == (&self.source.ledger_id, &self.source.tenant_id);
        let shard = chain.logical_shard_id.parse().ok();
        let shard: u16 = shard
            .filter(|shard| own && *shard < MAX_TENANT_SHARDS)
            .ok_or(ProjectionError::Foreign)?;
        while self.marks.len() <= usize::from(shard) {
            self.marks.push(self.mark(self.marks.len() as u16));
        }
        let mark = &mut self.marks[usize::from(shard)];
        let forked = || {
            let (epoch, sequence) = to;
            format!("shard {shard} has another history at sequence {sequence} of epoch {epoch}")
        };
        let uptake = if to <= mark.through {
            if to == mark.through && digest != mark.terminal {
                return Err(ProjectionError::Failed(forked()));
            }
            Uptake::Duplicate
        } else if from > mark.through {
            mark.offered = mark.offered.max(to);
            return Ok(Uptake::Early);
        } else if (from, previous) != (mark.through, mark.terminal) {
            return Err(ProjectionError::Failed(forked()));
        } else {
            if let Input::Record(admitted) = input {
                self.fold(projection, cells, admitted, shard)?;
            }
            let mark = &mut self.marks[usize::from(shard)];
            (mark.through, mark.terminal) = (to, digest);
            Uptake::Applied
        };
        if let Input::Record(admitted) = input {
            self.lacks_content |=
                admitted.content.is_err() && projection.needs_content(&admitted.record);
        }
        Ok(uptake)
    }

    /// Works out every new cell before it writes the first.
    fn fold<P: Projection>(
        &mut self,
        projection: &P,
        cells: &mut impl Cells,
        Admitted { record, receipt, content }: &Admitted,
        shard: u16,
    ) -> Result<()> {
        let failed = |cause: &dyn std::fmt::Display| {
            ProjectionError::Failed(format!("record {}: {cause}", record.record_id))
        };
        let content = content.as_ref().ok().filter(|_| projection.needs_content(record));
        let values = projection.map(receipt, content.map(|content| &content.0[..]));
        let (contract, shard) = (self.descriptor.contract, &shard.to_be_bytes()[..]);
        let (mut sum, mut changed) = (self.sum, BTreeMap::<_, Vec<u8>>::new());
        for (number, (key, value)) in (0u32..).zip(values.map_err(|cause| failed(&cause))?) {
            let key = match contract {
                Contract::PerShard => cell_key(&key, shard),
                Contract::Merge => cell_key(&key, &[]),
                Contract::Canonical => {
                    let step = [receipt.chain_epoch.0, receipt.commit_sequence.0];
                    let step = step.map(u64::to_be_bytes);
                    cell_key(&key, &[step.as_flattened(), shard, &number.to_be_bytes()].concat())
                }
            };
            let mut new = postcard::to_stdvec(&value).map_err(|cause| failed(&cause))?;
            if let Some(old) =
                changed.remove(&key).map_or_else(|| cells.get(&key), |v| Ok(Some(v)))?
            {
                let combine = |held: &[u8], next: &[u8]| {
                    let both = postcard::from_bytes(held).and_then(|held| {
                        postcard::to_stdvec(&projection.combine(held, postcard::from_bytes(next)?))
                    });
                    both.map_err(|cause| failed(&cause))
                };
                let combined = combine(&old, &new)?;
                if contract == Contract::Merge && combine(&new, &old)? != combined {
                    return Err(failed(&"`combine` is not commutative"));
                }
                sum.change(&key, &old, u128::wrapping_sub);
                new = combined;
            }
            sum.change(&key, &new, u128::wrapping_add);
            changed.insert(key, new);
        }
        changed.into_iter().for_each(|(key, value)| cells.put(key, value));
        (self.sum, self.records) = (sum, self.records + 1);
        Ok(())
    }
}

/// What an input says of its place in its chain.
struct Link {
    chain: Chain,
    from: Step,
    previous: Digest,
    to: Step,
    digest: Digest,
}

impl Link {
    fn of(input: &Input) -> Self {
        match input {
            Input::Record(admitted) => {
                let receipt = &admitted.receipt;
                let (epoch, sequence) = (receipt.chain_epoch.0, receipt.commit_sequence.0);
                Self {
                    chain: receipt.chain(),
                    from: (epoch, sequence.saturating_sub(1)),
                    previous: receipt.previous_receipt_digest,
                    to: (epoch, sequence),
                    digest: receipt.receipt_digest,
                }
            }
            Input::Bridge(bridge) => Self {
                chain: bridge.chain(),
                from: (bridge.chain_epoch.0, bridge.last_commit_sequence.0),
                previous: bridge.terminal_receipt_digest,
                to: (bridge.next_chain_epoch.0, 0),
                digest: bridge.bridge_digest,
            },
        }
    }
}
