//! Copies every row to a silo that has fallen behind the log, in pieces of bounded size.

use std::ops::Bound;

use redb::{Database, Durability, ReadOnlyTable, ReadableTable};
use serde::{Deserialize, Serialize};

use super::{Bytes, Result, Store, TABLES, begin_durable, definition, insert_new};
use crate::StorageError;
use crate::limits::PAGE_BYTES;

#[derive(Serialize, Deserialize)]
struct Piece<'a> {
    /// The first piece discards whatever an earlier, broken transfer left.
    first: bool,
    table: usize,
    #[serde(borrow)]
    rows: Vec<(&'a serde_bytes::Bytes, &'a serde_bytes::Bytes)>,
}

/// The ledger at one index, to be read piece by piece while the ledger moves on.
pub struct Dump {
    tables: Vec<ReadOnlyTable<Bytes, Bytes>>,
    table: usize,
    after: Option<Vec<u8>>,
}

impl Dump {
    pub(crate) fn of(database: &Database) -> Result<Self> {
        Ok(Self { tables: Store::open(database)?.written, table: 0, after: None })
    }

    /// The next piece for [`Ledger::stage`](crate::Ledger::stage), or `None` after the last.
    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(table) = self.tables.get(self.table) else { return Ok(None) };
        let start = self.after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let (mut guards, mut bytes) = (Vec::new(), 0);
        for row in table.range((start, Bound::Unbounded))? {
            let (key, value) = row?;
            bytes += key.value().len() + value.value().len();
            guards.push((key, value));
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        let rows = guards.iter().map(|(key, value)| (key.value().into(), value.value().into()));
        let first = self.table == 0 && self.after.is_none();
        let piece = postcard::to_stdvec(&Piece { first, table: self.table, rows: rows.collect() })?;
        self.after =
            guards.last().filter(|_| bytes >= PAGE_BYTES).map(|(key, _)| key.value().to_vec());
        self.table += usize::from(self.after.is_none());
        Ok(Some(piece))
    }
}

fn staged(name: &str) -> String {
    format!("incoming {name}")
}

/// Writes a piece to tables that nothing reads yet.
pub(crate) fn stage(database: &Database, piece: &[u8]) -> Result<()> {
    let Piece { first, table, rows } = postcard::from_bytes(piece)?;
    let (_, name) = TABLES.get(table).ok_or_else(|| StorageError(format!("no table {table}")))?;
    let mut transaction = database.begin_write()?;
    transaction.set_durability(Durability::None)?;
    if first {
        for (_, name) in TABLES {
            transaction.delete_table(definition(&staged(name)))?;
        }
    }
    let rows = rows.into_iter().map(|(key, value)| (&key[..], &value[..]));
    insert_new(&mut transaction.open_table(definition(&staged(name)))?, rows)?;
    Ok(transaction.commit()?)
}

/// Puts the staged tables in the place of the live ones, durably and at once, if `wanted` approves
/// of their catalog. Drops them otherwise.
pub(crate) fn adopt_staged(
    database: &Database,
    wanted: impl FnOnce(&[u8]) -> Result<bool>,
) -> Result<bool> {
    let transaction = begin_durable(database)?;
    let adopt = {
        let catalog = transaction.open_table(definition(&staged(TABLES[0].1)))?;
        let row = catalog.get(&[][..])?.ok_or_else(|| StorageError("nothing is staged".into()))?;
        wanted(row.value())?
    };
    for (_, name) in TABLES {
        let staged = staged(name);
        transaction.delete_table(definition(if adopt { name } else { &staged }))?;
        if adopt {
            // An older backup lacks the newer tables.
            transaction.open_table(definition(&staged))?;
            transaction.rename_table(definition(&staged), definition(name))?;
        }
    }
    transaction.commit()?;
    Ok(adopt)
}
