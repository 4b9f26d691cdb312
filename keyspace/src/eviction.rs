//! The memory limit: refusing writes, or evicting keys that have not been used lately.
//!
//! A hand sweeps all keys in position order, and the oldest of each few it passes is evicted. Age is
//! counted in writes. Reads are local, so each silo reports them through the log, but only for keys
//! old enough for that to matter. A hot key thus costs a few reports each time the cache turns over.

use crate::database::Db;
use crate::feed::ChangeKind;
use crate::keyspace::{Keyspace, State};
use crate::limits::MAX_VALUE;
use crate::reader::Use;
use crate::table::Spot;

/// The keys among which each victim is chosen.
const SAMPLE: usize = 12;
/// The most keys that one write evicts. Ticks do the rest.
const EVICTIONS_PER_WRITE: usize = 32;
/// A key is young for as many writes as this fraction of all keys.
const YOUNG: usize = 16;
/// How far a transaction under way, or writes that outrun eviction, may overshoot the limit.
const MAX_EXCESS: u64 = 2 * MAX_VALUE as u64;

impl State {
    /// The bytes by which the keyspace is over its limit.
    #[inline]
    pub fn excess(&self) -> u64 {
        if self.limits.memory == 0 {
            0
        } else {
            (self.memory as u64).saturating_sub(self.limits.memory)
        }
    }

    pub fn is_far_over(&self) -> bool {
        self.excess() > MAX_EXCESS
    }

    /// The age above which a read of a key is worth reporting.
    #[inline]
    pub fn report_age(&self) -> u32 {
        if !self.limits.evict || self.limits.memory == 0 {
            return u32::MAX;
        }
        u32::try_from(self.key_count() / YOUNG).unwrap_or(u32::MAX)
    }

    pub fn touch(&mut self, db: Db, spot: Spot) {
        if self.limits.evict {
            let keys = &mut self.databases[db.index()].keys;
            let mut meta = keys.record(spot).meta;
            meta.used = self.clock;
            keys.set_meta(spot, meta);
        }
    }

    pub fn note_use(&mut self, Use { db, hash }: Use) {
        let spots = self.databases[db.index()].keys.with_hash(hash);
        for spot in spots.collect::<smallvec::SmallVec<[Spot; 2]>>() {
            self.touch(db, spot);
        }
    }

    fn key_count(&self) -> usize {
        self.databases.iter().map(|database| database.keys.len()).sum()
    }

    fn next_victim(&mut self) -> Option<(Db, Spot)> {
        let mut oldest: Option<(u32, Db, Spot)> = None;
        let mut left = SAMPLE.min(self.key_count());
        while left > 0 {
            let (db, from) = self.hand;
            let keys = &self.databases[db.index()].keys;
            self.hand = (db.next(), 0);
            for (position, spot) in keys.ordered(from) {
                let age = self.clock.wrapping_sub(keys.record(spot).meta.used);
                if oldest.is_none_or(|(highest, ..)| age > highest) {
                    oldest = Some((age, db, spot));
                }
                left -= 1;
                if left == 0 {
                    self.hand = position.checked_add(1).map_or(self.hand, |next| (db, next));
                    break;
                }
            }
        }
        oldest.map(|(_, db, spot)| (db, spot))
    }
}

impl Keyspace {
    /// Evicts if the policy allows, and says whether a write that needs memory may go ahead.
    #[inline]
    pub(crate) fn make_room(&mut self) -> bool {
        if self.state.excess() == 0 {
            return true;
        }
        self.evict(EVICTIONS_PER_WRITE);
        self.state.limits.evict && !self.state.is_far_over()
    }

    pub(crate) fn evict(&mut self, most: usize) {
        for _ in 0..most {
            if !self.state.limits.evict || self.state.excess() == 0 {
                break;
            }
            let Some((db, spot)) = self.state.next_victim() else { break };
            self.remove(db, spot, ChangeKind::Evicted);
        }
    }
}
