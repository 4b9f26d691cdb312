//! The changes that the last batch or tick made, for tracking clients, fill waiters and the audit.

use std::ops::Range;

use crate::database::Db;
use crate::keyspace::Keyspace;

/// The buffers keep this much between batches; one huge batch must not pin its memory.
const KEPT: usize = 1 << 16;

/// One change to one key, or the flush of one database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    /// The database.
    pub db: Db,
    /// The key. Empty for a flush.
    pub key: &'a [u8],
    /// What happened.
    pub kind: ChangeKind,
    /// The user who made the change. Empty for an expiry or an eviction.
    pub who: &'a str,
    /// The connection that made the change, if it is one of this silo's.
    pub client: Option<u64>,
}

/// What happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// Its value or deadline was set.
    Written,
    /// A command removed it.
    Deleted,
    /// Its deadline passed.
    Expired,
    /// It was removed to make room.
    Evicted,
    /// Its whole database was emptied.
    Flushed,
    /// It has an audited prefix, and went with the flush that follows.
    Swept,
    /// It was absent and still is, but the fill under way was called off.
    Voided,
}

#[derive(Default)]
pub(crate) struct Feed {
    listening: bool,
    recording: bool,
    audited: Vec<String>,
    who: String,
    client: Option<u64>,
    keys: Vec<u8>,
    changes: Vec<(Db, ChangeKind, Range<usize>)>,
}

impl Feed {
    #[inline]
    pub fn restart(&mut self, who: &str, client: Option<u64>) {
        if !self.changes.is_empty() {
            self.keys.clear();
            self.keys.shrink_to(KEPT);
            self.changes.clear();
            self.changes.shrink_to(KEPT);
        }
        if self.listening {
            who.clone_into(&mut self.who);
            self.client = client;
        }
    }

    #[inline]
    pub fn push(&mut self, db: Db, kind: ChangeKind, key: &[u8]) {
        if self.listening {
            let start = self.keys.len();
            self.keys.extend_from_slice(key);
            self.changes.push((db, kind, start..self.keys.len()));
        }
    }
}

impl Feed {
    /// Names the audited ones among the keys that a flush removes, in an order that all silos share.
    pub fn sweep<'a>(&mut self, db: Db, keys: impl Iterator<Item = &'a [u8]>) {
        if !self.audited.is_empty() {
            let mut swept: Vec<_> = keys.filter(|key| self.audits(key)).collect();
            swept.sort_unstable();
            swept.into_iter().for_each(|key| self.push(db, ChangeKind::Swept, key));
        }
    }

    fn audits(&self, key: &[u8]) -> bool {
        self.audited.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
    }
}

impl Keyspace {
    /// Sets the prefixes of [`Self::audited_changes`]. While there are any, changes are recorded.
    pub fn set_audited(&mut self, prefixes: &[String]) {
        self.feed.audited = prefixes.to_vec();
        self.record_changes(self.feed.recording);
    }

    /// Those of [`Self::changes`] whose key has an audited prefix.
    pub fn audited_changes(&self) -> impl Iterator<Item = Change<'_>> {
        let any = if self.feed.audited.is_empty() { 0 } else { usize::MAX };
        self.changes().take(any).filter(|change| self.feed.audits(change.key))
    }

    /// Turns the recording of [`Self::changes`] on or off. It starts off, also after a load.
    pub fn record_changes(&mut self, on: bool) {
        self.feed.recording = on;
        self.feed.listening = on || !self.feed.audited.is_empty();
    }

    /// What the last [`Self::apply`] or [`Self::tick`] changed, in order. Apart from
    /// [`Change::client`], it is the same on every silo that records.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = Change<'_>> + Clone {
        let feed = &self.feed;
        feed.changes.iter().map(|&(db, kind, ref key)| {
            let (who, client) = match kind {
                ChangeKind::Expired | ChangeKind::Evicted => ("", None),
                _ => (feed.who.as_str(), feed.client),
            };
            Change { db, key: &feed.keys[key.clone()], kind, who, client }
        })
    }
}
