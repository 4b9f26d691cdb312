//! A ledger's two files, and all that writes to them.

use std::ops::Bound;
use std::sync::Arc;

use redb::{CursorError, Database, Durability, ReadOnlyTable, ReadableDatabase};
use redb::{TableError, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::contents::{self, Contents, Place};
use super::files::discard;
use super::pages::{self, Pages};
use super::transfer::Piece;
use super::{Buffer, Bytes, Dump, Files, LEDGER_FILE, Result, TABLES, Table, definition, ids};
use crate::StorageError;

/// A copy that is arriving, until it is whole and takes the name [`LEDGER_FILE`].
const INCOMING: &str = "ledger.incoming";

/// The table of what is true of these files only, and so is never copied.
const LOCAL: &str = "local";

/// Bytes of the file that are cached: the upper levels of every tree, and the newest ids.
const CACHE_BYTES: usize = 32 << 20;

/// The one row of [`LOCAL`].
#[derive(Serialize, Deserialize)]
struct Local {
    /// Which of the two content files goes with these rows.
    second: bool,
    end: u64,
    /// What the last commit erased. It is cleared after the commit, and again after a crash.
    erased: Vec<Place>,
}

pub(crate) struct Volume {
    database: Database,
    contents: Arc<Contents>,
    local: Local,
}

/// The files as of one commit.
pub(crate) struct Written {
    pub(super) tables: Vec<ReadOnlyTable<Bytes, Bytes>>,
    /// Absent in format 1, whose rows hold their contents.
    pub(super) contents: Option<Arc<Contents>>,
}

fn content_file(second: bool) -> &'static str {
    contents::NAMES[usize::from(second)]
}

fn open_database(file: Box<dyn redb::StorageBackend>) -> Result<Database> {
    Ok(Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(Pages::new(file))?)
}

impl Volume {
    /// Opens the ledger's files. It makes them if there are none, and migrates format 1.
    pub fn open(files: &dyn Files) -> Result<Self> {
        let file = files.open(LEDGER_FILE)?;
        if !pages::LABEL.is_on(&*file, LEDGER_FILE)? {
            let old = (file.len()? > 0).then(|| super::version1::open(file)).transpose()?;
            let mut new = Self::begin(files, false)?;
            if let Some(old) = old {
                let mut dump = Dump::of(Written::of(&old, None)?);
                while let Some(piece) = dump.next_piece()? {
                    new.stage(&Piece::decode(&piece)?)?;
                }
            }
            new.take_over(files)?;
            return Ok(new);
        }
        // redb would take a file that was cut back to its label for a new one.
        let cut = || StorageError::damaged(LEDGER_FILE, "it has no rows");
        let database = open_database(file)?;
        let local = database.begin_read()?.open_table(definition(LOCAL)).map_err(|e| match e {
            TableError::TableDoesNotExist(_) => cut(),
            other => other.into(),
        })?;
        let row = redb::ReadableTable::get(&local, &[][..])?.ok_or_else(cut)?;
        let local: Local = postcard::from_bytes(row.value())?;
        let contents = Arc::new(Contents::open(files, content_file(local.second), local.end)?);
        let mut volume = Self { database, contents, local };
        volume.shred()?;
        volume.discard_others(files)?;
        Ok(volume)
    }

    /// Empty files, beside these, for a copy to arrive in.
    pub fn begin_next(&self, files: &dyn Files) -> Result<Self> {
        Self::begin(files, !self.local.second)
    }

    fn begin(files: &dyn Files, second: bool) -> Result<Self> {
        discard(files, &[INCOMING, content_file(second)])?;
        let file = files.open(INCOMING)?;
        pages::LABEL.write(&*file)?;
        Ok(Self {
            database: open_database(file)?,
            contents: Arc::new(Contents::create(files, content_file(second))?),
            local: Local { second, end: Contents::EMPTY, erased: Vec::new() },
        })
    }

    /// Removes a copy that was arriving, or the files that these replaced.
    pub fn discard_others(&self, files: &dyn Files) -> Result<()> {
        Ok(discard(files, &[INCOMING, content_file(!self.local.second)])?)
    }

