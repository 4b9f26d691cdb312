//! Passing the keyspace's changes on to tracking clients and to clients that wait for a fill.
//!
//! Changes arrive under the silo's write lock and reads register under its read lock, so no change
//! can fall between a read and its registration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use indexmap::IndexMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::watch;
use trilease_cluster::KeyListener;
use trilease_keyspace::{Change, ChangeKind, Db, Keyspace};

use super::limits::MAX_TRACKED;
use super::tracking::{Mailbox, Mode};

/// What a tracked key is charged beside its bytes, and each client that tracks it.
const KEY_WEIGHT: usize = 80;
const CLIENT_WEIGHT: usize = 8;

#[derive(Default)]
pub struct Listener {
    /// Tracking clients and subscriptions. With none, the keyspace records no changes.
    listeners: AtomicUsize,
    tracking: Mutex<Tracking>,
    waiters: Mutex<[IndexMap<Vec<u8>, Waiters>; Db::COUNT]>,
}

/// Those who wait for one key.
#[derive(Default)]
struct Waiters {
    changed: watch::Sender<()>,
    count: usize,
}

#[derive(Default)]
struct Tracking {
    clients: BTreeMap<u64, Client>,
    /// The ids of the clients in `BCAST` mode.
    broadcast: Vec<u64>,
    /// The sorted ids of the clients that have read each key. As in Redis, databases are not told apart.
    readers: IndexMap<Box<[u8]>, SmallVec<[u64; 2]>>,
    weight: usize,
    /// Picks the keys to give up when the table is full.
    hand: usize,
    watchdog_runs: bool,
}

struct Client {
    mailbox: Arc<Mailbox>,
    mode: Mode,
}

impl Listener {
    /// Starts or changes a client's tracking. True if the caller must start the watchdog.
    pub fn enroll(&self, id: u64, mailbox: Arc<Mailbox>, mode: Mode) -> bool {
        let mut tracking = self.tracking.lock();
        let broadcasts = mode.prefixes().is_some();
        if tracking.clients.insert(id, Client { mailbox, mode }).is_none() {
            self.listeners.fetch_add(1, SeqCst);
            tracking.broadcast.extend(broadcasts.then_some(id));
        }
        !std::mem::replace(&mut tracking.watchdog_runs, true)
    }

    pub fn leave(&self, id: u64) {
        let mut tracking = self.tracking.lock();
        tracking.clients.remove(&id);
        tracking.broadcast.retain(|&other| other != id);
        self.listeners.fetch_sub(1, SeqCst);
        if tracking.clients.is_empty() {
            tracking.forget_keys();
        }
    }

    /// Whether the watchdog is still needed. If not, the next client starts another.
    pub fn keep_watchdog(&self) -> bool {
        let mut tracking = self.tracking.lock();
        tracking.watchdog_runs = !tracking.clients.is_empty();
        tracking.watchdog_runs
    }

    pub fn tracking_clients(&self) -> usize {
        self.tracking.lock().clients.len()
    }

    pub fn each_mailbox(&self, post: impl Fn(&Mailbox)) {
        self.tracking.lock().clients.values().for_each(|client| post(&client.mailbox));
    }

    /// Notes that a client has read these keys.
    pub fn track<'k>(&self, id: u64, keys: impl Iterator<Item = &'k [u8]>) {
        let mut tracking = self.tracking.lock();
        for key in keys {
            tracking.track(id, key);
        }
    }

    /// Follows the changes to one key.
    pub fn subscribe(self: &Arc<Self>, db: Db, key: &[u8]) -> Subscription {
        self.listeners.fetch_add(1, SeqCst);
        let mut all = self.waiters.lock();
        let waiters = all[usize::from(db.number())].entry(key.to_vec()).or_default();
        waiters.count += 1;
        let changes = waiters.changed.subscribe();
        Subscription { listener: Arc::clone(self), db, key: key.to_vec(), changes }
    }
}

impl KeyListener for Listener {
    fn is_listening(&self) -> bool {
        self.listeners.load(SeqCst) > 0
    }

