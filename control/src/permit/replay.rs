use std::collections::VecDeque;
use std::time::Duration;

use trilease_wire::{Refusal, Slot};
use uuid::Uuid;

use super::guard::{FRESHNESS, MAX_DRIFT, MAX_WIDTH};
use crate::clock::Moment;

/// Above the most that a coordinator and a hinter together send one silo in [`RETENTION`].
const NONCES_PER_ORIGIN: usize = 128;

/// Longer than any request can stay fresh.
const RETENTION: Duration = Duration::from_secs(61);

const _: () = assert!(
    RETENTION.as_millis()
        > 2 * FRESHNESS.as_millis() + 2 * MAX_DRIFT.as_millis() + MAX_WIDTH.as_millis()
);

/// The nonces of recent requests, oldest first, for each origin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReplayWindow([VecDeque<(Uuid, Moment)>; 3]);

impl ReplayWindow {
    /// Records `nonce`, unless it is known or recording it would push out a live one.
    pub fn reserve(&mut self, origin: Slot, nonce: Uuid, now: Moment) -> Result<(), Refusal> {
        self.expire(now);
        let nonces = &mut self.0[origin.index()];
        if nonces.iter().any(|&(known, _)| known == nonce) {
            return Err(Refusal::Replay);
        }
        if nonces.len() == NONCES_PER_ORIGIN {
            return Err(Refusal::Capacity);
        }
        nonces.push_back((nonce, now));
        Ok(())
    }

    pub fn expire(&mut self, now: Moment) {
        for nonces in &mut self.0 {
            while nonces.pop_front_if(|&mut (_, at)| now - at >= RETENTION).is_some() {}
        }
    }

    pub fn fill(&self) -> [usize; 3] {
        self.0.each_ref().map(VecDeque::len)
    }
}
