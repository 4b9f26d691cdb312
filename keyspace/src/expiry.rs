//! Removing keys whose deadline has passed, earliest first.

use std::collections::btree_map::{BTreeMap, Entry};

use crate::database::Db;
use crate::feed::ChangeKind;
use crate::keyspace::{Keyspace, Stamp};
use crate::limits::MAX_REMOVALS;

/// How many keys of one database have each deadline and hash.
#[derive(Default)]
pub(crate) struct Deadlines {
    counts: BTreeMap<(i64, u32), u32>,
    len: usize,
}

impl Deadlines {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn change(&mut self, hash: u32, from: Option<i64>, to: Option<i64>) {
        if from == to {
            return;
        }
        if let Some(Entry::Occupied(mut count)) = from.map(|from| self.counts.entry((from, hash))) {
            self.len -= 1;
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if let Some(to) = to {
            self.len += 1;
            *self.counts.entry((to, hash)).or_default() += 1;
        }
    }
}

impl Keyspace {
    /// Expires keys that are due at `stamp`, and evicts while over the limit. Each is bounded by
    /// [`MAX_REMOVALS`].
    pub fn tick(&mut self, stamp: Stamp) {
        self.enter(stamp, "", None);
        for _ in 0..MAX_REMOVALS {
            let due = self.earliest().filter(|&(deadline, ..)| deadline <= stamp.time_ms);
            let Some((deadline, hash, db)) = due else { break };
            let keys = &self.state.databases[db.index()].keys;
            let spots = keys.with_hash(hash);
            let spots = spots.filter(|&spot| keys.record(spot).meta.deadline == Some(deadline));
            let Some(spot) = spots.min_by_key(|&spot| keys.record(spot).key) else { break };
            self.remove(db, spot, ChangeKind::Expired);
        }
        self.evict(MAX_REMOVALS);
    }

    /// The log time at which the next [`Self::tick`] has work. It is zero while eviction is behind.
    pub fn next_deadline(&self) -> Option<i64> {
        if self.state.limits.evict && self.state.excess() > 0 {
            return Some(0);
        }
        self.earliest().map(|(deadline, ..)| deadline)
    }

    fn earliest(&self) -> Option<(i64, u32, Db)> {
        let firsts = Db::all().filter_map(|db| {
            let (&(deadline, hash), _) = self.deadlines[db.index()].counts.first_key_value()?;
            Some((deadline, hash, db))
        });
        firsts.min()
    }
}
