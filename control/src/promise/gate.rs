//! The one word that a hot read loads.

#[cfg(not(test))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering;

#[cfg(test)]
use loom::sync::atomic::AtomicU64;

use crate::clock::{Clock, Moment};

/// The moment until which local reads are allowed. It starts closed.
///
/// Only promises whose floor readers can already see go into that moment, so a reader cannot pair
/// one promise's deadline with another's floor. No timer has to fire for the gate to close.
#[derive(Debug, Default)]
pub struct Gate {
    hot_until: AtomicU64,
}

impl Gate {
    /// Allows local reads before `until`: the earlier of the permit's end and
    /// [`Holder::usable_until`](super::Holder::usable_until).
    ///
    /// Call it under the lock that guards the holder, so that an older value cannot overtake a newer.
    #[inline]
    pub fn publish(&self, until: Moment) {
        self.hot_until.store(until.as_nanos(), Ordering::Release);
    }

    /// Allows no local read until the next [`publish`](Self::publish).
    pub fn close(&self) {
        self.publish(Moment::ZERO);
    }

    /// The moment last published.
    #[inline]
    pub fn hot_until(&self) -> Moment {
        // Acquire, so that the data taken next is at least as new as the floors behind this moment.
        Moment::from_nanos(self.hot_until.load(Ordering::Acquire))
    }

    /// Whether requests that have already arrived may be answered from data taken after this call.
    #[inline]
    pub fn is_open(&self, clock: &(impl Clock + ?Sized)) -> bool {
        self.is_open_at(clock.now())
    }

    /// As [`is_open`](Self::is_open), for requests that arrived before `now` was sampled.
    #[inline]
    pub fn is_open_at(&self, now: Moment) -> bool {
        now < self.hot_until()
    }
}
