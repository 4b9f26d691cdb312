//! The few ways in which a key can change. Each keeps the deadlines, the memory count, the history
//! and the feed in step, so commands need not.

use std::sync::Arc;

use crate::database::{Db, Entry, KeyMeta};
use crate::feed::ChangeKind;
use crate::keyspace::{Hasher, KeyHash, Keyspace};
use crate::reply::Refusal;
use crate::table::{Boxed, Fields, New, Spot, Table};

/// Changes one database during one log entry.
pub(crate) struct Writer<'a> {
    pub keyspace: &'a mut Keyspace,
    pub db: Db,
    /// The entry's time.
    pub now: i64,
}

/// A key that has been looked up. Any change to another key makes it stale.
pub(crate) struct Place<'k> {
    pub key: &'k [u8],
    pub hash: KeyHash,
    spot: Option<Spot>,
}

impl Place<'_> {
    pub fn exists(&self) -> bool {
        self.spot.is_some()
    }
}

impl Writer<'_> {
    /// Looks a key up, and expires it if its deadline has passed.
    #[inline]
    pub fn open<'k>(&mut self, key: &'k [u8]) -> Place<'k> {
        let hash = self.keyspace.state.hash(key);
        let mut spot = self.keys().find(hash.short(), key);
        if let Some(due) = spot.take_if(|spot| self.keys().record(*spot).meta.is_due(self.now)) {
            self.keyspace.remove(self.db, due, ChangeKind::Expired);
        }
        Place { key, hash, spot }
    }

    #[inline]
    pub fn get(&self, place: &Place<'_>) -> Option<Entry<'_>> {
        place.spot.map(|spot| self.keys().record(spot))
    }

    pub fn string(&self, place: &Place<'_>) -> Result<Option<&[u8]>, Refusal> {
        self.get(place).map(Entry::string).transpose()
    }

    pub fn hash(&self, place: &Place<'_>) -> Result<Option<&Fields>, Refusal> {
        self.get(place).map(Entry::hash).transpose()
    }

    #[inline]
    pub fn deadline(&self, place: &Place<'_>) -> Option<i64> {
        self.get(place)?.meta.deadline
    }

    pub fn hasher(&self) -> Hasher {
        self.keyspace.state.hasher
    }

    /// Stores a value. A deadline that has passed deletes the key instead.
    #[inline]
    pub fn put(&mut self, place: Place<'_>, value: New<'_>, deadline: Option<i64>) {
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            self.delete(place);
            return;
        }
        let meta = self.note_write(&place, deadline);
        self.weighed(|keys| keys.put(place.spot, place.hash.short(), place.key, meta, value));
    }

    /// Stores a string and keeps the key's deadline.
    pub fn update(&mut self, place: Place<'_>, value: &[u8]) {
        let deadline = self.deadline(&place);
        self.put(place, New::bytes(value), deadline);
    }

    /// Changes the deadline of a key that exists. One that has passed deletes the key.
    pub fn set_deadline(&mut self, place: Place<'_>, deadline: Option<i64>) {
        match place.spot {
            Some(spot) if deadline.is_none_or(|deadline| deadline > self.now) => {
                let meta = self.note_write(&place, deadline);
                self.keys_mut().set_meta(spot, meta);
            }
            _ => {
                self.delete(place);
            }
        }
    }

    /// Edits the string at `place`, or an empty one. A long string is edited where it lies.
    pub fn edit_string(&mut self, place: Place<'_>, edit: impl Fn(&mut Vec<u8>)) {
        let edited = self.edit_boxed(&place, |boxed| {
            if let Boxed::Bytes(bytes) = boxed {
                edit(Arc::make_mut(bytes));
            }
        });
        if edited.is_some() {
            let deadline = self.deadline(&place);
            return self.set_deadline(place, deadline);
        }
        let mut bytes = self.string(&place).ok().flatten().unwrap_or_default().to_vec();
        edit(&mut bytes);
        self.update(place, &bytes);
    }

    /// Edits the hash at `place`, or an empty one. A hash left empty is deleted.
    pub fn edit_hash(&mut self, place: Place<'_>, mut edit: impl FnMut(&mut Fields)) {
        let mut emptied = false;
        let edited = self.edit_boxed(&place, |boxed| {
            if let Boxed::Hash(fields) = boxed {
                edit(Arc::make_mut(fields));
                emptied = fields.len() == 0;
            }
        });
        if edited.is_none() {
            let mut fields = Fields::default();
            edit(&mut fields);
            self.put(place, New::Boxed(Boxed::Hash(Arc::new(fields))), None);
        } else if emptied {
            self.delete(place);
        } else {
            let deadline = self.deadline(&place);
            self.set_deadline(place, deadline);
        }
    }

    /// A shared handle to the value at `place`, if it lies outside its page.
    pub fn boxed(&mut self, place: &Place<'_>) -> Option<Boxed> {
        self.edit_boxed(place, |boxed| boxed.clone())
    }

    /// Deletes a key, and says whether it existed. Its tickets are void either way.
    pub fn delete(&mut self, place: Place<'_>) -> bool {
        if let Some(spot) = place.spot {
            self.keyspace.remove(self.db, spot, ChangeKind::Deleted);
        } else {
            let state = &mut self.keyspace.state;
            state.history.voided.put(place.hash.identity(self.db), [state.version.0]);
            self.keyspace.feed.push(self.db, ChangeKind::Voided, place.key);
        }
        place.exists()
    }

    /// Counts as a use of the key, for eviction.
    pub fn touch(&mut self, place: &Place<'_>) {
        if let Some(spot) = place.spot {
            self.keyspace.state.touch(self.db, spot);
        }
    }

    pub fn flush(&mut self, db: Db) {
        let state = &mut self.keyspace.state;
        let database = &mut state.databases[db.index()];
        self.keyspace.feed.sweep(db, database.keys.iter().map(|record| record.key));
        state.memory -= std::mem::take(&mut database.keys).weight();
        database.flushed = state.version;
        database.written_before_flush = database.written;
        self.keyspace.deadlines[db.index()] = Default::default();
        self.keyspace.feed.push(db, ChangeKind::Flushed, &[]);
    }

    #[inline]
    fn note_write(&mut self, place: &Place<'_>, deadline: Option<i64>) -> KeyMeta {
        let before = self.deadline(place);
        let Keyspace { state, deadlines, feed, .. } = &mut *self.keyspace;
        deadlines[self.db.index()].change(place.hash.short(), before, deadline);
        feed.push(self.db, ChangeKind::Written, place.key);
        state.databases[self.db.index()].written = state.version;
        state.clock = state.clock.wrapping_add(1);
        KeyMeta { changed: state.version, deadline, used: state.clock }
    }

    fn edit_boxed<T>(
        &mut self,
        place: &Place<'_>,
        edit: impl FnOnce(&mut Boxed) -> T,
    ) -> Option<T> {
        let spot = place.spot?;
        self.weighed(|keys| keys.edit(spot, edit))
    }

    #[inline]
    fn weighed<T>(&mut self, change: impl FnOnce(&mut Table<KeyMeta>) -> T) -> T {
        self.keyspace.state.memory -= self.keys().weight();
        let result = change(self.keys_mut());
        self.keyspace.state.memory += self.keys().weight();
        result
    }

    #[inline]
    fn keys(&self) -> &Table<KeyMeta> {
        &self.keyspace.state.databases[self.db.index()].keys
    }

    #[inline]
    fn keys_mut(&mut self) -> &mut Table<KeyMeta> {
        &mut self.keyspace.state.databases[self.db.index()].keys
    }
}

impl Keyspace {
    pub(crate) fn remove(&mut self, db: Db, spot: Spot, why: ChangeKind) {
        let state = &mut self.state;
        let keys = &mut state.databases[db.index()].keys;
        let Entry { key, meta, .. } = keys.record(spot);
        let hash = state.hasher.hash(key);
        self.feed.push(db, why, key);
        self.deadlines[db.index()].change(hash.short(), meta.deadline, None);
        self.removals[hash.watermark()] = state.version.index();
        match why {
            ChangeKind::Deleted => state.history.deleted.put(hash.identity(db), [state.version.0]),
            // Only a ticket from before the key was written is affected.
            _ => state.history.lapsed.put(hash.identity(db), [meta.changed.0]),
        }
        state.expired += u64::from(why == ChangeKind::Expired);
        state.evicted += u64::from(why == ChangeKind::Evicted);
        state.memory -= keys.weight();
        keys.remove(spot);
        state.memory += keys.weight();
    }
}
