//! The write path of the silo that a client talks to: batch, send to the leader, resend until
//! applied, and answer from this silo's own apply.

mod pipeline;
mod route;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use pipeline::{Pipeline, Waiter};
use route::Route;
pub(crate) use route::receive;

use crate::Unavailable;
use crate::command::{Operation, Origin};
use crate::raft::Raft;
use crate::replica::Replica;

/// The largest operation.
pub const MAX_OPERATION_BYTES: usize = 65 << 20;

/// The operations that one silo holds until they are answered. Past this, clients wait.
pub(crate) const MAX_PENDING_BYTES: usize = 2 * MAX_OPERATION_BYTES;

/// How long a request may take in all. Clients are told five seconds, and this leaves time to tell them.
pub(crate) const DEADLINE: Duration = Duration::from_millis(4_750);

/// The outcome of an operation. It may be revealed.
#[derive(Debug)]
pub struct Applied {
    /// The entry that held the operation.
    pub index: u64,
    /// What the operation answers.
    pub reply: Vec<u8>,
}

/// An operation on its way through the log. Dropping this does not withdraw it.
#[derive(Debug)]
pub struct Pending(oneshot::Receiver<Result<Applied, Unavailable>>);

impl Future for Pending {
    type Output = Result<Applied, Unavailable>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|outcome| outcome.unwrap_or(Err(Unavailable::Unknown)))
    }
}

pub(crate) struct Proposals {
    pipeline: Mutex<Pipeline>,
    room: Arc<Semaphore>,
    work: Notify,
}

impl Proposals {
    pub fn new(origin: Origin) -> Self {
        Self {
            pipeline: Mutex::new(Pipeline::new(origin)),
            room: Arc::new(Semaphore::new(MAX_PENDING_BYTES)),
            work: Notify::new(),
        }
    }

    pub async fn propose(&self, operation: Operation) -> Result<Pending, Unavailable> {
        let (arrived, weight) = (Instant::now(), operation.weight());
        if weight > MAX_OPERATION_BYTES {
            return Err(Unavailable::ClusterDown);
        }
        let room = match Arc::clone(&self.room).try_acquire_many_owned(weight as u32) {
            Ok(room) => Some(room),
            Err(_) => {
                let wait = Arc::clone(&self.room).acquire_many_owned(weight as u32);
                timeout(pipeline::QUEUE_DEADLINE, wait).await.ok().and_then(Result::ok)
            }
        };
        let (answer, pending) = oneshot::channel();
        let waiter = Waiter { arrived, answer, room: room.ok_or(Unavailable::ClusterDown)? };
        if self.pipeline.lock().enqueue(operation, waiter)? {
            self.work.notify_one();
        }
        Ok(Pending(pending))
    }

    /// This silo applied its own proposal.
    pub fn applied(&self, sequence: u64, index: u64, replies: Vec<Vec<u8>>) {
        self.pipeline.lock().applied(sequence, index, replies);
        self.work.notify_one();
    }

    /// A snapshot holds this silo's first `count` proposals, but not their replies.
    pub fn skipped(&self, count: u64) {
        self.pipeline.lock().skipped(count);
        self.work.notify_one();
    }

    pub fn pending_bytes(&self) -> usize {
        MAX_PENDING_BYTES - self.room.available_permits()
    }

    /// Waits until every operation so far has its answer. Later ones wait behind this.
    pub async fn finish(&self) {
        let all = self.room.acquire_many(MAX_PENDING_BYTES as u32).await;
        self.room.close();
        drop(all);
    }

    /// Fails everything that is waiting, and all that comes later.
    pub fn close(&self) {
        self.room.close();
        self.pipeline.lock().close();
    }

    /// Runs for the silo's life.
    pub async fn run(&self, replica: &Replica, raft: &Raft) {
        let mut route = Route::new(replica, raft);
        let mut timer = Box::pin(sleep_until(Instant::now()));
        loop {
            let now = Instant::now();
            let (unrevealed, due) = {
                let mut pipeline = self.pipeline.lock();
                pipeline.answer(replica.freshness.stable(), now);
                if pipeline.is_stalled(now) {
                    route.reopen();
                }
                if route.take_fresh() {
                    pipeline.resend(now).for_each(|proposal| route.send(proposal));
                }
                while pipeline.has_batch(now) && route.is_usable() {
                    route.send(pipeline.next_batch(now));
                }
                (pipeline.unrevealed(), pipeline.poll_timeout(now))
            };
            // Moving a timer is dear, and one that fires early does no harm.
            if let Some(due) = due.filter(|due| timer.is_elapsed() || *due < timer.deadline()) {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                () = route.drive() => {}
                () = self.work.notified() => {}
                () = replica.freshness.reveal(unrevealed.unwrap_or(0)), if unrevealed.is_some() => {}
                () = &mut timer, if due.is_some() => {}
            }
        }
    }
}