    fn changed(&self, keyspace: &Keyspace) {
        let (mut tracking, waiters) = (self.tracking.lock(), self.waiters.lock());
        let mut flushed = false;
        for change in keyspace.changes() {
            let waiters = &waiters[usize::from(change.db.number())];
            match change.kind {
                ChangeKind::Flushed => waiters.values().for_each(wake),
                _ => waiters.get(change.key).into_iter().for_each(wake),
            }
            match change.kind {
                ChangeKind::Voided | ChangeKind::Swept => {}
                // `FLUSHALL` is sixteen flushes, and clients need hear of one.
                ChangeKind::Flushed if flushed => {}
                ChangeKind::Flushed => tracking.flush(),
                _ => tracking.invalidate(change),
            }
            flushed = change.kind == ChangeKind::Flushed;
        }
    }

    fn replaced(&self) {
        self.tracking.lock().flush();
        self.waiters.lock().iter().flat_map(IndexMap::values).for_each(wake);
    }
}

fn wake(waiters: &Waiters) {
    waiters.changed.send_replace(());
}

impl Tracking {
    fn track(&mut self, id: u64, key: &[u8]) {
        let at = self.readers.get_index_of(key).unwrap_or_else(|| {
            self.weight += KEY_WEIGHT + key.len();
            self.readers.insert_full(key.into(), SmallVec::new()).0
        });
        let ids = &mut self.readers[at];
        if let Err(place) = ids.binary_search(&id) {
            self.weight -= ids.len() * CLIENT_WEIGHT;
            ids.insert(place, id);
            // Clients that have left are dropped whenever the list is about to grow.
            if ids.len() == ids.capacity() {
                ids.retain(|id| self.clients.contains_key(id));
            }
            self.weight += ids.len() * CLIENT_WEIGHT;
        }
        while self.weight > MAX_TRACKED {
            self.hand = (self.hand + 1) % self.readers.len();
            self.untrack(self.hand, None);
        }
    }

    fn invalidate(&mut self, change: Change<'_>) {
        if let Some(at) = self.readers.get_index_of(change.key) {
            self.untrack(at, change.client);
        }
        for (id, client) in self.broadcast.iter().filter_map(|id| self.clients.get_key_value(id)) {
            if client
                .mode
                .prefixes()
                .into_iter()
                .flatten()
                .any(|prefix| change.key.starts_with(prefix))
            {
                client.tell(*id, change.key, change.client);
            }
        }
    }

    /// Invalidates the key at `at` for all who read it. `writer` is the client that changed it.
    fn untrack(&mut self, at: usize, writer: Option<u64>) {
        let Some((key, ids)) = self.readers.swap_remove_index(at) else { return };
        self.weight -= KEY_WEIGHT + key.len() + ids.len() * CLIENT_WEIGHT;
        for (id, client) in ids.iter().filter_map(|id| self.clients.get_key_value(id)) {
            if client.mode.prefixes().is_none() {
                client.tell(*id, &key, writer);
            }
        }
    }

    fn flush(&mut self) {
        self.forget_keys();
        self.clients.values().for_each(|client| client.mailbox.flush());
    }

    fn forget_keys(&mut self) {
        (self.readers, self.weight) = Default::default();
    }
}

impl Client {
    fn tell(&self, id: u64, key: &[u8], writer: Option<u64>) {
        if !(self.mode.no_loop && writer == Some(id)) {
            self.mailbox.invalidate(key);
        }
    }
}

pub struct Subscription {
    listener: Arc<Listener>,
    db: Db,
    key: Vec<u8>,
    changes: watch::Receiver<()>,
}

impl Subscription {
    /// Waits for the first change since the subscription began.
    pub async fn changed(&mut self) {
        drop(self.changes.changed().await);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut waiters = self.listener.waiters.lock();
        let waiters = &mut waiters[usize::from(self.db.number())];
        if let Some((at, _, Waiters { count, .. })) = waiters.get_full_mut(&self.key) {
            *count -= 1;
            if *count == 0 {
                waiters.swap_remove_index(at);
            }
        }
        self.listener.listeners.fetch_sub(1, SeqCst);
    }
}