    /// Adds a piece of a copy. It is durable only after [`Self::take_over`].
    pub fn stage(&mut self, piece: &Piece<'_>) -> Result<()> {
        let unknown = || StorageError(format!("no table {}", piece.table));
        let (table, name) = TABLES.get(piece.table).ok_or_else(unknown)?;
        let mut transaction = self.database.begin_write()?;
        transaction.set_durability(Durability::None)?;
        let mut on_disk = transaction.open_table(definition(name))?;
        let rows = piece.rows.iter().map(|(key, value)| (&key[..], &value[..]));
        match table {
            Table::Records => self.insert_records(&mut on_disk, rows)?,
            _ => insert_new(&mut on_disk, rows)?,
        }
        drop(on_disk);
        Ok(transaction.commit()?)
    }

    /// Makes these the ledger's files, durably and at once.
    pub fn take_over(&mut self, files: &dyn Files) -> Result<()> {
        self.write(&Buffer::default())?;
        // The contents must have their name before any rows that need them have theirs.
        files.sync()?;
        files.rename(INCOMING, LEDGER_FILE)?;
        files.sync()?;
        self.discard_others(files)
    }

    /// Commits the buffer durably, then clears the contents that it erased.
    pub fn write(&mut self, buffer: &Buffer) -> Result<()> {
        let mut transaction = self.database.begin_write()?;
        // Without this, opening after a crash walks the whole file.
        transaction.set_quick_repair(true);
        for (table, name) in TABLES {
            self.write_table(&transaction, table, name, buffer)?;
        }
        let local = postcard::to_stdvec(&self.local)?;
        transaction.open_table(definition(LOCAL))?.insert(&[][..], &local[..])?;
        transaction.commit()?;
        self.shred()
    }

    fn write_table(
        &mut self,
        transaction: &WriteTransaction,
        table: Table,
        name: &str,
        buffer: &Buffer,
    ) -> Result<()> {
        if buffer.cleared[table as usize] {
            transaction.delete_table(definition(name))?;
        }
        let mut on_disk = transaction.open_table(definition(name))?;
        let rows = &buffer.rows[table as usize];
        let new = rows.iter().filter_map(|(key, value)| Some((&key[..], value.as_deref()?)));
        match table {
            Table::Ids => ids::insert(&mut on_disk, &buffer.ids),
            Table::Members => insert_new(&mut on_disk, new),
            Table::Records => {
                for at in &buffer.erased {
                    if let Some(old) = on_disk.remove(&at.key()[..])? {
                        self.local.erased.push(Place::of(old.value())?.0);
                    }
                }
                self.insert_records(&mut on_disk, new)
            }
            _ => rows.iter().try_for_each(|(key, value)| {
                match value {
                    Some(value) => on_disk.insert(&key[..], &value[..])?,
                    None => on_disk.remove(&key[..])?,
                };
                Ok(())
            }),
        }
    }

    fn insert_records<'a>(
        &mut self,
        table: &mut redb::Table<'_, Bytes, Bytes>,
        rows: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<()> {
        let stored = self.contents.take(&mut self.local.end, rows)?;
        insert_new(table, stored.iter().map(|(key, value)| (*key, &value[..])))
    }

    fn shred(&mut self) -> Result<()> {
        self.contents.shred(&std::mem::take(&mut self.local.erased))
    }

    pub fn written(&self) -> Result<Written> {
        Written::of(&self.database, Some(Arc::clone(&self.contents)))
    }
}

impl Written {
    /// Takes the tables up to the first that the file lacks, as an older format does.
    fn of(database: &Database, contents: Option<Arc<Contents>>) -> Result<Self> {
        let (transaction, mut tables) = (database.begin_read()?, Vec::new());
        for (_, name) in TABLES {
            match transaction.open_table(definition(name)) {
                Err(TableError::TableDoesNotExist(_)) if contents.is_none() => break,
                table => tables.push(table?),
            }
        }
        Ok(Self { tables, contents })
    }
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
