//! The state machine and what it holds.

use rapidhash::v3::{RapidSecrets, rapidhash_v3_inline};

use crate::apply::Scratch;
use crate::database::{Database, Db};
use crate::expiry::Deadlines;
use crate::feed::Feed;
use crate::history::{History, Version};
use crate::table::WARM;

/// Absent keys share this many removal watermarks, so a delete delays one in so many misses.
const WATERMARKS: usize = 4096;

/// A log entry's place in order and in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The entry's index.
    pub index: u64,
    /// Milliseconds since the Unix epoch. A later entry may carry an earlier time.
    pub time_ms: i64,
}

/// The part of the cluster's policy that the keyspace enforces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// The most bytes that keys and values may be charged. Zero sets no limit.
    pub memory: u64,
    /// At the limit, evict the least recently used keys instead of refusing writes.
    pub evict: bool,
}

/// What `INFO` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The bytes charged against [`Limits::memory`].
    pub memory: u64,
    /// The limits in force.
    pub limits: Limits,
    /// The keys in each database.
    pub keys: [usize; Db::COUNT],
    /// The keys with a deadline in each database.
    pub expiring: [usize; Db::COUNT],
    /// The keys that have expired since the cluster was created.
    pub expired: u64,
    /// The keys that have been evicted since the cluster was created.
    pub evicted: u64,
}

/// All keys of a silo.
pub struct Keyspace {
    pub(crate) state: State,
    /// Derived from `state`, so no snapshot holds them.
    pub(crate) deadlines: [Deadlines; Db::COUNT],
    /// The index of the last removal among the keys that share each watermark.
    pub(crate) removals: Box<[u64; WATERMARKS]>,
    /// The index of the snapshot that this keyspace was loaded from. Every read depends on it.
    pub(crate) floor: u64,
    pub(crate) feed: Feed,
    pub(crate) scratch: Scratch,
}

/// Everything that a snapshot holds. A clone shares its pages with the original.
#[derive(Clone)]
pub(crate) struct State {
    pub hasher: Hasher,
    pub limits: Limits,
    pub databases: [Database; Db::COUNT],
    pub history: History,
    pub version: Version,
    /// The sum of the databases' weights.
    pub memory: usize,
    /// Counts writes. A key's age for eviction is measured in these.
    pub clock: u32,
    /// The database and position at which the search for a victim goes on.
    pub hand: (Db, u32),
    pub expired: u64,
    pub evicted: u64,
}

/// The keyed hash of keys and fields. rapidhash's V3 output is fixed across versions and platforms.
#[derive(Clone, Copy)]
pub(crate) struct Hasher {
    pub seed: u64,
    secrets: RapidSecrets,
}

impl Hasher {
    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> KeyHash {
        KeyHash(rapidhash_v3_inline::<true, false, true>(bytes, &self.secrets))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct KeyHash(u64);

impl KeyHash {
    /// The part that tables use.
    #[inline]
    pub fn short(self) -> u32 {
        self.0 as u32
    }

    /// Stands for the key and its database where keeping the key would cost too much.
    pub fn identity(self, db: Db) -> u64 {
        self.0.wrapping_add(u64::from(db.number()).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline]
    pub fn watermark(self) -> usize {
        (self.0 >> 32) as usize % WATERMARKS
    }
}

impl State {
    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.hasher.hash(key)
    }

    /// Pulls the first few of `keys` into the CPU cache together.
    pub fn warm<'a>(&self, db: Db, keys: impl Iterator<Item = &'a [u8]>) {
        let table = &self.databases[db.index()].keys;
        // A smaller table stays in the cache by itself.
        if table.len() < 4096 {
            return;
        }
        let (mut hashes, mut len) = ([0; WARM], 0);
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = self.hash(key).short();
            len += 1;
        }
        if len > 1 {
            table.warm(&hashes[..len]);
        }
    }
}

impl Keyspace {
    /// An empty keyspace. `seed` keys its hash: it must be secret, and the same on all silos.
    pub fn new(seed: u64) -> Self {
        Self {
            state: State {
                hasher: Hasher { seed, secrets: RapidSecrets::seed(seed) },
                limits: Limits::default(),
                databases: Default::default(),
                history: History::default(),
                version: Version::default(),
                memory: 0,
                clock: 0,
                hand: Default::default(),
                expired: 0,
                evicted: 0,
            },
            deadlines: Default::default(),
            removals: Box::new([0; WATERMARKS]),
            floor: 0,
            feed: Feed::default(),
            scratch: Scratch::default(),
        }
    }

    /// Changes the limits. Every silo must do so at the same place in the log.
    pub fn set_limits(&mut self, limits: Limits) {
        self.state.limits = limits;
    }

    /// One step of moving every page of `db` to new memory, which changes no content. Pages change
    /// size as keys come and go, and leave holes that the allocator can neither use nor give back.
    /// Begin at 0, and go on with the place that this gives. It stands still while a [`Frozen`](crate::Frozen) lives.
    pub fn defragment(&mut self, db: Db, place: usize) -> Option<usize> {
        self.state.databases[db.index()].keys.relocate(place)
    }

    /// Sizes and counts.
    pub fn usage(&self) -> Usage {
        Usage {
            memory: self.state.memory as u64,
            limits: self.state.limits,
            keys: self.state.databases.each_ref().map(|database| database.keys.len()),
            expiring: self.deadlines.each_ref().map(Deadlines::len),
            expired: self.state.expired,
            evicted: self.state.evicted,
        }
    }
}

impl std::fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Keyspace").field(&self.usage()).finish()
    }
}
