//! The values of one cache, and the tickets of the loads that may become values.
//!
//! Hits read only the concurrent map. Whatever changes it holds the book's lock, so an
//! invalidation removes a value and voids its ticket in one step. The book numbers its steps, and
//! a load's value is good for exactly the lookups that arrived before the step that voided it.

mod tags;
mod values;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;
use tokio::sync::watch;
use trilease_control::clock::Moment;
use uuid::Uuid;

use self::tags::{RecentTags, TagIndex};
pub(crate) use self::values::{Bound, Entry};
use self::values::{MAX_WEIGHT, Values};
use crate::link::Action;
use crate::link::replica::Follower;
use crate::{CacheKey, Stats};

pub(crate) struct Store<K, V> {
    values: Values<K, V>,
    book: Mutex<Book<K, V>>,
}

struct Book<K, V> {
    step: u64,
    /// The loads that still take waiters.
    loads: HashMap<K, Load<V>>,
    /// The updates in progress on each key.
    marks: HashMap<K, Vec<Uuid>>,
    tags: TagIndex<K>,
    recent_tags: RecentTags,
    stats: Stats,
}

struct Load<V> {
    began: u64,
    outcome: watch::Receiver<Option<Outcome<V>>>,
}

struct Outcome<V> {
    value: V,
    began: u64,
    /// The step from which on the value may be stale, if a waiter can have arrived that late.
    voided: u64,
}

/// One call of `get_or_load`, across its attempts.
pub(crate) struct Lookup {
    /// Whether it passed rule 7, and so may rely on what this process has applied.
    current: bool,
    arrived: Option<u64>,
}

pub(crate) enum Claim<'a, K: CacheKey, V> {
    Hit(V),
    Wait(Waiter<V>),
    Load(Ticket<'a, K, V>),
}

pub(crate) struct Waiter<V> {
    current: bool,
    arrived: u64,
    outcome: watch::Receiver<Option<Outcome<V>>>,
}

/// The right to load a key. Dropping it, by an error, a panic or a cancellation, wakes the waiters.
pub(crate) struct Ticket<'a, K: CacheKey, V> {
    store: &'a Store<K, V>,
    key: K,
    began: u64,
    /// A ticket that is void from the start serves only lookups that arrived before it.
    void: bool,
    outcome: watch::Sender<Option<Outcome<V>>>,
}

impl Lookup {
    pub(crate) fn new(current: bool) -> Self {
        Self { current, arrived: None }
    }
}

impl<K: CacheKey, V: Clone> Store<K, V> {
    pub(crate) fn new(bound: Bound) -> Self {
        let book = Book {
            step: 0,
            loads: HashMap::new(),
            marks: HashMap::new(),
            tags: TagIndex::default(),
            recent_tags: RecentTags::default(),
            stats: Stats::default(),
        };
        Self { values: values::with_bound(bound), book: Mutex::new(book) }
    }

    #[inline]
    pub(crate) fn get<Q>(&self, key: &Q, now: Moment) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let entry = self.values.get(key)?;
        if now < entry.expires {
            return Some(entry.value);
        }
        self.expire(key, now);
        None
    }

    #[cold]
    fn expire<Q>(&self, key: &Q, now: Moment)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let mut book = self.book.lock();
        if let Some((key, _)) = self.values.remove_if(key, |entry| entry.expires <= now) {
            book.tags.remove(&key);
        }
    }

    pub(crate) fn claim(&self, key: K, lookup: &mut Lookup, now: Moment) -> Claim<'_, K, V> {
        let mut book = self.book.lock();
        let arrived = *lookup.arrived.get_or_insert_with(|| book.next_step());
        if lookup.current
            && let Some(entry) = self.values.get(&key)
            && now < entry.expires
        {
            return Claim::Hit(entry.value);
        }
        if let Some(load) = book.loads.get(&key) {
            let outcome = load.outcome.clone();
            return Claim::Wait(Waiter { current: lookup.current, arrived, outcome });
        }
        let began = book.next_step();
        let void = !lookup.current || book.marks.contains_key(&key);
        let (sender, outcome) = watch::channel(None);
        book.loads.insert(key.clone(), Load { began, outcome });
        book.stats.loads += 1;
        Claim::Load(Ticket { store: self, key, began, void, outcome: sender })
    }

    pub(crate) fn stats(&self) -> Stats {
        let book = self.book.lock();
        Stats { entries: self.values.len() as u64, weight: self.values.weight(), ..book.stats }
    }

    fn remove(&self, book: &mut Book<K, V>, key: &K) {
        book.tags.remove(key);
        book.stats.invalidated += u64::from(self.values.remove(key).is_some());
    }

    fn invalidate(&self, book: &mut Book<K, V>, key: &K) {
        book.loads.remove(key);
        self.remove(book, key);
    }

    fn invalidate_all(&self, book: &mut Book<K, V>) {
        book.loads.clear();
        book.tags = TagIndex::default();
        book.stats.invalidated += self.values.len() as u64;
        self.values.clear();
    }
}

