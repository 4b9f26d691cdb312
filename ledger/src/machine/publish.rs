//! The publisher's one row: its broker, and how far that has acknowledged.

use super::State;
use crate::events::{BrokerAddress, Published};
use crate::refusal::require;
use crate::store::Table;
use crate::{Count, Error, Grant, Outcome, StorageError};

type Row = (Option<BrokerAddress>, Published);

const KEY: [u8; 1] = [0];

fn unpublished(revision: u64) -> Published {
    Published { revision: Count(revision), places: Vec::new(), trouble: None }
}

impl State {
    pub fn publisher(&self) -> Result<Row, StorageError> {
        Ok(self.store.get(Table::Publisher, &KEY)?.unwrap_or((None, unpublished(0))))
    }

    pub(super) fn set_broker(
        &mut self,
        caller: &Grant,
        broker: Option<BrokerAddress>,
    ) -> Result<Outcome, Error> {
        let (old, published) = self.publisher()?;
        if old != broker {
            self.record(caller, "set-broker", &serde_json::json!({ "broker": broker }))?;
            let row: Row = (broker, unpublished(published.revision.0 + 1));
            self.store.put(Table::Publisher, KEY.into(), &row)?;
        }
        Ok(Outcome::Done)
    }

    pub(super) fn note_published(&mut self, published: Published) -> Result<(), Error> {
        let (broker, old) = self.publisher()?;
        require!(published.revision == old.revision, StaleEpoch, "the broker has changed");
        let row: Row = (broker, published);
        Ok(self.store.put(Table::Publisher, KEY.into(), &row)?)
    }
}
