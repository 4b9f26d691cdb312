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
    /// It was absent and still is, but the fill under way was called off.
    Voided,
}

#[derive(Default)]
pub(crate) struct Feed {
    listening: bool,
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

impl Keyspace {
    /// Turns the recording of [`Self::changes`] on or off. It starts off, also after a load.
    pub fn record_changes(&mut self, on: bool) {
        self.feed.listening = on;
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
