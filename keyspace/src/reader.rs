//! Running read commands against a shared keyspace.

use crate::args::Args;
use crate::command::{Command, Handler};
use crate::database::{Database, Db, Entry};
use crate::history::Watch;
use crate::keyspace::{KeyHash, Keyspace};
use crate::reply::{Refusal, Reply};
use crate::table::{Fields, WARM};

/// One huge `MGET` must not pin its memory.
const KEPT_USES: usize = 1024;

/// What a run of reads learned besides its replies.
#[derive(Debug, Default)]
pub struct Findings {
    /// The replies may be sent once this log index is stable.
    pub depends_on: u64,
    /// Keys that the replies treat as present although their deadline seems to have passed. Only
    /// the log can remove them: apply a [`Batch::sweep`](crate::Batch::sweep), then read again.
    pub due: Vec<(Db, Vec<u8>)>,
    /// Reads that eviction should hear of, through [`Batch::touch`](crate::Batch::touch).
    pub uses: Vec<Use>,
    /// Keys found.
    pub hits: u64,
    /// Keys not found.
    pub misses: u64,
}

impl Findings {
    /// Forgets everything, for the next run.
    #[inline]
    pub fn clear(&mut self) {
        (self.depends_on, self.hits, self.misses) = (0, 0, 0);
        self.due.clear();
        self.uses.clear();
        self.uses.shrink_to(KEPT_USES);
    }
}

/// A read of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub(crate) db: Db,
    pub(crate) hash: u32,
}

/// Reads at one log index.
#[derive(Debug)]
pub struct Reader<'a> {
    pub(crate) keyspace: &'a Keyspace,
    pub(crate) db: Db,
    pub(crate) now: i64,
    findings: &'a mut Findings,
    /// A read of a key is reported if the key is older than this.
    report_age: u32,
}

impl Keyspace {
    /// Starts reading `db`. `now` is the estimate of log time, in milliseconds.
    #[inline]
    pub fn reader<'a>(&'a self, db: Db, now: i64, findings: &'a mut Findings) -> Reader<'a> {
        findings.depends_on = findings.depends_on.max(self.floor);
        Reader { keyspace: self, db, now, findings, report_age: self.state.report_age() }
    }
}

impl<'a> Reader<'a> {
    /// How many keys one call of [`Self::warm`] covers.
    pub const WARM: usize = WARM;

    /// Fetches keys that are about to be read into the CPU cache, all at once.
    pub fn warm<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        self.keyspace.state.warm(self.db, keys);
    }

    /// Moves to another database.
    pub fn select(&mut self, db: Db) {
        self.db = db;
    }

    /// Runs a read command that has passed [`Command::check`]. `args` leaves out its name.
    #[inline]
    pub fn run(&mut self, command: &Command, args: Args<'_>, reply: &mut Reply<'_>) {
        reply.answer(|reply| match command.handler {
            Handler::Read(read) => read(self, args, reply),
            _ => Err(format!("ERR '{}' is not a read command", command.name).into()),
        });
    }

    /// Notes the state of a key for a later transaction.
    pub fn watch(&mut self, key: &[u8]) -> Watch {
        let existed = self.peek(key).is_some();
        Watch { db: self.db, key: key.to_vec(), since: self.keyspace.state.version, existed }
    }

    /// Whether a watched key is unchanged.
    pub fn holds(&mut self, watch: &Watch) -> bool {
        let db = std::mem::replace(&mut self.db, watch.db);
        self.peek(&watch.key);
        self.db = db;
        self.keyspace.state.watch_holds(watch)
    }

    /// Looks a key up without counting that as a use.
    pub(crate) fn peek(&mut self, key: &[u8]) -> Option<Entry<'a>> {
        self.lookup(self.keyspace.state.hash(key), key)
    }

    #[inline]
    pub(crate) fn get(&mut self, key: &[u8]) -> Option<Entry<'a>> {
        let hash = self.keyspace.state.hash(key);
        let Some(entry) = self.lookup(hash, key) else {
            self.findings.misses += 1;
            return None;
        };
        self.findings.hits += 1;
        if self.keyspace.state.clock.wrapping_sub(entry.meta.used) > self.report_age {
            self.findings.uses.push(Use { db: self.db, hash: hash.short() });
        }
        Some(entry)
    }

    #[inline]
    pub(crate) fn string(&mut self, key: &[u8]) -> Result<Option<&'a [u8]>, Refusal> {
        self.get(key).map(Entry::string).transpose()
    }

    pub(crate) fn hash(&mut self, key: &[u8]) -> Result<Option<&'a Fields>, Refusal> {
        self.get(key).map(Entry::hash).transpose()
    }

    /// The whole database, for a read that depends on every key.
    pub(crate) fn database(&mut self) -> &'a Database {
        self.depend_on(self.keyspace.state.version.index());
        &self.keyspace.state.databases[self.db.index()]
    }

    /// Must be called for each entry that a reply shows.
    #[inline]
    pub(crate) fn show(&mut self, entry: &Entry<'_>) {
        self.depend_on(entry.meta.changed.index());
        if entry.meta.is_due(self.now) {
            self.findings.due.push((self.db, entry.key.to_vec()));
        }
    }

    #[inline]
    fn lookup(&mut self, hash: KeyHash, key: &[u8]) -> Option<Entry<'a>> {
        let database = &self.keyspace.state.databases[self.db.index()];
        let entry = database.keys.get(hash.short(), key);
        match &entry {
            Some(entry) => self.show(entry),
            None => {
                let removed = self.keyspace.removals[hash.watermark()];
                self.depend_on(removed.max(database.flushed.index()));
            }
        }
        entry
    }

    #[inline]
    fn depend_on(&mut self, index: u64) {
        self.findings.depends_on = self.findings.depends_on.max(index);
    }
}
