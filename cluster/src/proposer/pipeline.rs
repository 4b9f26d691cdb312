//! This silo's operations from their arrival to their answer, as a state machine with time passed in.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::{Applied, DEADLINE};
use crate::Unavailable;
use crate::command::{Operation, Origin, Proposal};

/// An operation that could not be proposed by now never is. One proposed later would have little
/// time left, and its client is better served by a definite error.
pub(super) const QUEUE_DEADLINE: Duration = Duration::from_secs(4);

/// A batch takes operations up to this size, which bounds how long applying it keeps readers out.
const BATCH_BYTES: usize = 256 << 10;

/// Batches that are proposed and not yet applied.
const MAX_IN_FLIGHT: usize = 16;

/// While a batch is in flight the next one gathers, for at most this long. So a fast cluster makes
/// few large entries, and a distant one still overlaps its round trips.
const GATHER: Duration = Duration::from_millis(5);

/// Clients that were just answered often write again at once, and an entry costs far more than an
/// operation. So the next batch waits this long for them.
const LINGER: Duration = Duration::from_millis(1);

/// When they did not come, this many batches leave without waiting before it is tried again.
const BATCHES_WITHOUT_LINGER: u32 = 64;

/// With no progress for this long, the leader may have dropped a batch.
const RESEND_AFTER: Duration = Duration::from_secs(1);

/// How often a queue that cannot leave looks for a route.
const ROUTE_POLL: Duration = Duration::from_millis(10);

pub(super) struct Waiter {
    pub arrived: Instant,
    pub answer: oneshot::Sender<Result<Applied, Unavailable>>,
    /// One permit for each byte of the operation's weight.
    pub room: OwnedSemaphorePermit,
}

pub(super) struct Pipeline {
    origin: Origin,
    next_sequence: u64,
    closed: bool,
    queue: VecDeque<(Operation, Waiter)>,
    queued_bytes: usize,
    in_flight: VecDeque<Batch>,
    /// Applied here, and waiting for rule 6.
    held: VecDeque<(Waiter, Applied)>,
    last_sent: Instant,
    last_progress: Instant,
    linger: Option<Linger>,
    batches_without_linger: u32,
}

/// The next batch waits for this many operations, or until then.
#[derive(Clone, Copy)]
struct Linger {
    operations: usize,
    until: Instant,
}

struct Batch {
    proposal: Arc<Proposal>,
    /// For the last operations: those before them have timed out.
    waiters: VecDeque<Waiter>,
}

impl Waiter {
    fn fail(self, error: Unavailable) {
        drop(self.answer.send(Err(error)));
    }
}

impl Pipeline {
    pub fn new(origin: Origin) -> Self {
        let now = Instant::now();
        Self {
            origin,
            next_sequence: 0,
            closed: false,
            queue: VecDeque::new(),
            queued_bytes: 0,
            in_flight: VecDeque::new(),
            held: VecDeque::new(),
            last_sent: now,
            last_progress: now,
            linger: None,
            batches_without_linger: 0,
        }
    }

    /// Says whether the driver has anything new to consider.
    pub fn enqueue(&mut self, operation: Operation, waiter: Waiter) -> Result<bool, Unavailable> {
        if self.closed {
            return Err(Unavailable::ClusterDown);
        }
        self.queued_bytes += waiter.room.num_permits();
        self.queue.push_back((operation, waiter));
        let gathered = self.linger.is_some_and(|linger| self.queue.len() == linger.operations);
        Ok(self.queue.len() == 1 || gathered || self.queued_bytes >= BATCH_BYTES)
    }

    pub fn has_batch(&self, now: Instant) -> bool {
        let idle = self.in_flight.is_empty() && self.held.is_empty();
        let lingers = self.awaited().is_some_and(|linger| now < linger.until);
        let ripe = (idle && !lingers)
            || self.queued_bytes >= BATCH_BYTES
            || (!idle && now >= self.last_sent + GATHER);
        ripe && !self.queue.is_empty() && self.in_flight.len() < MAX_IN_FLIGHT
    }

    /// The wait for answered clients, unless they have come.
    fn awaited(&self) -> Option<Linger> {
        self.linger.filter(|linger| self.queue.len() < linger.operations)
    }

