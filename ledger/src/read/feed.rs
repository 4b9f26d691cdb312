//! What a view lacks of its tenant's chains.

use super::Reader;
use crate::directory::Tenant;
use crate::limits::{MAX_FEED, PAGE_BYTES};
use crate::machine::State;
use crate::refusal::require;
use crate::row::Position;
use crate::store::Table;
use crate::{Admitted, Error, Feed, Input, Refusal, Source, Standing, StorageError};

impl Reader<'_> {
    /// What a new [`View`](crate::View) of a tenant begins with.
    pub fn source(&self, tenant: Option<&str>) -> Result<Source, Refusal> {
        Ok(self.tenant_named(tenant)?.source(&self.state.keyring.ledger_id))
    }

    /// The next inputs of a view, and word of any that were erased since it took them.
    pub fn feed(&self, view: &Standing) -> Result<Feed, Error> {
        let Source { ledger_id, tenant_id, .. } = &view.source;
        require!(
            *ledger_id == self.state.keyring.ledger_id,
            Invalid,
            "the view is of ledger {ledger_id}"
        );
        self.state.feed(self.tenant_named(Some(tenant_id))?, view)
    }
}

impl Tenant {
    pub fn source(&self, ledger_id: &str) -> Source {
        Source {
            ledger_id: ledger_id.to_owned(),
            tenant_id: self.id().to_owned(),
            shards: self.shards.len() as u16,
            registry_checkpoint: self.registry_digest,
            policy_bundle_digest: self.policy_digest(),
        }
    }
}

impl State {
    pub fn feed(&self, tenant: &Tenant, view: &Standing) -> Result<Feed, Error> {
        let mut held = Vec::new();
        for (logical, &shard) in (0..).zip(&tenant.shards) {
            let (epoch, sequence) = view.through(logical);
            require!(
                (1..=self.shard(shard).head().epoch()).contains(&epoch)
                    && sequence <= self.epoch_length(Position::new(shard, epoch, 0))?,
                Invalid,
                "the view holds records that shard {logical} lacks, as after a restore; build it anew"
            );
            held.push(Position::new(shard, epoch, sequence));
        }

        let erased = self.erased_after(tenant, view.erasures, MAX_FEED)?;
        let erasures = erased.last().map_or(view.erasures, |(number, _)| *number);
        let mut feed = Feed { inputs: Vec::new(), erasures, complete: erased.len() < MAX_FEED };
        for (_, at) in erased {
            if held.iter().any(|held| held.shard() == at.shard() && at <= *held) {
                feed.inputs.push(Input::Record(self.admitted(at)?));
            }
        }

        let mut bytes = 0;
        for mut at in held {
            let mut length = self.epoch_length(at)?;
            while at != self.shard(at.shard()).head() {
                if feed.inputs.len() >= MAX_FEED || bytes >= PAGE_BYTES {
                    return Ok(Feed { complete: false, ..feed });
                }
                if at.sequence() == length {
                    feed.inputs
                        .push(Input::Bridge(self.store.expect_json(Table::Bridges, at.at(0))?));
                    at = Position::new(at.shard(), at.epoch() + 1, 0);
                    length = self.epoch_length(at)?;
                } else {
                    at = at.at(at.sequence() + 1);
                    let admitted = self.admitted(at)?;
                    bytes += admitted.content.as_ref().map_or(0, |content| content.0.len());
                    feed.inputs.push(Input::Record(admitted));
                }
            }
        }
        Ok(feed)
    }

    fn admitted(&self, at: Position) -> Result<Box<Admitted>, StorageError> {
        let row = self.row(at)?;
        let (record, receipt) = self.rebuild(at, &row)?;
        let content = row.tombstone().map_or(Ok(row.append.content), Err);
        Ok(Box::new(Admitted { record, receipt, content }))
    }
}
