//! Reads every row, in pieces of bounded size: to copy a ledger, or to check it.

use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::contents::Kept;
use super::{Result, Table, Written};
use crate::limits::PAGE_BYTES;

/// Rows of one table. A record's row has its content in it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Piece<'a> {
    /// The first piece discards whatever an earlier, broken transfer left.
    pub first: bool,
    pub table: usize,
    #[serde(borrow)]
    pub rows: Vec<(&'a serde_bytes::Bytes, &'a serde_bytes::Bytes)>,
}

impl<'a> Piece<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }
}

/// How far a walk over every row has come.
#[derive(Default)]
pub(crate) struct Walk {
    table: usize,
    after: Option<Vec<u8>>,
}

impl Walk {
    /// The next piece, or `None` after the last.
    fn next(&mut self, written: &Written, kept: Option<&Mutex<Kept>>) -> Result<Option<Vec<u8>>> {
        let Some(table) = written.tables.get(self.table) else { return Ok(None) };
        let contents = written.contents.as_ref().filter(|_| self.table == Table::Records as usize);
        let start = self.after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for row in table.range((start, Bound::Unbounded))? {
            let (key, value) = row?;
            let value = match contents {
                Some(contents) => contents.complete(value.value(), kept)?,
                None => value.value().to_vec(),
            };
            bytes += key.value().len() + value.len();
            rows.push((key, value));
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        let piece = postcard::to_stdvec(&Piece {
            first: self.table == 0 && self.after.is_none(),
            table: self.table,
            rows: rows.iter().map(|(key, value)| (key.value().into(), value[..].into())).collect(),
        })?;
        self.after =
            rows.last().filter(|_| bytes >= PAGE_BYTES).map(|(key, _)| key.value().to_vec());
        self.table += usize::from(self.after.is_none());
        Ok(Some(piece))
    }

    /// Reads about `budget` more bytes against their checksums. Returns whether that was the end,
    /// after which the walk starts again.
    pub fn check(&mut self, written: &Written, mut budget: usize) -> Result<bool> {
        while budget > 0 {
            let Some(piece) = self.next(written, None)? else {
                *self = Self::default();
                return Ok(true);
            };
            budget = budget.saturating_sub(piece.len());
        }
        Ok(false)
    }
}

/// The ledger at one index, to be read piece by piece while the ledger moves on.
pub struct Dump {
    written: Written,
    kept: Option<Arc<Mutex<Kept>>>,
    walk: Walk,
}

impl Dump {
    pub(crate) fn of(written: Written) -> Self {
        let kept = written.contents.as_ref().map(|contents| contents.keep_erased());
        Self { written, kept, walk: Walk::default() }
    }

    /// The next piece for [`Ledger::stage`](crate::Ledger::stage), or `None` after the last.
    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        self.walk.next(&self.written, self.kept.as_deref())
    }
}
