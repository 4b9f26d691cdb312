//! Whether a key has changed since a given moment, for `WATCH` and fill tickets.
//!
//! A key that exists carries its last change. For absent keys the answer comes from bounded tables
//! of recent removals. They are replicated, so all silos answer alike, and they err only towards
//! "changed".

use crate::database::Db;
use crate::keyspace::{KeyHash, State};
use crate::table::{New, Table};

/// Records in one generation of a [`Recent`]. At 20,000 deletes a second, a ticket outlives at
/// least 6 s of them; both generations together take about 8 MB.
const GENERATION: usize = 1 << 17;

/// A moment in the log: an entry's index, and how many tickets that entry had issued by then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u64);

impl Version {
    const STEP_BITS: u32 = 16;

    pub fn start_of(index: u64) -> Self {
        Self(index << Self::STEP_BITS)
    }

    #[inline]
    pub fn index(self) -> u64 {
        self.0 >> Self::STEP_BITS
    }

    /// A version that every later change exceeds, even one in the same entry.
    pub fn mark(&mut self) -> Self {
        if Self(self.0.wrapping_add(1)).index() == self.index() {
            self.0 += 1;
        }
        Self(self.0.saturating_sub(1))
    }
}

/// The latest records about keys, by key identity. The first word of each is a [`Version`].
#[derive(Clone, Default)]
pub(crate) struct Recent<const N: usize> {
    /// The generation being filled, then the one before.
    pub generations: [Table<[u64; N]>; 2],
    /// The highest version in each generation, then in all that were dropped.
    pub highest: [Version; 3],
}

impl<const N: usize> Recent<N> {
    pub fn get(&self, identity: u64) -> Option<[u64; N]> {
        let key = identity.to_le_bytes();
        self.generations.iter().find_map(|table| Some(table.get(identity as u32, &key)?.meta))
    }

    pub fn put(&mut self, identity: u64, words: [u64; N]) {
        if self.generations[0].len() >= GENERATION {
            self.generations[1] =
                std::mem::replace(&mut self.generations[0], Table::with_capacity(GENERATION));
            let [current, previous, dropped] = self.highest;
            self.highest = [Version::default(), current, previous.max(dropped)];
        }
        let (table, key) = (&mut self.generations[0], identity.to_le_bytes());
        table.put(
            table.find(identity as u32, &key),
            identity as u32,
            &key,
            words,
            New::Inline(&[]),
        );
        self.highest[0] = self.highest[0].max(Version(words[0]));
    }

    /// Whether the key may have a record newer than `since`.
    fn may_follow(&self, identity: u64, since: Version) -> bool {
        self.highest[2] > since || self.get(identity).is_some_and(|words| words[0] > since.0)
    }
}

/// Each cause has a table of its own, so a mass expiry cannot push out the deletes.
#[derive(Clone, Default)]
pub(crate) struct History {
    /// When a key was deleted.
    pub deleted: Recent<1>,
    /// When a key was last written before it expired or was evicted.
    pub lapsed: Recent<1>,
    /// When a key was deleted while absent, which voids tickets and leaves watches alone.
    pub voided: Recent<1>,
    /// Who is loading a key: the ticket, and the log times at which the turn began and ends.
    pub claims: Recent<3>,
}

/// A key as `WATCH` saw it.
#[derive(Clone, Debug)]
pub struct Watch {
    pub(crate) db: Db,
    pub(crate) key: Vec<u8>,
    pub(crate) since: Version,
    pub(crate) existed: bool,
}

impl State {
    pub fn watch_holds(&self, watch: &Watch) -> bool {
        let hash = self.hash(&watch.key);
        let database = &self.databases[watch.db.index()];
        match database.keys.get(hash.short(), &watch.key) {
            Some(entry) => entry.meta.changed <= watch.since,
            None => {
                !watch.existed
                    && database.written_before_flush <= watch.since
                    && !self.removed_since(hash.identity(watch.db), watch.since)
            }
        }
    }

    /// Whether an absent key has been left alone since `ticket`.
    pub fn ticket_holds(&self, db: Db, hash: KeyHash, ticket: Version) -> bool {
        self.databases[db.index()].flushed <= ticket
            && !self.removed_since(hash.identity(db), ticket)
            && !self.history.voided.may_follow(hash.identity(db), ticket)
    }

    fn removed_since(&self, identity: u64, since: Version) -> bool {
        self.history.deleted.may_follow(identity, since)
            || self.history.lapsed.may_follow(identity, since)
    }
}
