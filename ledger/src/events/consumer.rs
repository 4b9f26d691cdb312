//! The receiving side: each event once, in order, and nothing that contradicts itself.

use super::{CloudEvent, Place, Quarantine};

/// Follows one shard, whatever carried its events.
#[derive(Clone, Debug)]
pub struct Consumer {
    ledger: String,
    tenant: String,
    shard: String,
    place: Place,
}

/// What to do with an envelope. Only `Next` moves the consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Act on it.
    Next(Box<CloudEvent>),
    /// It was delivered before.
    Duplicate,
    /// Events are missing before this one. Fetch them from [`Consumer::place`].
    Gap(Place),
    /// It is sound, but of another ledger, tenant or shard.
    Foreign,
    /// Set it aside for a person.
    Quarantined(Quarantine),
}

impl Consumer {
    /// A consumer that has had everything up to `place`.
    pub fn new(ledger: &str, tenant: &str, shard: u16, place: Place) -> Self {
        Self { ledger: ledger.into(), tenant: tenant.into(), shard: shard.to_string(), place }
    }

    /// Save this with the effects of the last event, and resume from it.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Judges the next envelope that arrived.
    pub fn receive(&mut self, envelope: &[u8]) -> Delivery {
        let event = match CloudEvent::open(envelope) {
            Ok(event) => event,
            Err(reason) => return Delivery::Quarantined(reason),
        };
        let (data, place) = (&event.data().data, event.place());
        let before = if place.epoch == self.place.epoch { self.place.sequence } else { 0 };
        if [&data.ledger_id, &data.tenant_id, &data.logical_shard_id]
            != [&self.ledger, &self.tenant, &self.shard]
        {
            Delivery::Foreign
        } else if place <= self.place {
            Delivery::Duplicate
        } else if place.sequence.checked_sub(1) != Some(before) {
            Delivery::Gap(place)
        } else {
            self.place = place;
            Delivery::Next(Box::new(event))
        }
    }
}
