//! The ledger as a second state machine on the silo's log.
//!
//! Applying an entry only queues its ledger work, so keys never wait for the ledger's disk. One
//! lane does that work, and every read, in the order queued. A read therefore sees each entry that
//! the silo had applied when the read was admitted.

mod audit;
mod effects;
mod files;
mod pace;
mod scrub;
mod session;
pub(crate) mod transfer;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, oneshot, watch};
use trilease_ledger::{
    Command, Custodian, Keyring, Ledger, Outcome, Pressure, Progress, Refusal, Stamp, Time, Token,
};

pub(crate) use self::audit::Intake;
pub(crate) use self::files::{open as open_files, patrol};
pub(crate) use self::scrub::scrub;
pub use self::session::{Appended, CatchUpError, IssuedToken, LedgerError, LedgerSession};
use crate::host::{Disk, Host, Lane};
use crate::raft::LogId;
use crate::replica::Replica;
use crate::{Operation, SiloConfig};

/// Bytes of entries that may wait for the ledger, about a second's work, before the log waits too.
const MAX_BACKLOG_BYTES: usize = 16 << 20;

/// Bytes of this silo's own requests that may be under way. The three silos together stay below
/// the backlog's bound, so appends alone never hold up the log; clients wait instead.
const MAX_REQUEST_BYTES: usize = 4 << 20;

/// Reads that may be queued at once, which bounds how long they can delay an append.
const MAX_READS: usize = 8;

/// How often the leader has every shard that grew checkpointed.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);

/// How long changes gather between two looks of whoever follows the ledger.
pub(crate) const GATHER: Duration = Duration::from_millis(10);

/// What [`Operation::Ledger`] holds.
#[derive(Serialize, Deserialize)]
struct Envelope {
    /// Tells the proposing silo whose result this is. Nobody waits for ticket 0.
    ticket: u64,
    command: Command,
}

impl Envelope {
    fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("commands always serialize").into()
    }
}

/// One command of an entry.
enum Work {
    Proposed(Bytes),
    Audit(trilease_ledger::Audit),
}

type Answer = oneshot::Sender<Result<Outcome, Refusal>>;

/// The silo's ledger, and the queue in front of it.
pub(crate) struct LedgerLane {
    host: Host,
    keyring: Arc<Keyring>,
    custodian: Custodian,
    /// Until the silo stops. Used only on a lane.
    ledger: Mutex<Option<Arc<Ledger>>>,
    /// Whether a full buffer's write is queued or under way.
    flushing: AtomicBool,
    progress: Mutex<Progress>,
    /// The last entry that erased content, or holds some that was erased before.
    last_erasure: watch::Sender<u64>,
    backlog: watch::Sender<Backlog>,
    waiting: Mutex<Waiting>,
    requests: Semaphore,
    reads: Arc<Semaphore>,
    pace: pace::Pace,
}

#[derive(Default)]
struct Backlog {
    bytes: usize,
    /// Once an entry could not be applied, the silo must stop.
    failure: Option<String>,
}

#[derive(Default)]
struct Waiting {
    last_ticket: u64,
    answers: BTreeMap<u64, Answer>,
}

fn keyring(config: &SiloConfig) -> Keyring {
    Keyring::new(config.cluster, &config.ledger_secret)
}

impl SiloConfig {
    /// The token of the ledger's first administrator. It is the same for all three silos.
    pub fn administrator_token(&self) -> Token {
        keyring(self).first_token()
    }
}

impl LedgerLane {
    /// Opens the ledger's file. `required` is how far the snapshot says that it has come: the log
    /// before that is gone.
    pub fn open(host: &Host, config: &SiloConfig, required: u64) -> io::Result<Arc<Self>> {
        let keyring = Arc::new(keyring(config));
        let ledger = files::open_through(host, config, required)?;
        let progress = ledger.progress();
        Ok(Arc::new(Self {
            host: host.clone(),
            keyring,
            custodian: Custodian::new(
                format!("{}/silo{}", config.cluster, config.slot),
                &config.private_key,
            ),
            ledger: Mutex::new(Some(Arc::new(ledger))),
            flushing: AtomicBool::new(false),
            last_erasure: watch::Sender::new(progress.last_erasure),
            progress: Mutex::new(progress),
            backlog: watch::Sender::default(),
            waiting: Mutex::default(),
            requests: Semaphore::new(MAX_REQUEST_BYTES),
            reads: Arc::new(Semaphore::new(MAX_READS)),
            pace: pace::Pace::default(),
        }))
    }

    /// Makes the ledger's file in a new data directory, so that no later crash finds it half made.
    pub fn create(host: &Host, config: &SiloConfig) -> io::Result<()> {
        files::open(host, config).map(drop)
    }

    /// A copy of the ledger with every entry queued so far, and no later one.
    pub fn dump(
        self: &Arc<Self>,
    ) -> impl Future<Output = io::Result<trilease_ledger::Dump>> + use<> {
        self.queue(|_, ledger| ledger.dump().map_err(io::Error::other))
    }

    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    pub fn first_key(&self) -> String {
        crate::backup::first_key(&self.keyring)
    }

    /// The last entry applied, and the bytes that wait.
    pub fn vitals(&self) -> (u64, u64) {
        (self.progress.lock().applied, self.backlog.borrow().bytes as u64)
    }

