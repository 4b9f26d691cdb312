//! Which values have which tags, and which tags were invalidated during which loads.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

/// Tag invalidations kept for the loads in flight. A tagged load that outlasts them is void.
const MAX_RECENT: usize = 4096;

pub(super) struct TagIndex<K> {
    keys_of: HashMap<String, HashSet<K>>,
    tags_of: HashMap<K, Vec<String>>,
}

impl<K> Default for TagIndex<K> {
    fn default() -> Self {
        Self { keys_of: HashMap::new(), tags_of: HashMap::new() }
    }
}

impl<K: Hash + Eq + Clone> TagIndex<K> {
    pub(super) fn insert(&mut self, key: &K, tags: Vec<String>) {
        self.remove(key);
        if !tags.is_empty() {
            for tag in &tags {
                self.keys_of.entry(tag.clone()).or_default().insert(key.clone());
            }
            self.tags_of.insert(key.clone(), tags);
        }
    }

    pub(super) fn remove(&mut self, key: &K) {
        for tag in self.tags_of.remove(key).into_iter().flatten() {
            if let Some(keys) = self.keys_of.get_mut(&tag) {
                keys.remove(key);
                if keys.is_empty() {
                    self.keys_of.remove(&tag);
                }
            }
        }
    }

    /// The keys that have `tag`. The caller removes each.
    pub(super) fn take(&mut self, tag: &str) -> HashSet<K> {
        self.keys_of.remove(tag).unwrap_or_default()
    }

    #[cfg(test)]
    pub(super) fn sizes(&self) -> (usize, usize) {
        (self.keys_of.len(), self.tags_of.len())
    }
}

/// A load's tags are known only when it ends, so it then looks back at what it has missed.
#[derive(Default)]
pub(super) struct RecentTags {
    recent: VecDeque<(u64, String)>,
    /// The step of the latest invalidation that is no longer kept.
    forgotten: u64,
}

impl RecentTags {
    pub(super) fn record(&mut self, step: u64, tag: &str) {
        if self.recent.len() == MAX_RECENT
            && let Some((oldest, _)) = self.recent.pop_front()
        {
            self.forgotten = oldest;
        }
        self.recent.push_back((step, tag.to_owned()));
    }

    /// The first step from `since` on at which one of `tags` may have been invalidated.
    pub(super) fn first_hit(&self, since: u64, tags: &[String]) -> Option<u64> {
        if tags.is_empty() {
            return None;
        }
        if self.forgotten > since {
            return Some(since);
        }
        let later = self.recent.range(self.recent.partition_point(|(step, _)| *step < since)..);
        let mut later = later.peekable();
        later.peek()?;
        let tags: HashSet<&String> = tags.iter().collect();
        later.find(|(_, tag)| tags.contains(tag)).map(|(step, _)| *step)
    }
}