    pub fn next_batch(&mut self, now: Instant) -> Arc<Proposal> {
        self.batches_without_linger = match self.awaited() {
            Some(linger) if now >= linger.until => BATCHES_WITHOUT_LINGER,
            _ => self.batches_without_linger.saturating_sub(1),
        };
        self.linger = None;
        let (mut operations, mut waiters) =
            (Vec::with_capacity(self.queue.len()), VecDeque::with_capacity(self.queue.len()));
        let before = self.queued_bytes;
        while before - self.queued_bytes < BATCH_BYTES
            && let Some((operation, waiter)) = self.queue.pop_front()
        {
            self.queued_bytes -= waiter.room.num_permits();
            operations.push(operation);
            waiters.push_back(waiter);
        }
        let proposal =
            Arc::new(Proposal { origin: self.origin, sequence: self.next_sequence, operations });
        if self.in_flight.is_empty() {
            self.last_progress = now;
        }
        self.next_sequence += 1;
        self.last_sent = now;
        self.in_flight.push_back(Batch { proposal: Arc::clone(&proposal), waiters });
        proposal
    }

    pub fn is_stalled(&self, now: Instant) -> bool {
        !self.in_flight.is_empty() && now >= self.last_progress + RESEND_AFTER
    }

    /// Every batch in flight, in sequence. The state machine ignores the copies that it has seen.
    pub fn resend(&mut self, now: Instant) -> impl Iterator<Item = Arc<Proposal>> {
        self.last_progress = now;
        self.in_flight.iter().map(|batch| Arc::clone(&batch.proposal))
    }

    pub fn applied(&mut self, sequence: u64, index: u64, replies: Vec<Vec<u8>>) {
        let Some(batch) = self.in_flight.pop_front_if(|batch| batch.proposal.sequence == sequence)
        else {
            return;
        };
        self.last_progress = Instant::now();
        let timed_out = replies.len().saturating_sub(batch.waiters.len());
        let outcomes = replies.into_iter().skip(timed_out).map(|reply| Applied { index, reply });
        self.held.extend(batch.waiters.into_iter().zip(outcomes));
    }

    pub fn skipped(&mut self, count: u64) {
        self.in_flight.retain(|batch| batch.proposal.sequence >= count);
    }

    /// The index that the oldest held answer waits for.
    pub fn unrevealed(&self) -> Option<u64> {
        self.held.front().map(|(_, applied)| applied.index)
    }

    /// Answers what may be revealed, and fails what has run out of time.
    pub fn answer(&mut self, stable: Option<u64>, now: Instant) {
        let held = self.held.len();
        while let Some((waiter, applied)) =
            self.held.pop_front_if(|(_, applied)| Some(applied.index) <= stable)
        {
            drop(waiter.answer.send(Ok(applied)));
        }
        let answered = held - self.held.len();
        if answered > 0 && self.batches_without_linger == 0 {
            // A few stragglers are not worth waiting for.
            let operations = self.queue.len() + answered - answered / 8;
            self.linger = Some(Linger { operations, until: now + LINGER });
        }
        let late = |waiter: &Waiter, limit: Duration| now >= waiter.arrived + limit;
        while let Some((waiter, _)) = self.held.pop_front_if(|(waiter, _)| late(waiter, DEADLINE)) {
            waiter.fail(Unavailable::Unknown);
        }
        for batch in &mut self.in_flight {
            while let Some(waiter) = batch.waiters.pop_front_if(|waiter| late(waiter, DEADLINE)) {
                waiter.fail(Unavailable::Unknown);
            }
            // Later batches need its sequence number used up, but nobody needs its operations.
            if batch.waiters.is_empty() && !batch.proposal.operations.is_empty() {
                batch.proposal = Arc::new(Proposal { operations: Vec::new(), ..*batch.proposal });
            }
        }
        while let Some((_, waiter)) =
            self.queue.pop_front_if(|(_, waiter)| late(waiter, QUEUE_DEADLINE))
        {
            self.queued_bytes -= waiter.room.num_permits();
            waiter.fail(Unavailable::ClusterDown);
        }
    }

