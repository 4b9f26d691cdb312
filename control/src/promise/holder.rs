//! The side that asks for promises and uses them: rules 2 and 4.

use std::collections::VecDeque;

use uuid::Uuid;

use super::{Ask, Promise, Release, Report, Term};
use crate::clock::Moment;

/// Asks are a fifth of a term apart, so any before the last five has run out.
const LIVE_ASKS: usize = 5;

/// One runtime's promises from `GIVERS` givers: two for a silo, three for an attached cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder<const GIVERS: usize> {
    term: Term,
    runtime: Uuid,
    number: u64,
    next_ask: Moment,
    asks: VecDeque<Asked<GIVERS>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Asked<const GIVERS: usize> {
    number: u64,
    expires: Moment,
    floors: [Option<u64>; GIVERS],
}

impl<const GIVERS: usize> Holder<GIVERS> {
    /// A holder with no promises. `runtime` must never have been used before.
    pub fn new(term: Term, runtime: Uuid) -> Self {
        Self { term, runtime, number: 0, next_ask: Moment::ZERO, asks: VecDeque::new() }
    }

    /// What to tell every giver once readers can see `applied`, and no sooner.
    pub fn report(&self, applied: u64) -> Report {
        Report { runtime: self.runtime, applied }
    }

    /// The ask to send to every giver, if one is due. Sample `now` before sending it.
    pub fn poll_ask(&mut self, applied: u64, now: Moment) -> Option<Ask> {
        if now < self.next_ask {
            return None;
        }
        self.next_ask = now + self.term.ask_interval();
        self.number += 1;
        if self.asks.len() == LIVE_ASKS {
            self.asks.pop_front();
        }
        // Counted from our own ask, so a delayed reply cannot lengthen the promise.
        let expires = now + self.term.duration();
        self.asks.push_back(Asked { number: self.number, expires, floors: [None; GIVERS] });
        Some(Ask { runtime: self.runtime, applied, number: self.number })
    }

    /// When [`poll_ask`](Self::poll_ask) next has an ask.
    pub fn poll_timeout(&self) -> Moment {
        self.next_ask
    }

    /// Takes a reply from the giver at position `giver`. One that answers no live ask is dropped.
    pub fn handle_promise(&mut self, giver: usize, promise: Promise) {
        if promise.runtime != self.runtime {
            return;
        }
        let asked = self.asks.iter_mut().find(|asked| asked.number == promise.number);
        if let Some(floor) = asked.and_then(|asked| asked.floors.get_mut(giver)) {
            floor.get_or_insert(promise.floor);
        }
    }

    /// The moment before which readers who can see `applied` have a usable promise from every giver.
    pub fn usable_until(&self, applied: u64) -> Moment {
        (0..GIVERS).map(|giver| self.usable_from(giver, applied)).min().unwrap_or(Moment::ZERO)
    }

    /// As [`usable_until`](Self::usable_until) for one giver. An older promise counts while a newer
    /// one's floor is still ahead.
    pub fn usable_from(&self, giver: usize, applied: u64) -> Moment {
        let usable = |asked: &&Asked<GIVERS>| {
            asked.floors.get(giver).copied().flatten().is_some_and(|floor| floor <= applied)
        };
        self.asks.iter().rev().find(usable).map_or(Moment::ZERO, |asked| asked.expires)
    }

    /// Gives up every promise, so that givers need not wait them out. Close the gate, then send
    /// the result to every giver. `None` means that nothing was asked since the last release.
    pub fn release(&mut self) -> Option<Release> {
        let latest = self.asks.back()?.number;
        self.asks.clear();
        self.next_ask = Moment::ZERO;
        Some(Release { runtime: self.runtime, number: latest })
    }
}
