//! A shard as JSON Lines that anyone can verify.

use serde::{Deserialize, Serialize};

use super::Reader;
use crate::limits::PAGE_BYTES;
use crate::row::Position;
use crate::store::Table;
use crate::{Bridge, Content, Error, Proof, Receipt, Record, ShardName, SignedBridge};
use crate::{SignedCheckpoint, SignedReceipt, SignedTombstone, StorageError};

/// Small records are signed one by one while the ledger waits, so pieces are kept short.
const PIECE_BYTES: usize = PAGE_BYTES / 4;

/// One line of an export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Line {
    /// A record with its receipt.
    Entry(Box<ExportEntry>),
    /// Follows the last entry that it covers.
    Checkpoint(Box<SignedCheckpoint>),
    /// Stands between two epochs.
    Bridge(Box<SignedBridge>),
}

/// A record in an export. It has either its content or a tombstone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportEntry {
    /// The record.
    pub record: Record,
    /// Its bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// The store's word that its bytes were erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tombstone: Option<SignedTombstone>,
    /// Its receipt.
    pub receipt: Receipt,
    /// The store's proof of the receipt.
    pub proof: Proof,
}

/// How far an export has come. It ends at the checkpoint that was the latest when it began.
#[derive(Clone, Debug)]
pub struct Export {
    done: Position,
    end: Position,
}

impl Export {
    /// Whether every line has been given.
    pub fn is_finished(&self) -> bool {
        self.done == self.end
    }
}

impl Reader<'_> {
    /// Begins an export of a shard, up to its latest checkpoint.
    pub fn export(&self, name: &ShardName) -> Result<Export, Error> {
        let shard = self.shard_named(name)?;
        Ok(Export { done: Position::new(shard, 1, 0), end: self.state.last_checkpoint(shard)? })
    }

    /// The next lines of an export.
    pub fn export_piece(&self, export: &mut Export) -> Result<Vec<u8>, Error> {
        self.tenant_named(Some(&self.state.shard(export.end.shard()).chain.tenant_id))?;
        let mut piece = Vec::new();
        let mut length = self.state.epoch_length(export.done)?;
        while !export.is_finished() && piece.len() < PIECE_BYTES {
            let done = export.done;
            let signer = self.state.keyring.store_key(done.epoch());
            if done.sequence() == length {
                let bridge: Bridge = self.state.store.expect_json(Table::Bridges, done.at(0))?;
                write(&mut piece, &Line::Bridge(Box::new(bridge.sign(&signer))))?;
                export.done = Position::new(done.shard(), done.epoch() + 1, 0);
                length = self.state.epoch_length(export.done)?;
                continue;
            }
            export.done = done.at(done.sequence() + 1);
            let row = self.state.row(export.done)?;
            let (record, receipt) = self.state.rebuild(export.done, &row)?;
            let SignedReceipt { receipt, proof } = receipt.sign(&signer);
            let tombstone = self.state.tombstone(export.done, &row);
            let content = tombstone.is_none().then_some(row.append.content);
            let entry = ExportEntry { record, content, tombstone, receipt, proof };
            write(&mut piece, &Line::Entry(Box::new(entry)))?;
            if let Some(checkpoint) = self.signed_checkpoint(export.done)? {
                write(&mut piece, &Line::Checkpoint(Box::new(checkpoint)))?;
            }
        }
        Ok(piece)
    }
}

fn write(piece: &mut Vec<u8>, line: &Line) -> Result<(), StorageError> {
    serde_json::to_writer(&mut *piece, line)?;
    piece.push(b'\n');
    Ok(())
}
