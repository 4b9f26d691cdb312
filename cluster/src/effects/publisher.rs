//! Sends each shard's events to the broker, in commit order (O5).
//!
//! The ledger's rows are the outbox, so nothing is queued and no append waits. After each claim the
//! broker itself says where a shard goes on, which is why a retry stores no event twice.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use trilease_ledger::events::{BrokerAddress, CloudEvent, Outbox, Place, Published, Publishing};
use trilease_ledger::{Count, Duty, ShardName};

use super::leading::{Next, Task, Term};
use super::{Broker, Claim, Fence, Held, Trouble};

/// How long any one call to the broker may take.
const BROKER_TIMEOUT: Duration = Duration::from_secs(10);

/// How often progress is written to the log, at most.
const NOTE_EVERY: Duration = Duration::from_secs(1);

/// Characters of a trouble that are kept, since a broker chooses some of them.
const MAX_TROUBLE: usize = 500;

pub(super) struct Publisher {
    broker: Arc<dyn Broker>,
    session: Option<Session>,
    next_note: Instant,
}

struct Session {
    revision: Count,
    claim: Box<dyn Claim>,
    /// For each shard that the broker has been asked about, how far it has acknowledged.
    places: Vec<Place>,
}

async fn in_time<T>(call: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
    let late = |_| Trouble(format!("the broker did not answer within {BROKER_TIMEOUT:?}"));
    timeout(BROKER_TIMEOUT, call).await.map_err(late)?
}

impl Publisher {
    pub fn new(broker: Arc<dyn Broker>) -> Self {
        Self { broker, session: None, next_note: Instant::now() }
    }

    /// Publishes one run of each shard that is behind. Trouble ends the session.
    async fn advance(
        &mut self,
        term: &Term,
        address: &BrokerAddress,
        state: &Publishing,
    ) -> Result<Vec<Place>, Trouble> {
        let mut session = match self.session.take().filter(|it| it.revision == state.revision) {
            Some(session) => session,
            None => {
                let incarnation = term.silo.replica().binding.incarnation;
                let fence = Fence { incarnation, publisher_epoch: Count(term.epoch) };
                let claim = in_time(self.broker.claim(address.clone(), fence)).await?;
                Session { revision: state.revision, claim, places: Vec::new() }
            }
        };
        for (number, outbox) in state.shards.iter().enumerate() {
            if number == session.places.len() {
                let held = in_time(session.claim.last(&outbox.tenant, outbox.shard)).await?;
                session.places.push(resume(held, outbox)?);
            }
            let after = session.places[number];
            if after != outbox.head {
                let name = ShardName { tenant: Some(outbox.tenant.clone()), shard: outbox.shard };
                let run = term.read(move |reader| reader.run(&name, Some(after))).await?;
                in_time(session.claim.publish(&run.events)).await?;
                session.places[number] = run.through;
            }
        }
        Ok(self.session.insert(session).places.clone())
    }
}

/// The broker's word comes before the ledger's note, which may trail it or outlive its data.
fn resume(held: Held, outbox: &Outbox) -> Result<Place, Trouble> {
    match held {
        Held::Nothing => Ok(Place::START),
        Held::Discarded => Ok(outbox.published),
        Held::Event(envelope) => CloudEvent::open(&envelope).map(|it| it.place()).map_err(|why| {
            let Outbox { tenant, shard, .. } = outbox;
            Trouble(format!("the broker's last message of {tenant:?}, shard {shard}: {why}"))
        }),
    }
}

impl Task for Publisher {
    const NAME: &str = "publisher";

    async fn turn(&mut self, term: &Term) -> Result<Next, Trouble> {
        let state = term.read(|reader| reader.publishing()).await?;
        let Some(address) = &state.broker else {
            self.session = None;
            return Ok(Next::Off);
        };
        let noted: Vec<_> = state.shards.iter().map(|outbox| outbox.published).collect();
        let outcome = self.advance(term, address, &state).await;
        let (places, trouble) = match &outcome {
            Ok(places) => (places.clone(), None),
            Err(trouble) => (noted.clone(), Some(trouble.0.chars().take(MAX_TROUBLE).collect())),
        };
        let behind = places.iter().zip(&state.shards).any(|(place, outbox)| *place < outbox.head);
        let mut unnoted = places != noted || trouble != state.trouble;
        if unnoted && Instant::now() >= self.next_note {
            self.next_note = Instant::now() + NOTE_EVERY;
            let published = Published { revision: state.revision, places, trouble };
            // Publishing does not depend on the note, which a full disk would refuse.
            unnoted = term.perform(Duty::Published(published)).await.is_err();
        }
        outcome?;
        Ok(if behind { Next::Now } else { Next::Rest(unnoted.then_some(self.next_note)) })
    }
}
