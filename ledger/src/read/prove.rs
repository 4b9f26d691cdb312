//! Checkpoints, and proofs of inclusion and consistency from the nodes stored with each record.

use uuid::Uuid;

use super::Reader;
use crate::StorageError;
use crate::merkle::{self, Subtrees};
use crate::refusal::require;
use crate::row::Position;
use crate::store::{Store, Table};
use crate::{Checkpoint, Code, Consistency, Digest, Error, Inclusion, ShardName, SignedCheckpoint};

/// The tree of one epoch of one shard.
struct StoredTree<'a>(&'a Store, Position);

impl Subtrees for StoredTree<'_> {
    type Error = StorageError;

    fn full(&self, level: u32, last: u64) -> Result<Digest, StorageError> {
        let row = self.0.nodes(self.1.at(last))?;
        let Some(above_leaf) = level.checked_sub(1) else {
            return Ok(merkle::leaf(last, row.receipt_digest));
        };
        let node = row.nodes.get(above_leaf as usize).copied();
        node.ok_or_else(|| StorageError(format!("record {last} lacks its node of level {level}")))
    }
}

impl Reader<'_> {
    /// A shard's latest checkpoint.
    pub fn checkpoint(&self, name: &ShardName) -> Result<SignedCheckpoint, Error> {
        let at = self.state.last_checkpoint(self.shard_named(name)?)?;
        self.checkpoint_in(at, Some(at.sequence()))
    }

    /// Shows that a checkpoint of the record's epoch covers it: the one that ends at commit
    /// sequence `checkpoint`, or the latest.
    pub fn inclusion(&self, id: Uuid, checkpoint: Option<u64>) -> Result<Inclusion, Error> {
        let (at, row) = self.visible(id)?;
        let checkpoint = self.checkpoint_in(at, checkpoint)?;
        let size = checkpoint.checkpoint.leaf_count.0;
        require!(
            at.sequence() <= size,
            NotFound,
            "the checkpoint ends at {size}, before record {}; make a new one",
            at.sequence()
        );
        Ok(Inclusion {
            receipt: self.state.keyring.sign(self.state.rebuild(at, &row)?.1),
            path: StoredTree(&self.state.store, at).inclusion(at.sequence(), size)?,
            checkpoint,
        })
    }

    /// Shows that the checkpoint that ends at `to`, or the epoch's latest, extends the one that
    /// ends at `from`. `epoch` defaults to the current one.
    pub fn consistency(
        &self,
        name: &ShardName,
        epoch: Option<u64>,
        from: u64,
        to: Option<u64>,
    ) -> Result<Consistency, Error> {
        let head = self.state.shard(self.shard_named(name)?).head();
        let epoch = epoch.unwrap_or(head.epoch());
        require!((1..=head.epoch()).contains(&epoch), NotFound, "the shard has no epoch {epoch}");
        let at = Position::new(head.shard(), epoch, 0);
        let (older, newer) = (self.checkpoint_in(at, Some(from))?, self.checkpoint_in(at, to)?);
        let size = newer.checkpoint.leaf_count.0;
        require!(from <= size, Invalid, "from, {from}, is after to, {size}");
        let path = StoredTree(&self.state.store, at).consistency(from, size)?;
        Ok(Consistency { from: older, path, to: newer })
    }

    /// The checkpoint of an epoch that ends at `sequence`, or its latest.
    fn checkpoint_in(
        &self,
        epoch: Position,
        sequence: Option<u64>,
    ) -> Result<SignedCheckpoint, Error> {
        let length = self.state.epoch_length(epoch)?;
        let latest = self.state.last_checkpoint(epoch.shard())?;
        // An epoch that has ended has a checkpoint over all of it.
        let latest = if latest.epoch() == epoch.epoch() { latest.sequence() } else { length };
        let wanted = sequence.unwrap_or(latest);
        let found = if wanted <= length { self.signed_checkpoint(epoch.at(wanted))? } else { None };
        Ok(found.ok_or_else(|| {
            Code::NotFound
                .because(format!("no checkpoint of epoch {} ends at {wanted}", epoch.epoch()))
        })?)
    }

    pub(super) fn signed_checkpoint(
        &self,
        at: Position,
    ) -> Result<Option<SignedCheckpoint>, StorageError> {
        let stored: Option<Checkpoint> = self.state.store.get_json(Table::Checkpoints, at)?;
        Ok(stored.map(|checkpoint| checkpoint.sign(&self.state.keyring.store_key(at.epoch()))))
    }
}
