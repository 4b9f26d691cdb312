//! Rows on disk, behind a buffer of the latest ones.
//!
//! The log is what makes an append durable. New rows therefore wait in memory, and reach the file
//! many thousands at a time, sorted, in one transaction that also records how far the log has been
//! applied. After a crash the log is replayed from there.

mod ids;
mod transfer;

use std::collections::BTreeMap;
use std::ops::Bound;

use redb::{CursorError, Database, ReadOnlyTable, ReadableDatabase, ReadableTable};
use redb::{StorageBackend, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub use self::transfer::Dump;
pub(crate) use self::transfer::{adopt_staged, stage};
use crate::StorageError;
use crate::row::Position;

/// Bytes of new rows at which the buffer is written: some 20,000 small records.
const BUFFER_BYTES: usize = 8 << 20;
/// Bytes of the file that are cached: the upper levels of every tree, and the newest ids.
const CACHE_BYTES: usize = 32 << 20;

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
}

/// A copy names a table by its place here, so new ones go last.
const TABLES: [(Table, &str); 10] = [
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
];

fn definition(name: &str) -> TableDefinition<'_, Bytes, Bytes> {
    TableDefinition::new(name)
}

pub(crate) fn open_database(backend: impl StorageBackend) -> Result<Database> {
    let database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(backend)?;
    if database.begin_read()?.list_tables()?.count() < TABLES.len() {
        let transaction = begin_durable(&database)?;
        TABLES
            .iter()
            .try_for_each(|(_, name)| transaction.open_table(definition(name)).map(drop))?;
        transaction.commit()?;
    }
    Ok(database)
}

fn begin_durable(database: &Database) -> Result<WriteTransaction> {
    let mut transaction = database.begin_write()?;
    // Without this, opening after a crash walks the whole file.
    transaction.set_quick_repair(true);
    Ok(transaction)
}

/// The file as of its last commit, and the rows since.
pub(crate) struct Store {
    written: Vec<ReadOnlyTable<Bytes, Bytes>>,
    buffered: [Rows; TABLES.len()],
    buffered_ids: BTreeMap<u128, Position>,
    buffered_bytes: usize,
    scratch: Vec<u8>,
}

impl Store {
    pub fn open(database: &Database) -> Result<Self> {
        let transaction = database.begin_read()?;
        let tables = TABLES.iter().map(|(_, name)| transaction.open_table(definition(name)));
        Ok(Self {
            written: tables.collect::<std::result::Result<_, _>>()?,
            buffered: Default::default(),
            buffered_ids: BTreeMap::new(),
            buffered_bytes: 0,
            scratch: Vec::new(),
        })
    }

    pub fn read<T>(
        &self,
        table: Table,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        if let Some(value) = self.buffered[table as usize].get(key) {
            return value.as_deref().map(decode).transpose();
        }
        self.written[table as usize].get(key)?.map(|value| decode(value.value())).transpose()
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

    #[allow(dead_code)]
    pub fn remove(&mut self, table: Table, key: Vec<u8>) {
        self.buffered_bytes += key.len();
        self.buffered[table as usize].insert(key, None);
    }

    /// Up to `limit` rows whose keys start with `prefix` and come after `after`, in key order.
    #[allow(dead_code)]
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
        let buffered = &self.buffered[table as usize];
        let mut rows = BTreeMap::new();
        for row in self.written[table as usize].range(range)? {
            let (key, value) = row?;
            if rows.len() == limit || !key.value().starts_with(prefix) {
                break;
            }
            if !buffered.contains_key(key.value()) {
                rows.insert(key.value().to_vec(), postcard::from_bytes(value.value())?);
            }
        }
        let newer = buffered.range::<[u8], _>(range).take_while(|(key, _)| key.starts_with(prefix));
        for (key, value) in newer.filter_map(|(k, v)| Some((k, v.as_ref()?))).take(limit) {
            rows.insert(key.clone(), postcard::from_bytes(value)?);
        }
        Ok(rows.into_iter().take(limit).collect())
    }

    fn put_bytes(&mut self, table: Table, key: Vec<u8>, value: Vec<u8>) {
        self.buffered_bytes += key.len() + value.len();
        self.buffered[table as usize].insert(key, Some(value));
    }

    pub fn put_id(&mut self, id: Uuid, at: Position) {
        self.buffered_ids.insert(id.as_u128(), at);
    }

    /// Where the record with this id may be. The caller compares the rows' own ids.
    pub fn candidates(&self, id: Uuid) -> Result<Vec<Position>> {
        match self.buffered_ids.get(&id.as_u128()) {
            Some(at) => Ok(vec![*at]),
            None => ids::find(&self.written[Table::Ids as usize], ids::fingerprint(id.as_u128())),
        }
    }

    pub fn is_full(&self) -> bool {
        self.buffered_bytes >= BUFFER_BYTES
    }

    /// Commits the buffer and `catalog` durably, and returns the store that follows this one.
    pub fn write(&self, database: &Database, catalog: &[u8]) -> Result<Self> {
        let transaction = begin_durable(database)?;
        for ((table, name), rows) in TABLES.iter().zip(&self.buffered) {
            let mut on_disk = transaction.open_table(definition(name))?;
            match table {
                Table::Catalog => drop(on_disk.insert(&[][..], catalog)?),
                Table::Ids => ids::insert(&mut on_disk, &self.buffered_ids)?,
                Table::Records | Table::Members => {
                    let rows = rows.iter().filter_map(|(k, v)| Some((&k[..], v.as_deref()?)));
                    insert_new(&mut on_disk, rows)?;
                }
                _ => {
                    for (key, value) in rows {
                        match value {
                            Some(value) => on_disk.insert(&key[..], &value[..])?,
                            None => on_disk.remove(&key[..])?,
                        };
                    }
                }
            }
        }
        transaction.commit()?;
        Self::open(database)
    }
}

fn missing(table: Table, key: &[u8]) -> StorageError {
    StorageError(format!("row {} is missing from {table:?}", const_hex::encode(key)))
}

/// Inserts sorted rows whose keys are new. A cursor packs each run of neighbours into full pages.
fn insert_new<'a>(
    table: &mut redb::Table<'_, Bytes, Bytes>,
    rows: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> Result<()> {
    let mut rows = rows.peekable();
    while let Some((key, value)) = rows.next() {
        let mut cursor = table.lower_bound_mut(Bound::Included(key))?;
        cursor.insert_before(key, value)?;
        while let Some(&(key, value)) = rows.peek() {
            match cursor.insert_before(key, value) {
                Err(CursorError::UnorderedKey) => break,
                inserted => inserted?,
            }
            rows.next();
        }
        cursor.close()?;
    }
    Ok(())
}