    /// Queues what an entry gave the ledger. Called before any reader can see the entry.
    pub fn submit(self: &Arc<Self>, entry: LogId, time_ms: i64, own: bool, intake: Intake) {
        let time = Time(time_ms.max(0).unsigned_abs());
        let stamp = Stamp { index: entry.index, term: entry.leader_id.term, time };
        let Intake { work, bytes } = intake;
        self.backlog.send_if_modified(|backlog| {
            backlog.bytes += bytes;
            false
        });
        let this = Arc::clone(self);
        let job = move || {
            this.settle(bytes, this.with(|ledger| this.apply(ledger, stamp, own, work)));
        };
        self.host.disk.run(Lane::Ledger, Box::new(job));
    }

    fn note(&self, progress: Progress) {
        self.owe_purge(progress.last_erasure);
        *self.progress.lock() = progress;
    }

    /// Takes finished work off the backlog.
    fn settle(&self, bytes: usize, result: io::Result<()>) {
        self.backlog.send_modify(|backlog| {
            backlog.bytes -= bytes;
            backlog.failure =
                backlog.failure.take().or(result.err().map(|error| error.to_string()));
        });
    }

    fn apply(
        self: &Arc<Self>,
        ledger: &Ledger,
        stamp: Stamp,
        own: bool,
        work: Vec<Work>,
    ) -> io::Result<()> {
        let decode = |work| match work {
            Work::Proposed(bytes) => {
                postcard::from_bytes(&bytes).map(|Envelope { ticket, command }| (ticket, command))
            }
            Work::Audit(audit) => Ok((0, Command::Audit(audit))),
        };
        // Every silo skips the same bytes, so an operation that is no command changes nothing.
        let (tickets, commands): (Vec<u64>, Vec<_>) = work.into_iter().flat_map(decode).unzip();
        let mut results = ledger.apply(stamp, commands).map_err(io::Error::other)?.into_iter();
        self.note(ledger.progress());
        if own {
            let mut waiting = self.waiting.lock();
            let answers: Vec<_> =
                tickets.iter().map(|ticket| waiting.answers.remove(ticket)).collect();
            drop(waiting);
            // A ledger that was copied past this entry has no results, and the outcome is unknown.
            for (answer, result) in answers.into_iter().zip(&mut results) {
                drop(answer.map(|answer| answer.send(result)));
            }
        }
        match ledger.pressure() {
            Pressure::Overfull => ledger.flush().map_err(io::Error::other)?,
            Pressure::Full if !self.flushing.swap(true, Ordering::SeqCst) => {
                let this = Arc::clone(self);
                let flush = move || {
                    let flushed = this.with(|ledger| ledger.flush().map_err(io::Error::other));
                    this.flushing.store(false, Ordering::SeqCst);
                    this.settle(0, flushed);
                };
                self.host.disk.run(Lane::LedgerFiles, Box::new(flush));
            }
            Pressure::Full | Pressure::Low => {}
        }
        Ok(())
    }

    /// Is marked as changed after each entry that the ledger applies.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.backlog.subscribe()
    }

    /// Waits until the backlog is within its bound. Fails once the ledger has.
    pub async fn keep_up(&self) -> io::Result<()> {
        let verdict = |backlog: &Backlog| match &backlog.failure {
            Some(failure) => Some(Err(io::Error::other(failure.clone()))),
            None => (backlog.bytes <= MAX_BACKLOG_BYTES).then_some(Ok(())),
        };
        if let Some(verdict) = verdict(&self.backlog.borrow()) {
            return verdict;
        }
        let mut backlog = self.backlog.subscribe();
        let settled = backlog.wait_for(|backlog| verdict(backlog).is_some()).await;
        settled.ok().and_then(|backlog| verdict(&backlog)).unwrap_or(Ok(()))
    }

    /// Makes every entry queued so far durable. A snapshot waits for this, and so holds no rows.
    pub fn flush(self: &Arc<Self>) -> impl Future<Output = io::Result<()>> + use<> {
        let (this, applied) = (Arc::clone(self), self.queue(|_, _| Ok(())));
        async move {
            applied.await?;
            this.queue_on(Lane::LedgerFiles, |_, ledger| ledger.flush().map_err(io::Error::other))
                .await
        }
    }

    /// Flushes and closes the file.
    pub async fn close(self: &Arc<Self>) {
        drop(self.flush().await);
        let this = Arc::clone(self);
        let close = move |_: &dyn Disk| {
            let ledger = this.ledger.lock().take();
            drop(ledger);
            Ok(())
        };
        drop(self.host.on_disk(Lane::Ledger, close).await);
    }

    fn with<T>(&self, job: impl FnOnce(&Ledger) -> io::Result<T>) -> io::Result<T> {
        let ledger = self.ledger.lock().clone().ok_or(io::ErrorKind::NotConnected)?;
        job(&ledger)
    }

    fn queue<T, F>(self: &Arc<Self>, job: F) -> impl Future<Output = io::Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Ledger) -> io::Result<T> + Send + 'static,
    {
        self.queue_on(Lane::Ledger, job)
    }

    fn queue_on<T, F>(
        self: &Arc<Self>,
        lane: Lane,
        job: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Ledger) -> io::Result<T> + Send + 'static,
    {
        let this = Arc::clone(self);
        self.host.on_disk(lane, move |_| this.with(|ledger| job(&this, ledger)))
    }
}

/// Runs for the silo's life.
pub(crate) async fn checkpoint_on_schedule(replica: &Replica) {
    loop {
        tokio::time::sleep(CHECKPOINT_EVERY).await;
        let leads =
            replica.leader.borrow().is_some_and(|leader| leader.member == replica.origin.member);
        if leads && replica.ledger.progress.lock().needs_checkpoint {
            let envelope = Envelope { ticket: 0, command: Command::CheckpointAll };
            // If it is lost, the next round makes up for it.
            drop(replica.proposals.propose(Operation::Ledger(envelope.encode())).await);
        }
    }
}
