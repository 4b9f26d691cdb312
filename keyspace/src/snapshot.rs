//! Writing the keyspace out and reading it back. All integers are little-endian.
//!
//! ```text
//! snapshot: "TLKS", format u32, header u64 x 9, database x 16, recent x 4
//! database: written, flushed, written before flush, table
//! recent:   highest u64 x 3, table x 2
//! table:    count u64, record*
//! record:   key length u32, value length u32 (all ones: a hash), meta, key, the value or a table
//! ```

use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::database::{Database, Db, KeyMeta};
use crate::history::{History, Recent, Version};
use crate::keyspace::{Hasher, Keyspace, Limits, State};
use crate::limits::{MAX_KEY, MAX_VALUE};
use crate::table::{Boxed, Meta, New, Record, Table, Value, array};

const MAGIC: [u8; 4] = *b"TLKS";
const FORMAT: u32 = 1;
const HASH: u32 = u32::MAX;
const MAX_META: usize = 24;
/// A count alone reserves room for at most this many records, which is 32 MiB.
const MAX_RESERVED: u64 = 1 << 24;

/// The keyspace at one index. It shares its memory with the live one until that changes.
#[derive(Clone)]
pub struct Frozen(State);

/// Why a snapshot could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// Reading failed, or the snapshot ends early.
    #[error("cannot read the keyspace snapshot: {0}")]
    Io(#[from] io::Error),
    /// Another version of Trilease wrote it.
    #[error("the keyspace snapshot has format {0}, and this version reads only format {FORMAT}")]
    Format(u32),
    /// Its content is impossible.
    #[error("the keyspace snapshot is damaged: {0}")]
    Damaged(&'static str),
}

impl Frozen {
    /// Writes the snapshot, through a buffer of its own.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        Encoder { out: BufWriter::with_capacity(1 << 16, out), canonical: false }.state(&self.0)
    }
}

impl std::fmt::Debug for Frozen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Frozen").field(&self.0.version.index()).finish()
    }
}

impl Keyspace {
    /// The present state, at the cost of one reference count for each thousand keys.
    pub fn freeze(&self) -> Frozen {
        Frozen(self.state.clone())
    }

    /// A hash of all that can affect a later entry. Silos at the same index have the same digest.
    pub fn digest(&self) -> [u8; 32] {
        let mut sink = Sink(Sha256::new());
        // A sink cannot fail.
        let _ = Encoder { out: BufWriter::new(&mut sink), canonical: true }.state(&self.state);
        sink.0.finalize().into()
    }

    /// Reads exactly what [`Frozen::write`] wrote, in small reads, so `input` should be buffered.
    ///
    /// `index` is the snapshot's place in the log. If it is lower than the one the snapshot was
    /// taken at, the keys are moving to a new log: they count as written at `index`.
    pub fn load(input: &mut impl Read, index: u64) -> Result<Self, LoadError> {
        let mut head = [0; 8];
        input.read_exact(&mut head)?;
        if head[..4] != MAGIC {
            return Err(LoadError::Damaged("it does not start as one"));
        }
        match u32::from_le_bytes(array(&head[4..])) {
            FORMAT => {}
            other => return Err(LoadError::Format(other)),
        }
        let [seed, memory, evict, version, clock, hand_db, hand, expired, evicted] = words(input)?;
        let mut keyspace = Self::new(seed);
        keyspace.floor = index;
        let Self { state, deadlines, .. } = &mut keyspace;
        let moved = Version(version).index() > index;
        let placed = |version| if moved { Version::start_of(index) } else { Version(version) };
        let hand_db = u8::try_from(hand_db).ok().and_then(Db::new);
        state.hand = (hand_db.ok_or(LoadError::Damaged("no such database"))?, hand as u32);
        state.limits = Limits { memory, evict: evict != 0 };
        (state.version, state.clock) = (placed(version), clock as u32);
        (state.expired, state.evicted) = (expired, evicted);

        let mut decoder = Decoder { input, hasher: state.hasher, buffer: Vec::new() };
        for (database, deadlines) in state.databases.iter_mut().zip(deadlines) {
            let [written, flushed, written_before_flush] = words(decoder.input)?.map(placed);
            let keys = decoder.table(Content::Keys, |hash, meta: &mut KeyMeta| {
                meta.changed = placed(meta.changed.0);
                deadlines.change(hash, None, meta.deadline);
            })?;
            state.memory += keys.weight();
            *database = Database { keys, written, flushed, written_before_flush };
        }
        let history = History {
            deleted: decoder.recent()?,
            lapsed: decoder.recent()?,
            voided: decoder.recent()?,
            claims: decoder.recent()?,
        };
        if !moved {
            state.history = history;
        }
        Ok(keyspace)
    }
}

struct Sink(Sha256);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Encoder<W: Write> {
    out: BufWriter<W>,
    /// Write records by position, which is slower and the same on every silo.
    canonical: bool,
}

