//! Runs a task on the leader only: anew for each term, woken by the ledger, slower after trouble.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use trilease_ledger::{Command, Duty, Error, Outcome, Reader};

use super::Trouble;
use crate::ledger::GATHER;
use crate::{LedgerError, Silo};

/// How late a task that is switched off notices a change, so that it costs a busy ledger nothing.
const GATHER_WHILE_OFF: Duration = Duration::from_millis(250);

/// The pause after trouble doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Work for one term. It is dropped, at any await, when the term ends.
pub(super) trait Task: Send {
    const NAME: &str;

    fn turn(&mut self, term: &Term) -> impl Future<Output = Result<Next, Trouble>> + Send;
}

/// When a task wants its next turn.
pub(super) enum Next {
    Now,
    /// At this time, or once the ledger has changed.
    Rest(Option<Instant>),
    /// At this time, whatever changes.
    Wait(Instant),
    /// It is not configured.
    Off,
}

/// A silo's time as the leader. The silo may have been deposed without knowing it.
#[derive(Clone)]
pub(super) struct Term {
    pub silo: Silo,
    pub epoch: u64,
}

impl From<LedgerError> for Trouble {
    fn from(error: LedgerError) -> Self {
        Self::of(error)
    }
}

impl Term {
    /// Reads what this silo has applied, once that may be revealed.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, LedgerError> {
        self.silo.read_ledger(move |ledger| ledger.read_all(read)).await
    }

    /// Takes a step, which the ledger refuses if this term has ended.
    pub async fn perform(&self, duty: Duty) -> Result<Outcome, LedgerError> {
        self.silo.submit_ledger(Command::Duty { epoch: self.epoch, duty }).await
    }
}

/// Runs for the silo's life.
pub(super) async fn while_leading<T: Task>(silo: Silo, task: impl Fn() -> T) {
    let (mut leader, own) = (silo.replica().leader.subscribe(), silo.replica().origin.member);
    loop {
        let leading = leader.borrow_and_update().filter(|leader| leader.member == own);
        let serve = async {
            match leading {
                Some(leader) => {
                    serve(Term { silo: silo.clone(), epoch: leader.term }, task()).await
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = leader.changed() => {}
            () = serve => {}
        }
    }
}

async fn serve<T: Task>(term: Term, mut task: T) {
    // So that the first turn sees all that earlier leaders did.
    while term.silo.barrier().await.is_err() {}
    let mut changes = term.silo.replica().ledger.changes();
    let (mut pause, mut last_trouble) = (FIRST_PAUSE, None);
    loop {
        let began = Instant::now();
        changes.mark_unchanged();
        let next = match task.turn(&term).await {
            Ok(next) => next,
            Err(trouble) => {
                if last_trouble.as_ref() != Some(&trouble) {
                    tracing::warn!(target: "trilease::effects", %trouble, "the {} will try again", T::NAME);
                    last_trouble = Some(trouble);
                }
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                continue;
            }
        };
        if last_trouble.take().is_some() {
            tracing::info!(target: "trilease::effects", "the {} goes on", T::NAME);
        }
        pause = FIRST_PAUSE;
        let gather = if matches!(next, Next::Off) { GATHER_WHILE_OFF } else { GATHER };
        match next {
            Next::Now => continue,
            Next::Wait(until) => sleep_until(until).await,
            Next::Rest(Some(until)) => drop(timeout_at(until, changes.changed()).await),
            Next::Rest(None) | Next::Off => drop(changes.changed().await),
        }
        sleep_until(began + gather).await;
    }
}
