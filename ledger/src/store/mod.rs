//! Rows on disk, behind a buffer of the latest ones.
//!
//! The log is what makes an append durable. New rows therefore wait in memory, and reach the file
//! many thousands at a time, sorted, in one transaction that also records how far the log has been
//! applied. After a crash the log is replayed from there. While one buffer is written, the next fills.

mod contents;
mod files;
mod ids;
mod pages;
mod transfer;
mod version1;
mod volume;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use redb::{ReadableTable, TableDefinition};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use self::contents::Place;
pub use self::files::{Files, LEDGER_FILE};
pub use self::transfer::Dump;
pub(crate) use self::transfer::{Piece, Walk};
pub(crate) use self::volume::{Volume, Written};
use crate::StorageError;
use crate::row::{Position, Row, RowNodes};

/// Bytes of new rows at which the buffer is written: some 20,000 small records.
pub(crate) const BUFFER_BYTES: usize = 8 << 20;

type Bytes = &'static [u8];
/// `None` stands for a row that was removed.
type Rows = BTreeMap<Vec<u8>, Option<Vec<u8>>>;
pub(crate) type Result<T> = std::result::Result<T, StorageError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    /// One row, under the empty key: everything that is also kept in memory.
    Catalog,
    /// Position to `Row`.
    Records,
    /// Tenant and stream name to `Stream`.
    Streams,
    /// Stream number and sequence to position.
    Members,
    /// Position of the last record covered to checkpoint, as JSON.
    Checkpoints,
    /// Shard and epoch to the bridge that ends it, as JSON.
    Bridges,
    /// Record id to position: see `ids`.
    Ids,
    /// The arbiter's state and dispositions.
    Arbiter,
    /// How far events have been published.
    Publisher,
    /// Connectors, nonces and the state of each action.
    Dispatch,
    /// What is left of erased contents: see `erasure`.
    Erasures,
    /// A projection's id to how far it has come.
    Views,
    /// The cells of key history, in its even generations.
    EvenHistory,
    /// The same in odd ones, so that one generation is built while another answers.
    OddHistory,
}

/// A copy names a table by its place here, so new ones go last.
const TABLES: [(Table, &str); 14] = [
    (Table::Catalog, "catalog"),
    (Table::Records, "records"),
    (Table::Streams, "streams"),
    (Table::Members, "members"),
    (Table::Checkpoints, "checkpoints"),
    (Table::Bridges, "bridges"),
    (Table::Ids, "ids"),
    (Table::Arbiter, "arbiter"),
    (Table::Publisher, "publisher"),
    (Table::Dispatch, "dispatch"),
    (Table::Erasures, "erasures"),
    (Table::Views, "views"),
    (Table::EvenHistory, "even history"),
    (Table::OddHistory, "odd history"),
];

fn definition(name: &str) -> TableDefinition<'_, Bytes, Bytes> {
    TableDefinition::new(name)
}

/// Changes that the file lacks.
#[derive(Default)]
pub(crate) struct Buffer {
    rows: [Rows; TABLES.len()],
    /// The tables that lose all their earlier rows.
    cleared: [bool; TABLES.len()],
    ids: BTreeMap<u128, Position>,
    /// The records whose earlier rows give way to ones without content.
    erased: Vec<Position>,
    bytes: usize,
}

impl Buffer {
    pub fn erases(&self) -> bool {
        !self.erased.is_empty()
    }
}

/// The file as of its last commit, and the rows since.
pub(crate) struct Store {
    written: Written,
    /// On its way to the file.
    frozen: Option<Arc<Buffer>>,
    buffer: Buffer,
    scratch: Vec<u8>,
}

impl Store {
    pub fn new(written: Written) -> Self {
        Self { written, frozen: None, buffer: Buffer::default(), scratch: Vec::new() }
    }

