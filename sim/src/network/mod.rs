//! Datagrams between machines. turmoil's own links cannot duplicate a packet or lose packets in
//! one direction, so they travel here, and arrive between ticks.

mod socket;

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddr};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use trilease_wire::Slot;

pub(crate) use self::socket::Interface;
use crate::time::{self, ms};

/// Datagrams that wait for a process which is not reading. More are dropped, as a kernel would.
const INBOX: usize = 512;

/// What a link does to the datagrams that it carries in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Weather {
    /// All are lost.
    Cut,
    /// All are lost for this many milliseconds, then none for as many, and so on.
    Flapping(u64),
    /// All wait, and arrive together when the fault ends.
    Held,
    /// This percentage is lost.
    Loss(u32),
    /// Each is late by this many milliseconds.
    Delay(u64),
    /// Each is late by up to this many milliseconds, so they overtake each other.
    Reorder(u64),
    /// One in three arrives again, up to this many milliseconds later.
    Duplicate(u64),
}

#[derive(Clone, Copy, PartialEq)]
struct Spell {
    from: Slot,
    to: Slot,
    weather: Weather,
    until: Duration,
}

#[derive(Clone)]
struct Datagram {
    from: SocketAddr,
    to: SocketAddr,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Inbox {
    datagrams: VecDeque<Datagram>,
    reader: Option<Waker>,
}

pub(crate) struct Network(Mutex<State>);

struct State {
    rng: ChaCha8Rng,
    spells: Vec<Spell>,
    /// By arrival time, then by order of sending.
    in_flight: BTreeMap<(Duration, u64), Datagram>,
    sent: u64,
    inboxes: BTreeMap<SocketAddr, Inbox>,
    digest: DefaultHasher,
}

/// Where the silo in `slot` listens for its peers.
pub(crate) fn address(slot: Slot) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, 1 + slot.index() as u8), 7399).into()
}

impl Network {
    pub(crate) fn new(rng: ChaCha8Rng) -> Self {
        let (spells, in_flight, inboxes, digest) = Default::default();
        Self(Mutex::new(State { rng, spells, in_flight, sent: 0, inboxes, digest }))
    }

    /// Puts the link from one machine to another under `weather` until the given time.
    pub(crate) fn disturb(&self, from: Slot, to: Slot, weather: Weather, until: Duration) {
        self.0.lock().spells.push(Spell { from, to, weather, until });
    }

    /// Hands over every datagram that is due.
    pub(crate) fn deliver(&self, now: Duration) {
        let State { spells, in_flight, inboxes, .. } = &mut *self.0.lock();
        spells.retain(|spell| spell.until > now);
        while let Some(next) = in_flight.first_entry().filter(|next| next.key().0 <= now) {
            let datagram = next.remove();
            if let Some(inbox) = inboxes.get_mut(&datagram.to)
                && inbox.datagrams.len() < INBOX
            {
                inbox.datagrams.push_back(datagram);
                inbox.reader.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    /// The number of datagrams sent, and a digest of their times and bytes.
    pub(crate) fn traffic(&self) -> (u64, u64) {
        let state = self.0.lock();
        (state.sent, state.digest.finish())
    }

    fn send(&self, from: Slot, datagram: Datagram) {
        let now = time::now();
        let State { rng, spells, in_flight, sent, digest, .. } = &mut *self.0.lock();
        // A QUIC packet ends with a tag that depends on all of it.
        (now, datagram.bytes.last_chunk::<16>()).hash(digest);
        *sent += 1;
        let (mut arrival, mut echo) = (now, None);
        for spell in spells.iter().filter(|s| s.from == from && address(s.to) == datagram.to) {
            let left = spell.until.saturating_sub(now);
            match spell.weather {
                Weather::Cut => return,
                Weather::Flapping(period) => {
                    if (left.as_millis() as u64 / period.max(1)).is_multiple_of(2) {
                        return;
                    }
                }
                Weather::Loss(percent) if rng.random_range(0..100) < percent => return,
                Weather::Held => arrival += left,
                Weather::Delay(by) => arrival += ms(by),
                Weather::Reorder(most) => arrival += ms(rng.random_range(0..=most)),
                Weather::Duplicate(most) if rng.random_ratio(1, 3) => {
                    echo = Some(ms(rng.random_range(0..=most)));
                }
                Weather::Loss(_) | Weather::Duplicate(_) => {}
            }
        }
        if let Some(echo) = echo {
            in_flight.insert((arrival + echo, *sent * 2 + 1), datagram.clone());
        }
        in_flight.insert((arrival, *sent * 2), datagram);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// Sends 100 numbered datagrams each way at time zero, with `weather` on one direction.
    /// Returns what that direction has delivered by `by`.
    fn carried(weather: Weather, by: u64) -> Vec<u8> {
        let [a, b, _] = Slot::ALL;
        let network = Network::new(ChaCha8Rng::seed_from_u64(0));
        network.disturb(a, b, weather, ms(1000));
        for (from, to) in [(a, b), (b, a)] {
            network.0.lock().inboxes.insert(address(to), Inbox::default());
            for number in 0..100 {
                let bytes = vec![number];
                network.send(from, Datagram { from: address(from), to: address(to), bytes });
            }
        }
        network.deliver(ms(by));
        let inboxes = &network.0.lock().inboxes;
        assert_eq!(inboxes[&address(a)].datagrams.len(), 100, "the other direction is clear");
        inboxes[&address(b)].datagrams.iter().map(|datagram| datagram.bytes[0]).collect()
    }

    #[test]
    fn each_weather_does_what_it_says_in_one_direction() {
        assert!(carried(Weather::Cut, 2000).is_empty());
        assert!(carried(Weather::Flapping(500), 2000).is_empty());
        assert_eq!(carried(Weather::Flapping(1000), 0).len(), 100);
        assert!((50..90).contains(&carried(Weather::Loss(30), 0).len()));
        assert!(carried(Weather::Duplicate(50), 50).len() > 110);
        assert!(!carried(Weather::Reorder(50), 50).is_sorted());
        for (weather, due) in [(Weather::Held, 1000), (Weather::Delay(70), 70)] {
            assert_eq!((carried(weather, due - 1).len(), carried(weather, due).len()), (0, 100));
        }
    }
}