impl<W: Write> Encoder<W> {
    fn state(mut self, state: &State) -> io::Result<()> {
        self.out.write_all(&MAGIC)?;
        self.out.write_all(&FORMAT.to_le_bytes())?;
        self.words(&[state.hasher.seed, state.limits.memory, state.limits.evict.into()])?;
        self.words(&[state.version.0, state.clock.into()])?;
        self.words(&[state.hand.0.number().into(), state.hand.1.into()])?;
        self.words(&[state.expired, state.evicted])?;
        for database in &state.databases {
            self.words(&[database.written.0, database.flushed.0, database.written_before_flush.0])?;
            self.table(&database.keys)?;
        }
        let History { deleted, lapsed, voided, claims } = &state.history;
        [deleted, lapsed, voided].into_iter().try_for_each(|recent| self.recent(recent))?;
        self.recent(claims)?;
        self.out.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
    }

    fn words(&mut self, words: &[u64]) -> io::Result<()> {
        words.iter().try_for_each(|word| self.out.write_all(&word.to_le_bytes()))
    }

    fn recent<const N: usize>(&mut self, recent: &Recent<N>) -> io::Result<()> {
        self.words(&recent.highest.map(|version| version.0))?;
        recent.generations.iter().try_for_each(|table| self.table(table))
    }

    fn table<M: Meta>(&mut self, table: &Table<M>) -> io::Result<()> {
        self.words(&[table.len() as u64])?;
        if self.canonical {
            table.ordered(0).try_for_each(|(_, spot)| self.record(table.record(spot)))
        } else {
            table.iter().try_for_each(|record| self.record(record))
        }
    }

    fn record<M: Meta>(&mut self, record: Record<'_, M>) -> io::Result<()> {
        let len = record.string().map_or(HASH, |bytes| bytes.len() as u32);
        let mut head = [0; 8 + MAX_META];
        head[..4].copy_from_slice(&(record.key.len() as u32).to_le_bytes());
        head[4..8].copy_from_slice(&len.to_le_bytes());
        record.meta.store(&mut head[8..][..M::SIZE]);
        self.out.write_all(&head[..8 + M::SIZE])?;
        self.out.write_all(record.key)?;
        match record.value {
            Value::Bytes(bytes) => self.out.write_all(bytes),
            Value::Hash(fields) => self.table(fields),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Keys,
    Fields,
    /// Keys that are hashes already.
    Identities,
}

struct Decoder<'a, R> {
    input: &'a mut R,
    hasher: Hasher,
    buffer: Vec<u8>,
}

impl<R: Read> Decoder<'_, R> {
    fn recent<const N: usize>(&mut self) -> Result<Recent<N>, LoadError> {
        let highest = words(self.input)?.map(Version);
        let mut generation = || self.table(Content::Identities, ignore);
        Ok(Recent { highest, generations: [generation()?, generation()?] })
    }

    fn table<M: Meta>(
        &mut self,
        content: Content,
        mut each: impl FnMut(u32, &mut M),
    ) -> Result<Table<M>, LoadError> {
        let [count] = words(self.input)?;
        let mut table = Table::with_capacity(count.min(MAX_RESERVED) as usize);
        let mut buffer = std::mem::take(&mut self.buffer);
        for _ in 0..count {
            let mut head = [0; 8 + MAX_META];
            self.input.read_exact(&mut head[..8 + M::SIZE])?;
            let [key_len, len] = [0, 4].map(|at| u32::from_le_bytes(array(&head[at..])));
            let is_hash = len == HASH && content == Content::Keys;
            let (key_len, len) = (key_len as usize, if is_hash { 0 } else { len as usize });
            if key_len > MAX_KEY
                || len > MAX_VALUE
                || content == Content::Identities && key_len != 8
            {
                return Err(LoadError::Damaged("a key or value has an impossible length"));
            }
            buffer.resize(key_len + len, 0);
            self.input.read_exact(&mut buffer)?;
            let (key, bytes) = buffer.split_at(key_len);
            let hash = match content {
                Content::Identities => u32::from_le_bytes(array(key)),
                Content::Keys | Content::Fields => self.hasher.hash(key).short(),
            };
            if table.find(hash, key).is_some() {
                return Err(LoadError::Damaged("a key appears twice"));
            }
            let value = match is_hash {
                true => New::Boxed(Boxed::Hash(Arc::new(self.table(Content::Fields, ignore)?))),
                false => New::bytes(bytes),
            };
            let mut meta = M::fetch(&head[8..][..M::SIZE]);
            each(hash, &mut meta);
            table.put(None, hash, key, meta, value);
        }
        self.buffer = buffer;
        Ok(table)
    }
}

fn ignore<M>(_: u32, _: &mut M) {}

fn words<const N: usize>(input: &mut impl Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    input.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}