    /// The buffers, the newer first.
    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        [&self.buffer].into_iter().chain(self.frozen.as_deref())
    }

    /// What the buffers say of a row, unless that is for the file to say.
    fn buffered(&self, table: Table, key: &[u8]) -> Option<Option<&[u8]>> {
        self.buffers().find_map(|buffer| {
            let row = buffer.rows[table as usize].get(key).map(Option::as_deref);
            row.or(buffer.cleared[table as usize].then_some(None))
        })
    }

    pub fn read<T>(
        &self,
        table: Table,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        if let Some(value) = self.buffered(table, key) {
            return value.map(decode).transpose();
        }
        let stored = self.written.tables[table as usize].get(key)?;
        let contents = self.written.contents.as_ref().filter(|_| table == Table::Records);
        let decoded = stored.map(|stored| match contents {
            Some(contents) => decode(&contents.complete(stored.value(), None)?),
            None => decode(stored.value()),
        });
        decoded.transpose()
    }

    /// A record's Merkle nodes, without a read of its content.
    pub fn nodes(&self, at: Position) -> Result<RowNodes> {
        let (table, key) = (Table::Records, &at.key()[..]);
        if let Some(Some(row)) = self.buffered(table, key) {
            return Ok(postcard::from_bytes(row)?);
        }
        let stored = self.written.tables[table as usize].get(key)?;
        Ok(postcard::from_bytes(Place::of(stored.ok_or_else(|| missing(table, key))?.value())?.1)?)
    }

    pub fn get<T: DeserializeOwned>(&self, table: Table, key: &[u8]) -> Result<Option<T>> {
        self.read(table, key, |bytes| Ok(postcard::from_bytes(bytes)?))
    }

    /// A row that other rows say is there.
    pub fn expect<T: DeserializeOwned>(&self, table: Table, key: &[u8]) -> Result<T> {
        self.get(table, key)?.ok_or_else(|| missing(table, key))
    }

    pub fn get_json<T: DeserializeOwned>(&self, table: Table, at: Position) -> Result<Option<T>> {
        self.read(table, &at.key(), |bytes| Ok(serde_json::from_slice(bytes)?))
    }

    pub fn expect_json<T: DeserializeOwned>(&self, table: Table, at: Position) -> Result<T> {
        self.get_json(table, at)?.ok_or_else(|| missing(table, &at.key()))
    }

    pub fn put(&mut self, table: Table, key: Vec<u8>, value: &impl Serialize) -> Result<()> {
        self.scratch.clear();
        postcard::to_io(value, &mut self.scratch)?;
        self.put_bytes(table, key, self.scratch.clone());
        Ok(())
    }

    pub fn put_json(&mut self, table: Table, at: Position, value: &impl Serialize) -> Result<()> {
        self.put_bytes(table, at.key().into(), serde_json::to_vec(value)?);
        Ok(())
    }

    pub fn remove(&mut self, table: Table, key: Vec<u8>) {
        self.buffer.bytes += key.len();
        self.buffer.rows[table as usize].insert(key, None);
    }

    /// Removes every row of a table.
    pub fn clear(&mut self, table: Table) {
        self.buffer.rows[table as usize].clear();
        self.buffer.cleared[table as usize] = true;
    }

    /// Replaces a record's row by one without content. The next write destroys the old content.
    pub fn erase(&mut self, at: Position, emptied: &Row) -> Result<()> {
        self.buffer.erased.push(at);
        self.put(Table::Records, at.key().into(), emptied)
    }

    /// Up to `limit` rows whose keys start with `prefix` and come after `after`, in key order.
    pub fn scan<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, T)>> {
        let start =
            after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
        let range = (start, Bound::Unbounded);
        let mut found = BTreeMap::new();
        // Each layer gives its first rows that no newer layer hides.
        let mut newer: Vec<&Rows> = Vec::new();
        let shows = |newer: &[&Rows], key: &[u8]| !newer.iter().any(|rows| rows.contains_key(key));
        for buffer in self.buffers() {
            let rows = &buffer.rows[table as usize];
            let within = rows.range::<[u8], _>(range).take_while(|row| row.0.starts_with(prefix));
            let live = within.filter_map(|(key, value)| Some((key, value.as_ref()?)));
            for (key, value) in live.filter(|(key, _)| shows(&newer, key)).take(limit) {
                found.insert(key.clone(), postcard::from_bytes(value)?);
            }
            if buffer.cleared[table as usize] {
                return Ok(found.into_iter().take(limit).collect());
            }
            newer.push(rows);
        }
        let enough = found.len().saturating_add(limit);
        for row in self.written.tables[table as usize].range(range)? {
            let (key, value) = row?;
            if found.len() == enough || !key.value().starts_with(prefix) {
                break;
            }
            if shows(&newer, key.value()) {
                found.insert(key.value().to_vec(), postcard::from_bytes(value.value())?);
            }
        }
        Ok(found.into_iter().take(limit).collect())
    }

    pub fn put_bytes(&mut self, table: Table, key: Vec<u8>, value: Vec<u8>) {
        self.buffer.bytes += key.len() + value.len();
        self.buffer.rows[table as usize].insert(key, Some(value));
    }

    pub fn put_id(&mut self, id: Uuid, at: Position) {
        self.buffer.ids.insert(id.as_u128(), at);
    }

    /// Where the record with this id may be. The caller compares the rows' own ids.
    pub fn candidates(&self, id: Uuid) -> Result<Vec<Position>> {
        let id = id.as_u128();
        match self.buffers().find_map(|buffer| buffer.ids.get(&id)) {
            Some(at) => Ok(vec![*at]),
            None => ids::find(&self.written.tables[Table::Ids as usize], ids::fingerprint(id)),
        }
    }

    /// Bytes of changes that no write has taken up.
    pub fn unwritten_bytes(&self) -> usize {
        self.buffer.bytes
    }

    /// Hands the buffer over to be written, and starts another. [`Self::thaw`] must come next.
    pub fn freeze(&mut self) -> Arc<Buffer> {
        Arc::clone(self.frozen.insert(Arc::new(std::mem::take(&mut self.buffer))))
    }

    /// Reads from `written`, which holds the frozen buffer, from now on.
    pub fn thaw(&mut self, written: Written) {
        (self.written, self.frozen) = (written, None);
    }
}

fn missing(table: Table, key: &[u8]) -> StorageError {
    StorageError(format!("row {} is missing from {table:?}", const_hex::encode(key)))
}
