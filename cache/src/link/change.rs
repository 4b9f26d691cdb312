//! What travels through the log, and the little state that it leaves behind.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Error;

/// The longest name of a cache, in bytes. Every change carries one.
pub(crate) const MAX_NAME: usize = 255;
/// The longest tag, or key in its JSON form, in bytes: enough for a long URL.
pub(crate) const MAX_KEY: usize = 4096;
/// The longest deadline of an update. It bounds how long a dead process keeps a key uncached.
pub(crate) const MAX_DEADLINE: Duration = Duration::from_secs(3600);
/// The most updates in progress in a cluster: far more than a database has connections.
pub const MAX_MARKS: usize = 16_384;

/// One invalidation. Applying it twice is harmless, so it may be resent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The name of the caches that it concerns.
    pub cache: String,
    /// What it does to them.
    pub action: Action,
}

/// What a [`Change`] does. Keys are in their JSON form. This is stored, so variants only get added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Invalidates a key.
    Key(String),
    /// Invalidates whatever has a tag.
    Tag(String),
    /// Invalidates everything.
    All,
    /// Invalidates a key and keeps it out of every cache until [`Action::Unmark`].
    Mark {
        /// The update.
        id: Uuid,
        /// Its key.
        key: String,
        /// How long the silos wait for its end before they end it themselves.
        deadline: Duration,
    },
    /// Ends a mark, if it still stands, and invalidates its key.
    Unmark {
        /// The update.
        id: Uuid,
        /// Its key.
        key: String,
    },
}

impl Change {
    /// Refuses a change that is past a limit.
    pub fn check(&self) -> Result<(), Error> {
        check_length("a cache's name", &self.cache, MAX_NAME)?;
        match &self.action {
            Action::Mark { deadline, .. } if *deadline > MAX_DEADLINE => Err(Error::Invalid(
                format!("an update's deadline is {deadline:?}; the limit is {MAX_DEADLINE:?}"),
            )),
            Action::Key(key) | Action::Mark { key, .. } | Action::Unmark { key, .. } => {
                check_length("a key's JSON form", key, MAX_KEY)
            }
            Action::Tag(tag) => check_length("a tag", tag, MAX_KEY),
            Action::All => Ok(()),
        }
    }

    /// Roughly the bytes that it takes, in memory or encoded, and never fewer than encoded.
    pub fn size(&self) -> usize {
        let text = match &self.action {
            Action::Key(text) | Action::Tag(text) => text.len(),
            Action::Mark { key, .. } | Action::Unmark { key, .. } => key.len(),
            Action::All => 0,
        };
        size_of::<Self>() + self.cache.len() + text
    }
}

pub(crate) fn check_length(what: &str, text: &str, limit: usize) -> Result<(), Error> {
    match text.len() {
        length if length <= limit => Ok(()),
        length => Err(Error::Invalid(format!("{what} has {length} bytes; the limit is {limit}"))),
    }
}

/// A key that an update is changing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The name of its caches.
    pub cache: String,
    /// The key in its JSON form.
    pub key: String,
    /// The update's deadline.
    pub deadline: Duration,
}

/// What all changes so far add up to. It is part of the replicated state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journal {
    serial: u64,
    marks: BTreeMap<Uuid, Mark>,
}

impl Journal {
    /// How many changes have been applied. Attached caches count in this, where silos count in
    /// log indexes, so writes to the keyspace never concern them and a gap is plain to see.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The updates in progress.
    pub fn marks(&self) -> &BTreeMap<Uuid, Mark> {
        &self.marks
    }

    /// Applies a change and returns its serial, or `None`, with no effect, for a mark too many.
    pub fn apply(&mut self, change: &Change) -> Option<u64> {
        match &change.action {
            Action::Mark { id, key, deadline } if !self.marks.contains_key(id) => {
                if self.marks.len() >= MAX_MARKS {
                    return None;
                }
                let (cache, key) = (change.cache.clone(), key.clone());
                self.marks.insert(*id, Mark { cache, key, deadline: *deadline });
            }
            Action::Unmark { id, .. } => drop(self.marks.remove(id)),
            _ => {}
        }
        self.serial += 1;
        Some(self.serial)
    }
}
