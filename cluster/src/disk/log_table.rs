//! The `log` file: Raft's vote and entries in redb. Everything here blocks.

use std::io;
use std::ops::Range;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;

use super::stored::{StoredEntry, StoredLogId, StoredVote};
use super::{Backend, in_file, sealed, unknown_format};
use crate::host::Disk;
use crate::raft::{Entry, LogId, Vote};
use crate::{Fault, Refusal};

const NAME: &str = "log";
const VERSION: u32 = 1;
const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const REGISTERS: TableDefinition<&str, &[u8]> = TableDefinition::new("registers");

/// Recent entries are served from memory, so redb needs only its tree's edges.
const CACHE_BYTES: usize = 2 << 20;

/// Purged entries are deleted this many bytes at a time, so that no append waits long behind them.
const SWEEP_BYTES: usize = 256 << 10;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct LogTable(Database);

pub(super) enum Change {
    Vote(Vote),
    Append(Entry),
    /// Removes the entries from this index on.
    Truncate(u64),
    Purge(LogId),
}

/// What the file held when it was opened.
pub(super) struct Contents {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub last: Option<LogId>,
}

fn named<T>(work: impl FnOnce() -> Result<T, Failure>) -> io::Result<T> {
    work().map_err(|error| in_file(NAME, error))
}

fn database(disk: &dyn Disk) -> Result<Database, Failure> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    Ok(builder.create_with_backend(Backend(disk.open(NAME)?))?)
}

fn register<T: DeserializeOwned>(
    registers: &impl ReadableTable<&'static str, &'static [u8]>,
    name: &str,
) -> Result<Option<T>, Failure> {
    Ok(registers.get(name)?.map(|bytes| postcard::from_bytes(bytes.value())).transpose()?)
}

fn decode(bytes: &[u8]) -> Result<Entry, Failure> {
    Ok(postcard::from_bytes::<StoredEntry>(bytes)?.into())
}

impl LogTable {
    pub fn create(disk: &dyn Disk) -> io::Result<()> {
        named(|| {
            let database = database(disk)?;
            let transaction = database.begin_write()?;
            transaction.open_table(ENTRIES)?;
            transaction
                .open_table(REGISTERS)?
                .insert("version", &*postcard::to_stdvec(&VERSION)?)?;
            transaction.commit()?;
            Ok(database.close()?)
        })
    }

    pub fn open(disk: &dyn Disk) -> Result<(Self, Contents), Fault> {
        if !sealed::exists(disk, NAME)? || disk.open(NAME)?.size()? == 0 {
            return Err(Fault::Refused(Refusal::Wiped));
        }
        Ok(named(|| {
            let database = database(disk)?;
            let transaction = database.begin_read()?;
            let registers = transaction.open_table(REGISTERS)?;
            let version = register(&registers, "version")?.unwrap_or(0);
            if version != VERSION {
                return Err(unknown_format(version, VERSION).into());
            }
            let vote = register::<StoredVote>(&registers, "vote")?.map(Vote::from);
            let purged = register::<StoredLogId>(&registers, "purged")?.map(LogId::from);
            let entries = transaction.open_table(ENTRIES)?;
            let last = entries.last()?.map(|(_, bytes)| decode(bytes.value())).transpose()?;
            let last =
                last.map(|entry| entry.log_id).into_iter().chain(purged).max_by_key(|id| id.index);
            Ok((Self(database), Contents { vote, purged, last }))
        })?)
    }

    /// Commits the changes together and syncs them. With `sweep`, also deletes some purged entries
    /// below that index, and says whether more remain.
    pub fn commit<'a>(
        &self,
        changes: impl Iterator<Item = &'a Change>,
        sweep: Option<u64>,
    ) -> io::Result<bool> {
        named(|| {
            let transaction = self.0.begin_write()?;
            let mut entries = transaction.open_table(ENTRIES)?;
            let set = |name: &str, value: Vec<u8>| -> Result<(), Failure> {
                transaction.open_table(REGISTERS)?.insert(name, &*value)?;
                Ok(())
            };
            let mut buffer = Vec::new();
            let mut budget = SWEEP_BYTES;
            for change in changes {
                match change {
                    Change::Vote(vote) => {
                        set("vote", postcard::to_stdvec(&StoredVote::from(*vote))?)?
                    }
                    Change::Purge(id) => {
                        set("purged", postcard::to_stdvec(&StoredLogId::from(*id))?)?
                    }
                    Change::Truncate(from) => entries.retain_in(*from.., |_, _| false)?,
                    Change::Append(entry) => {
                        buffer.clear();
                        postcard::to_io(&StoredEntry::from(entry), &mut buffer)?;
                        entries.insert(entry.log_id.index, &*buffer)?;
                        // Sweeping must outrun appending, or the file would grow for ever.
                        budget += 2 * buffer.len();
                    }
                }
            }
            let mut more = false;
            if let Some(end) = sweep {
                for row in entries.extract_if(..end, |_, _| true)? {
                    budget = budget.saturating_sub(row?.1.value().len() + 256);
                    more = budget == 0;
                    if more {
                        break;
                    }
                }
            }
            drop(entries);
            transaction.commit()?;
            Ok(more)
        })
    }

    /// The entries in `range`, stopping once they pass `limit` bytes.
    pub fn read(&self, range: Range<u64>, limit: usize) -> io::Result<Vec<Entry>> {
        named(|| {
            let (mut found, mut bytes) = (Vec::new(), 0);
            for row in self.0.begin_read()?.open_table(ENTRIES)?.range(range)? {
                let (_, value) = row?;
                found.push(decode(value.value())?);
                bytes += value.value().len();
                if bytes >= limit {
                    break;
                }
            }
            Ok(found)
        })
    }
}
