//! One file of the log: a header, then wal-db records, each a list of changes.
//!
//! ```text
//! header: tag, format version u32, the segment's number u64, salt
//! record: salt, changes
//! ```
//!
//! A record is begun only once the one before is synced. So a broken record is a torn write if no
//! other follows it, and damage if one does. The salt tells which: no client's value can hold it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use serde::{Deserialize, Serialize};
use wal_db::{MemStore, Wal, WalConfig, WalError, WalStore};

use crate::disk::stored::{StoredEntry, StoredLogId, StoredVote};
use crate::disk::unknown_format;
use crate::host::File;

const TAG: [u8; 8] = *b"TRILSLOG";
const VERSION: u32 = 2;
const HEADER: usize = 36;

/// What wal-db puts in front of a record: its length and its CRC-32C.
const FRAMING: usize = 8;

/// Zeros are written this far ahead of small records. A sync that changes neither the file's
/// length nor its blocks takes half the time.
const PREPARED: usize = 256 << 10;

/// A longer record costs less to append than its zeros would cost to write.
const SMALL_RECORD: usize = 16 << 10;

pub(super) type Salt = [u8; 16];

#[derive(Serialize, Deserialize)]
pub(super) enum Change {
    Vote(StoredVote),
    Append(StoredEntry),
    /// Removes every entry after this one.
    Truncate(Option<StoredLogId>),
    /// Removes every entry up to this one.
    Purge(StoredLogId),
    /// Earlier segments end with this entry. It shows the loss of one.
    Follows(StoredLogId),
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub number: u64,
    pub salt: Salt,
}

pub(super) fn damaged(how: &str) -> io::Error {
    io::Error::other(format!("it is damaged: {how}"))
}

fn plain(error: WalError) -> io::Error {
    match error {
        WalError::Io { source, .. } => source,
        other => io::Error::other(other),
    }
}

impl Header {
    fn encode(self) -> Vec<u8> {
        [&TAG[..], &VERSION.to_le_bytes(), &self.number.to_le_bytes(), &self.salt].concat()
    }

    pub fn read(file: &dyn File) -> io::Result<Self> {
        let (mut tag, mut version, mut number, mut salt) = ([0; 8], [0; 4], [0; 8], [0; 16]);
        if file.size()? >= HEADER as u64 {
            file.read(0, &mut tag)?;
            file.read(8, &mut version)?;
            file.read(12, &mut number)?;
            file.read(20, &mut salt)?;
        }
        match u32::from_le_bytes(version) {
            _ if tag != TAG => Err(damaged("it has no header")),
            VERSION => Ok(Self { number: u64::from_le_bytes(number), salt }),
            other => Err(unknown_format(other, VERSION)),
        }
    }

    /// Visits every record of a file, with its offset. Gives where the intact ones end.
    pub fn replay(
        self,
        file: &dyn File,
        visit: impl FnMut(u64, Vec<Change>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let size = file.size()?;
        let end = self.scan(file, HEADER as u64..size, visit)?;
        let mut rest = vec![0; (size - end) as usize];
        file.read(end, &mut rest)?;
        let later = rest.get(FRAMING + 1..).unwrap_or_default();
        // A segment gets its name only once its first record is synced.
        if end == HEADER as u64 || memmem::find(later, &self.salt).is_some() {
            return Err(damaged(&format!("the record at byte {end} does not match its checksum")));
        }
        Ok(end)
    }

    /// Visits the records in `span`, up to the first that is broken. Gives where they end.
    pub fn scan(
        self,
        file: &dyn File,
        span: Range<u64>,
        mut visit: impl FnMut(u64, Vec<Change>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let mut bytes = vec![0; (span.end - span.start) as usize];
        file.read(span.start, &mut bytes)?;
        let longest = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let config = WalConfig::new().with_max_record_size(longest);
        let wal = Wal::with_store_and_config(MemStore::from_bytes(bytes), config).map_err(plain)?;
        for record in wal.iter().map_err(plain)? {
            let record = record.map_err(plain)?;
            let body = record.data().strip_prefix(&self.salt);
            let body = body.ok_or_else(|| damaged("a record does not belong to its header"))?;
            let changes = postcard::from_bytes(body).map_err(io::Error::other)?;
            visit(span.start + record.lsn().get(), changes)?;
        }
        Ok(span.start + wal.len())
    }
}

/// Appends to a segment. After a failure it must not be used again.
pub(super) struct Appender {
    wal: Wal<Tail>,
    file: Arc<dyn File>,
    salt: Salt,
    /// The file's size. Past the records there are only zeros.
    prepared: u64,
}

impl Appender {
    /// Begins a segment in an empty file.
    pub fn create(file: Arc<dyn File>, header: Header) -> io::Result<Self> {
        file.write(0, &header.encode())?;
        Self::at(file, header, HEADER as u64)
    }

    /// Goes on from `end`, and makes what is before it durable.
    pub fn resume(file: Arc<dyn File>, header: Header, end: u64) -> io::Result<Self> {
        file.resize(end)?;
        file.sync()?;
        Self::at(file, header, end)
    }

    fn at(file: Arc<dyn File>, header: Header, end: u64) -> io::Result<Self> {
        let tail = Tail { file: Arc::clone(&file), start: end };
        let config = WalConfig::new().with_max_record_size(u32::MAX);
        let wal = Wal::with_store_and_config(tail, config).map_err(plain)?;
        Ok(Self { wal, file, salt: header.salt, prepared: end })
    }

    pub fn end(&self) -> u64 {
        self.wal.len()
    }

    /// Writes one record and syncs it.
    pub fn append(&mut self, changes: &[Change]) -> io::Result<()> {
        let size = postcard::experimental::serialized_size(changes).map_err(io::Error::other)?;
        let mut record = Vec::with_capacity(self.salt.len() + size);
        record.extend(self.salt);
        postcard::to_io(changes, &mut record).map_err(io::Error::other)?;
        self.wal.append(&record).map(drop).map_err(plain)?;
        if self.end() > self.prepared && size <= SMALL_RECORD {
            self.file.write(self.end(), &vec![0; PREPARED])?;
            self.prepared = self.end() + PREPARED as u64;
        }
        self.wal.sync().map_err(plain)
    }

    /// Ends the file with an empty record, so that damage to the last real one cannot pass for a
    /// torn write.
    pub fn close(mut self) -> io::Result<()> {
        self.prepared = u64::MAX;
        self.append(&[])?;
        self.file.resize(self.end())?;
        self.file.sync()
    }
}

/// A file as a wal-db store that is empty from `start` on. It is only appended to.
struct Tail {
    file: Arc<dyn File>,
    start: u64,
}

impl WalStore for Tail {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> wal_db::Result<()> {
        Ok(self.file.write(offset, bytes)?)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> wal_db::Result<usize> {
        Ok(self.file.read(offset, out).map(|()| out.len())?)
    }

    fn truncate(&self, size: u64) -> wal_db::Result<()> {
        Ok(self.file.resize(size)?)
    }

    fn sync(&self) -> wal_db::Result<()> {
        Ok(self.file.sync()?)
    }

    fn len(&self) -> wal_db::Result<u64> {
        Ok(self.start)
    }

    fn head(&self) -> wal_db::Result<u64> {
        Ok(self.start)
    }
}
