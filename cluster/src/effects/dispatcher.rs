//! Takes actions through the log and then to the provider, a batch at a time (O9).

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use trilease_ledger::dispatch::{EnvelopeBody, Finding, Lookup, Report};
use trilease_ledger::limits::MAX_DISPATCH_BATCH;
use trilease_ledger::{Command, Duty, Outcome, Refusal};

use super::leading::{Next, Task, Term};
use super::{Courier, Trouble};
use crate::{LedgerError, Silo};

/// How often the provider is asked about effects that are unknown.
const LOOK_UP_EVERY: Duration = Duration::from_secs(2);

/// How often a spent budget is tried again, or a report that the log did not take.
const TRY_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Dispatcher {
    courier: Arc<dyn Courier>,
    /// One while the provider fails, so that an outage leaves few effects unknown.
    batch: usize,
    next_lookup: Instant,
}

impl Dispatcher {
    pub fn new(courier: Arc<dyn Courier>) -> Self {
        Self { courier, batch: MAX_DISPATCH_BATCH, next_lookup: Instant::now() }
    }

    async fn look_up(&mut self, term: &Term, lookups: Vec<Lookup>) {
        let courier = &self.courier;
        let asked = lookups.into_iter().map(|it| it.send(|request| courier.send(request)));
        report(&term.silo, join_all(asked).await.into_iter().flatten().collect()).await;
        self.next_lookup = Instant::now() + LOOK_UP_EVERY;
    }

    async fn dispatch(&mut self, term: &Term) -> Result<Next, Trouble> {
        let Outcome::Prepared(prepared) = term.perform(Duty::Prepare(self.batch)).await? else {
            unreachable!("that is the duty's one outcome");
        };
        if prepared.envelopes.is_empty() {
            let wait = Next::Wait(Instant::now() + TRY_EVERY);
            return Ok(if prepared.over_budget { wait } else { Next::Rest(None) });
        }
        let Delivery { reports, refusal } = self.hand_off(term, prepared.envelopes).await?;
        let failed = |report: &&Report| {
            matches!(report.finding, Finding::NotSent | Finding::Declined | Finding::Unknown)
        };
        if !reports.is_empty() && reports.iter().filter(failed).count() == reports.len() {
            self.batch = 1;
            return Err(Trouble::of(&reports[0].reason));
        }
        self.batch = MAX_DISPATCH_BATCH;
        refusal.map_or(Ok(Next::Now), |refusal| Err(Trouble::of(refusal)))
    }

    /// Delivers in a task that outlives the term and that a stop waits for, so that a change of
    /// leader loses no answer.
    async fn hand_off(
        &self,
        term: &Term,
        envelopes: Vec<EnvelopeBody>,
    ) -> Result<Delivery, Trouble> {
        let ((done, delivery), courier) = (oneshot::channel(), Arc::clone(&self.courier));
        let own = term.clone();
        let task = async move { drop(done.send(deliver(&own, &*courier, envelopes).await)) };
        term.silo.spawn("delivery", |silo| silo.0.deliveries.track_future(task));
        Ok(delivery.await.map_err(|_| Trouble::of("the silo is stopping"))??)
    }
}

struct Delivery {
    reports: Vec<Report>,
    /// Why the first envelope that was not cleared was not.
    refusal: Option<Refusal>,
}

/// Commits the dispatch, then sends, then reports.
async fn deliver(
    term: &Term,
    courier: &dyn Courier,
    envelopes: Vec<EnvelopeBody>,
) -> Result<Delivery, LedgerError> {
    let Outcome::Cleared(each) = term.perform(Duty::Dispatch(envelopes)).await? else {
        unreachable!("that is the duty's one outcome");
    };
    let refusal = each.iter().find_map(|it| it.as_ref().err()).cloned();
    let sent = each.into_iter().flatten().map(|it| it.send(|request| courier.send(request)));
    let reports = join_all(sent).await;
    report(&term.silo, reports.clone()).await;
    Ok(Delivery { reports, refusal })
}

/// Insists until the log has the reports. Applying them twice does no harm.
async fn report(silo: &Silo, reports: Vec<Report>) {
    while !reports.is_empty()
        && let Err(LedgerError::Unavailable(_)) =
            silo.submit_ledger(Command::Reconcile(reports.clone())).await
    {
        sleep(TRY_EVERY).await;
    }
}

impl Task for Dispatcher {
    const NAME: &str = "dispatcher";

    async fn turn(&mut self, term: &Term) -> Result<Next, Trouble> {
        let agenda = term.read(|reader| reader.agenda()).await?;
        let unknown = !agenda.lookups.is_empty();
        if unknown && Instant::now() >= self.next_lookup {
            self.look_up(term, agenda.lookups).await;
        }
        if agenda.prepare {
            return self.dispatch(term).await;
        }
        Ok(if agenda.connected {
            Next::Rest(unknown.then_some(self.next_lookup))
        } else {
            Next::Off
        })
    }
}