    /// When the driver must look again even if nothing happens.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let in_flight = self.in_flight.iter().find_map(|batch| batch.waiters.front());
        let oldest = self.held.front().map(|(waiter, _)| waiter).or(in_flight);
        let deadline = oldest.map(|waiter| waiter.arrived + DEADLINE);
        let resend = (!self.in_flight.is_empty()).then(|| self.last_progress + RESEND_AFTER);
        let waits = [Some(self.last_sent + GATHER), self.awaited().map(|linger| linger.until)];
        let gathered = waits.into_iter().flatten().filter(|until| *until > now).min();
        let leave = (!self.queue.is_empty()).then(|| gathered.unwrap_or(now + ROUTE_POLL));
        [deadline, resend, leave].into_iter().flatten().min()
    }

    /// A waiter that is dropped reads as an unknown outcome.
    pub fn close(&mut self) {
        self.closed = true;
        self.queue.drain(..).for_each(|(_, waiter)| waiter.fail(Unavailable::ClusterDown));
        self.in_flight.clear();
        self.held.clear();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::Semaphore;
    use uuid::Uuid;

    use super::super::Pending;
    use super::*;

    const MOMENT: Duration = Duration::from_millis(1);

    fn pipeline() -> (Pipeline, Instant) {
        let origin = Origin { member: 0, node: Uuid::nil(), generation: 1, runtime: Uuid::nil() };
        (Pipeline::new(origin), Instant::now())
    }

    fn enqueue(pipeline: &mut Pipeline, arrived: Instant) -> Pending {
        let (answer, pending) = oneshot::channel();
        let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        pipeline.enqueue(Operation::Keys("set".into()), Waiter { arrived, answer, room }).unwrap();
        Pending(pending)
    }

    fn outcome(pending: &mut Pending) -> Option<Result<Vec<u8>, Unavailable>> {
        pending.now_or_never().map(|outcome| outcome.map(|applied| applied.reply))
    }

    #[test]
    fn an_answer_waits_until_its_index_is_stable() {
        let (mut pipeline, now) = pipeline();
        let mut pending = enqueue(&mut pipeline, now);
        pipeline.next_batch(now);
        pipeline.applied(0, 7, vec![b"ok".to_vec()]);
        pipeline.answer(Some(6), now);
        assert_eq!(outcome(&mut pending), None);
        pipeline.answer(Some(7), now);
        assert_eq!(outcome(&mut pending), Some(Ok(b"ok".to_vec())));
    }

    /// Takes two operations through to their answers.
    fn answer_two(pipeline: &mut Pipeline, sequence: u64, now: Instant) {
        let _pending = [enqueue(pipeline, now), enqueue(pipeline, now)];
        let replies = vec![Vec::new(); pipeline.next_batch(now).operations.len()];
        pipeline.applied(sequence, 7, replies);
        pipeline.answer(Some(7), now);
    }

    #[test]
    fn a_batch_waits_for_answered_clients_only_while_they_come_back() {
        let (mut pipeline, now) = pipeline();
        answer_two(&mut pipeline, 0, now);
        let _first = enqueue(&mut pipeline, now);
        assert!(!pipeline.has_batch(now));
        let _second = enqueue(&mut pipeline, now);
        assert!(pipeline.has_batch(now));

        answer_two(&mut pipeline, 1, now);
        let later = now + LINGER;
        answer_two(&mut pipeline, 2, later);
        let _alone = enqueue(&mut pipeline, later);
        assert!(pipeline.has_batch(later));
    }

    #[test]
    fn what_was_never_proposed_fails_for_certain_and_never_leaves() {
        let (mut pipeline, now) = pipeline();
        let mut pending = enqueue(&mut pipeline, now);
        pipeline.answer(None, now + QUEUE_DEADLINE - MOMENT);
        assert_eq!(outcome(&mut pending), None);
        pipeline.answer(None, now + QUEUE_DEADLINE);
        assert_eq!(outcome(&mut pending), Some(Err(Unavailable::ClusterDown)));
        assert!(!pipeline.has_batch(now + QUEUE_DEADLINE));
    }

    #[test]
    fn a_timeout_leaves_the_rest_of_its_batch_their_own_replies() {
        let (mut pipeline, now) = pipeline();
        let (mut first, mut second) =
            (enqueue(&mut pipeline, now), enqueue(&mut pipeline, now + MOMENT));
        pipeline.next_batch(now);
        pipeline.answer(None, now + DEADLINE);
        assert_eq!(outcome(&mut first), Some(Err(Unavailable::Unknown)));
        pipeline.applied(0, 7, vec![b"first".to_vec(), b"second".to_vec()]);
        pipeline.answer(Some(7), now + DEADLINE);
        assert_eq!(outcome(&mut second), Some(Ok(b"second".to_vec())));
    }

    #[test]
    fn an_abandoned_batch_is_resent_empty_under_its_sequence() {
        let (mut pipeline, now) = pipeline();
        let _pending = enqueue(&mut pipeline, now);
        pipeline.next_batch(now);
        pipeline.answer(None, now + DEADLINE);
        let resent: Vec<_> =
            pipeline.resend(now).map(|batch| (batch.sequence, batch.operations.len())).collect();
        assert_eq!(resent, [(0, 0)]);
    }

    #[test]
    fn a_batch_that_arrives_inside_a_snapshot_has_an_unknown_outcome() {
        let (mut pipeline, now) = pipeline();
        let mut pending = enqueue(&mut pipeline, now);
        pipeline.next_batch(now);
        pipeline.skipped(1);
        assert_eq!(outcome(&mut pending), Some(Err(Unavailable::Unknown)));
    }
}