/// Only keys that read back as themselves are stored, so text that is no `K` matches nothing here.
fn parse<K: CacheKey>(json: &str) -> Option<K> {
    serde_json::from_str(json).ok()
}

impl<K: CacheKey, V: Clone + Send + Sync> Follower for Store<K, V> {
    fn apply(&self, action: &Action) {
        match action {
            Action::Key(key) => {
                let Some(key) = parse(key) else { return };
                self.invalidate(&mut self.book.lock(), &key);
            }
            Action::Tag(tag) => {
                let mut book = self.book.lock();
                let step = book.next_step();
                book.recent_tags.record(step, tag);
                for key in book.tags.take(tag) {
                    self.remove(&mut book, &key);
                }
            }
            Action::All => self.invalidate_all(&mut self.book.lock()),
            Action::Mark { id, key, .. } => {
                let Some(key) = parse(key) else { return };
                let mut book = self.book.lock();
                self.invalidate(&mut book, &key);
                book.marks.entry(key).or_default().push(*id);
            }
            Action::Unmark { id, key } => {
                let Some(key) = parse(key) else { return };
                let mut book = self.book.lock();
                self.invalidate(&mut book, &key);
                let mut others = book.marks.remove(&key).unwrap_or_default();
                others.retain(|other| other != id);
                if !others.is_empty() {
                    book.marks.insert(key, others);
                }
            }
        }
    }

    fn reset(&self, marks: &mut dyn Iterator<Item = (Uuid, &str)>) {
        let mut marked = HashMap::<K, Vec<Uuid>>::new();
        for (id, key) in marks {
            if let Ok(Some(key)) = std::panic::catch_unwind(|| parse(key)) {
                marked.entry(key).or_default().push(id);
            }
        }
        let mut book = self.book.lock();
        book.marks = marked;
        self.invalidate_all(&mut book);
    }
}

impl<K: Hash + Eq, V> Book<K, V> {
    fn next_step(&mut self) -> u64 {
        self.step += 1;
        self.step
    }

    /// Takes a load out of the book. `false` means that an invalidation already has.
    fn end_load(&mut self, key: &K, began: u64) -> bool {
        self.loads.get(key).is_some_and(|load| load.began == began)
            && self.loads.remove(key).is_some()
    }
}

impl<V: Clone> Waiter<V> {
    /// The load's value, or `None` if there is none that this lookup may use.
    pub(crate) async fn wait(mut self) -> Option<V> {
        let outcome = self.outcome.wait_for(Option::is_some).await.ok()?;
        let outcome = outcome.as_ref()?;
        // A lookup that is cut off cannot know what was invalidated while the load ran.
        let limit = if self.current { outcome.voided } else { outcome.began };
        (self.arrived < limit).then(|| outcome.value.clone())
    }
}

impl<K: CacheKey, V: Clone> Ticket<'_, K, V> {
    pub(crate) fn key(&self) -> &K {
        &self.key
    }

    pub(crate) fn void(&mut self) {
        self.void = true;
    }

    /// Stores `entry` unless the ticket is void, and hands its value to the waiters.
    pub(crate) fn redeem(self, mut entry: Entry<V>, tags: Vec<String>) {
        let (value, began) = (entry.value.clone(), self.began);
        entry.weight = entry.weight.clamp(1, MAX_WEIGHT + 1);
        let mut evicted = Vec::new();
        let mut book = self.store.book.lock();
        let voided = if self.void { Some(began) } else { book.recent_tags.first_hit(began, &tags) };
        if book.end_load(&self.key, began) && voided.is_none() {
            book.tags.insert(&self.key, tags);
            self.store.values.insert_with_lifecycle(self.key.clone(), entry, &mut evicted);
            book.stats.evicted += evicted.len() as u64;
            evicted.iter().for_each(|(key, _)| book.tags.remove(key));
        } else {
            book.stats.void_loads += 1;
        }
        drop(book);
        self.outcome.send_replace(Some(Outcome {
            value,
            began,
            voided: voided.unwrap_or(u64::MAX),
        }));
    }
}

impl<K: CacheKey, V> Drop for Ticket<'_, K, V> {
    fn drop(&mut self) {
        if self.outcome.borrow().is_none() {
            self.store.book.lock().end_load(&self.key, self.began);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tag_index_holds_only_what_the_map_holds() {
        let store = Store::<u32, u32>::new(Bound::Entries(8));
        let expires = Moment::from_nanos(1);
        for key in 0..1000 {
            let Claim::Load(ticket) = store.claim(key, &mut Lookup::new(true), Moment::ZERO) else {
                panic!("{key} was never loaded");
            };
            // Every third is too heavy to be admitted.
            let weight = if key % 3 == 0 { 9 } else { 1 };
            ticket
                .redeem(Entry { value: key, expires, weight }, vec![key.to_string(), "all".into()]);
        }
        assert_eq!(store.book.lock().tags.sizes(), (9, 8));
        assert_eq!((0..1000).filter_map(|key| store.get(&key, expires)).count(), 0);
        assert_eq!(store.book.lock().tags.sizes(), (0, 0));
        assert_eq!(store.stats().entries, 0);
    }
}
