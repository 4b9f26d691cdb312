//! A broker that keeps only the promise of [`Broker::claim`], and checks all that it stores.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use trilease_cluster::effects::{Broker, Claim, Fence, Held, Trouble};
use trilease_ledger::events::{BrokerAddress, CloudEvent, Consumer, Delivery, Outbox, Place};

use super::outside::{Line, Outside};
use crate::journal;

#[derive(Default)]
pub(super) struct Streams {
    fence: Option<Fence>,
    claims: u64,
    /// Whether old events have been discarded, after which some may come twice.
    discarded: bool,
    shards: BTreeMap<(String, u16), Shard>,
}

struct Shard {
    last: Option<String>,
    consumer: Consumer,
    /// What the consumer acted on.
    delivered: Vec<String>,
}

impl Streams {
    fn claim(&mut self, fence: Fence) -> Result<u64, Trouble> {
        if let Some(last) = self.fence {
            fence.check_succeeds(last).inspect_err(|_| journal::reach("a publisher was fenced"))?;
            if fence.publisher_epoch < last.publisher_epoch {
                journal::fail(format_args!("{fence:?} took the stream from {last:?}"));
            }
        }
        (self.fence, self.claims) = (Some(fence), self.claims + 1);
        Ok(self.claims)
    }

    fn store(&mut self, event: &CloudEvent) {
        let (data, envelope) = (&event.data().data, event.to_json());
        let name = (data.tenant_id.clone(), data.logical_shard_id.parse().expect("a number"));
        let consumer = Consumer::new(&data.ledger_id, &name.0, name.1, Place::START);
        let shard =
            self.shards.entry(name).or_insert(Shard { last: None, consumer, delivered: vec![] });
        match shard.consumer.receive(envelope.as_bytes()) {
            Delivery::Next(_) => shard.delivered.push(envelope.clone()),
            Delivery::Duplicate if self.discarded && shard.delivered.contains(&envelope) => {}
            other => journal::fail(format_args!(
                "after {}, the broker was given {other:?}: {envelope}",
                shard.consumer.place()
            )),
        }
        shard.last = Some(envelope);
    }

    pub fn judge(&self, outbox: &Outbox, events: &[String]) {
        let shard = self.shards.get(&(outbox.tenant.clone(), outbox.shard));
        let delivered = shard.map_or(&[][..], |shard| &shard.delivered);
        // Another workload may still be appending.
        if !delivered.starts_with(events) {
            let (delivered, events) = (delivered.len(), events.len());
            journal::fail(format_args!(
                "{delivered} deliveries are not the {events} of {outbox:?}"
            ));
        }
    }
}

struct Claimed {
    line: Line,
    number: u64,
}

fn unanswered() -> Trouble {
    Trouble::of("the connection broke")
}

impl Broker for Line {
    fn claim(
        &self,
        _: BrokerAddress,
        fence: Fence,
    ) -> BoxFuture<'_, Result<Box<dyn Claim>, Trouble>> {
        let claim = self.call("a claim", move |outside| {
            let mut broker = outside.broker.lock();
            if outside.mishap(25) {
                broker.discarded = true;
                broker.shards.values_mut().for_each(|shard| shard.last = None);
            }
            if outside.mishap(4) {
                Err(Trouble::of("the broker is down"))
            } else {
                broker.claim(fence)
            }
        });
        Box::pin(async move {
            let number = claim.await.ok_or_else(unanswered)??;
            Ok(Box::new(Claimed { line: self.clone(), number }) as _)
        })
    }
}

impl Claim for Claimed {
    fn last<'a>(&'a mut self, tenant: &'a str, shard: u16) -> BoxFuture<'a, Result<Held, Trouble>> {
        let name = (tenant.to_owned(), shard);
        let last = self.line.call("a look at the broker", move |outside| {
            let broker = outside.broker.lock();
            match broker.shards.get(&name).and_then(|shard| shard.last.clone()) {
                Some(envelope) => Held::Event(envelope.into()),
                None if broker.discarded => Held::Discarded,
                None => Held::Nothing,
            }
        });
        Box::pin(async { last.await.ok_or_else(unanswered) })
    }

    fn publish<'a>(&'a mut self, events: &'a [CloudEvent]) -> BoxFuture<'a, Result<(), Trouble>> {
        let (events, number) = (events.to_vec(), self.number);
        let store = move |outside: &Outside| {
            let mut broker = outside.broker.lock();
            if broker.claims != number {
                journal::reach("a publisher was fenced");
                return Err(Trouble::of("there is a later claim"));
            }
            let cut = (events.len() > 1 && outside.mishap(8)).then(|| outside.below(events.len()));
            events.iter().take(cut.unwrap_or(usize::MAX)).for_each(|event| broker.store(event));
            cut.map_or(Ok(()), |_| {
                journal::reach("a publication broke off part way");
                Err(unanswered())
            })
        };
        let stored = self.line.call("a publication", store);
        Box::pin(async { stored.await.ok_or_else(unanswered)? })
    }
}
