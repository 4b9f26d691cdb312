//! A shard's events from a place on, and how far the publisher has come.

use super::Reader;
use crate::events::{CloudEvent, Outbox, Place, Publishing, Run};
use crate::limits::{MAX_PAGE, PAGE_BYTES};
use crate::refusal::require;
use crate::row::Position;
use crate::{Error, Role, ShardName};

impl From<Position> for Place {
    fn from(at: Position) -> Self {
        Self { epoch: at.epoch(), sequence: at.sequence() }
    }
}

impl Reader<'_> {
    /// The events that follow `after`, up to a page of them. With no place, the run is empty and
    /// ends at the shard's head.
    pub fn run(&self, name: &ShardName, after: Option<Place>) -> Result<Run, Error> {
        let shard = self.shard_named(name)?;
        let head = Place::from(self.state.shard(shard).head());
        let after = after.unwrap_or(head);
        require!(
            (1..=head.epoch).contains(&after.epoch)
                && after.sequence
                    <= self.state.epoch_length(Position::new(shard, after.epoch, 0))?,
            NotFound,
            "the shard has no place {after}; it ends at {head}"
        );
        let (places, through) =
            self.following(Position::new(shard, after.epoch, after.sequence), MAX_PAGE)?;
        let (mut events, mut bytes) = (Vec::<CloudEvent>::new(), 0);
        for at in places {
            // An event holds no content, but its digests are checked against it.
            if let Some(last) = events.last().filter(|_| bytes >= PAGE_BYTES) {
                return Ok(Run { through: last.place(), events });
            }
            let row = self.state.row(at)?;
            bytes += row.append.content.0.len();
            events.push(self.event(at, row)?.into());
        }
        Ok(Run { events, through: through.into() })
    }

    /// The broker, and each shard's progress. For administrators.
    pub fn publishing(&self) -> Result<Publishing, Error> {
        self.caller.require(Role::Administrator)?;
        let (broker, published) = self.state.publisher()?;
        let mut shards = Vec::new();
        for tenant in self.state.catalog.directory.tenants.values().filter(|_| broker.is_some()) {
            shards.extend(tenant.shards.iter().zip(0..).map(|(&number, shard)| {
                let published = published.places.get(usize::from(number)).copied();
                let outbox = Outbox {
                    tenant: tenant.id().into(),
                    shard,
                    published: published.unwrap_or(Place::START),
                    head: self.state.shard(number).head().into(),
                };
                (number, outbox)
            }));
        }
        shards.sort_by_key(|(number, _)| *number);
        let shards = shards.into_iter().map(|(_, outbox)| outbox).collect();
        Ok(Publishing { broker, revision: published.revision, trouble: published.trouble, shards })
    }
}
