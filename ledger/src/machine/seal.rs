//! Checkpoints, and the bridges between epochs.

use super::State;
use crate::store::Table;
use crate::{Bridge, BridgeBody, Chain, Checkpoint, CheckpointBody, Count, Frontier};
use crate::{MerkleProfile, StorageError};

impl State {
    /// Checkpoints a shard, unless its latest checkpoint already covers it.
    pub(super) fn checkpoint(&mut self, shard: usize) -> Result<(), StorageError> {
        let shard = &mut self.catalog.shards[shard];
        let Some(merkle_root) = shard.needs_checkpoint().then(|| shard.tree.root()).flatten()
        else {
            return Ok(());
        };
        let Chain { chain_epoch, ledger_id, logical_shard_id, tenant_id } = shard.chain.clone();
        let leaves = Count(shard.tree.leaves());
        let checkpoint = Checkpoint::seal(CheckpointBody {
            backup_snapshot_refs: Vec::new(),
            chain_epoch,
            created_at: self.catalog.stamp.time,
            first_commit_sequence: Count(1),
            last_commit_sequence: leaves,
            leaf_count: leaves,
            ledger_id,
            logical_shard_id,
            merkle_construction_profile: MerkleProfile::of(leaves.0),
            merkle_root,
            prior_checkpoint_digest: shard.checkpoint.map(|(_, digest)| digest),
            profile: Checkpoint::PROFILE.into(),
            signer_key_epoch: chain_epoch,
            tenant_id,
            terminal_receipt_digest: shard.last_digest,
        });
        shard.checkpoint = Some((shard.head(), checkpoint.checkpoint_digest));
        self.store.put_json(Table::Checkpoints, shard.head(), &checkpoint)
    }

    /// Brings a shard to the store key's epoch. A shard that is younger than some keys gets an empty
    /// epoch for each, so that the first key verifies the export of every shard.
    pub(super) fn bridge(&mut self, shard: usize) -> Result<(), StorageError> {
        self.checkpoint(shard)?;
        let shard = &mut self.catalog.shards[shard];
        while let Some(&created_at) = self.catalog.rotations.get(shard.head().epoch() as usize - 1)
        {
            let Chain { chain_epoch, ledger_id, logical_shard_id, tenant_id } = shard.chain.clone();
            let next = Count(chain_epoch.0 + 1);
            let bridge = Bridge::seal(BridgeBody {
                chain_epoch,
                created_at,
                last_commit_sequence: Count(shard.tree.leaves()),
                ledger_id,
                logical_shard_id,
                next_chain_epoch: next,
                next_key_epoch: next,
                next_public_key: self.keyring.store_key(next.0).public_key(),
                profile: Bridge::PROFILE.into(),
                tenant_id,
                terminal_receipt_digest: shard.last_digest,
            });
            self.store.put_json(Table::Bridges, shard.head().at(0), &bridge)?;
            shard.chain.chain_epoch = next;
            shard.last_digest = bridge.bridge_digest;
            shard.tree = Frontier::default();
        }
        Ok(())
    }
}
