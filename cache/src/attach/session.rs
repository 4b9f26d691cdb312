//! An attached process's state towards the three silos. It does no I/O, and time is passed in.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use trilease_control::clock::Moment;
use trilease_control::promise::{Holder, Term};
use trilease_wire::Slot;
use uuid::Uuid;

use crate::Error;
use crate::link::protocol::{Failure, Reply, Request, Welcome, violation};
use crate::link::{Change, Replica};

// Patience is counted in asks, five to a term, so a pause of this process blames no silo.
/// A link that leaves this many asks in a row unanswered is dead.
const MAX_UNANSWERED: u32 = 10;
/// A feed that for this many asks has not brought what some silo has applied is given up.
const MAX_FEED_DELAY: u64 = 3;
/// A barrier needs one round among the silos. After this many asks another silo is tried.
const MAX_BARRIER_DELAY: u64 = 5;
/// A commit may rightly wait 1.75 terms for a stuck holder. After three another silo is tried.
const MAX_COMMIT_DELAY: u64 = 15;

pub(super) type Done = oneshot::Sender<Result<(), Error>>;

pub(super) struct Session {
    runtime: Uuid,
    replica: Arc<Replica>,
    cluster: Option<(Uuid, Term)>,
    holder: Holder<3>,
    applied: u64,
    /// By position in the list of addresses.
    links: [Option<Connection>; 3],
    /// The link that feeds this process and takes its requests.
    primary: usize,
    asks: u64,
    /// The highest serial that a silo has spoken of.
    head: u64,
    /// A serial that the feed still owes, and since which ask.
    owed: (u64, u64),
    last_id: u64,
    commits: BTreeMap<u64, Commit>,
    barrier: Option<Barrier>,
    /// Lookups that arrived after the barrier in flight was sent, and so may not share it.
    next_barrier: Vec<Done>,
    closed: bool,
}

struct Connection {
    slot: Slot,
    outbox: mpsc::Sender<Request>,
    unanswered: u32,
}

struct Commit {
    change: Change,
    sent_at: u64,
    done: Done,
}

struct Barrier {
    id: u64,
    sent_at: u64,
    /// The silo's answer: the serial to apply through.
    target: Option<u64>,
    waiters: Vec<Done>,
}

impl Session {
    pub(super) fn new(runtime: Uuid, replica: Arc<Replica>) -> Self {
        Self {
            runtime,
            replica,
            cluster: None,
            holder: Holder::new(Term::default(), runtime),
            applied: 0,
            links: [None, None, None],
            primary: 0,
            asks: 0,
            head: 0,
            owed: (0, 0),
            last_id: 0,
            commits: BTreeMap::new(),
            barrier: None,
            next_barrier: Vec::new(),
            closed: false,
        }
    }

    fn is_connected(&self) -> bool {
        self.links.iter().any(Option::is_some)
    }

    /// A link is up. The session drops `outbox` when it wants the link closed.
    pub(super) fn handle_welcome(
        &mut self,
        link: usize,
        welcome: Welcome,
        outbox: mpsc::Sender<Request>,
    ) -> io::Result<()> {
        let Welcome { cluster, slot, term } = welcome;
        if self.closed {
            return Ok(());
        }
        if self.cluster.is_none() {
            self.holder = Holder::new(term, self.runtime);
        }
        if *self.cluster.get_or_insert((cluster, term)) != (cluster, term) {
            return Err(violation(
                "this silo belongs to another cluster than the first that answered",
            ));
        }
        if self.links.iter().flatten().any(|other| other.slot == slot) {
            return Err(violation(format!("two of the addresses lead to silo {slot}")));
        }
        let first = !self.is_connected();
        self.links[link] = Some(Connection { slot, outbox, unanswered: 0 });
        if first {
            self.make_primary(link);
        }
        Ok(())
    }

    /// Links that come up at the start race, so each process then moves to the one that it drew.
    pub(super) fn prefer(&mut self, link: usize) {
        if self.links[link].is_some() && link != self.primary {
            self.make_primary(link);
        }
    }

    pub(super) fn handle_down(&mut self, link: usize) {
        self.links[link] = None;
        if link == self.primary {
            self.fail_over();
        }
    }

    pub(super) fn handle_reply(&mut self, link: usize, reply: Reply) -> io::Result<()> {
        let Some(connection) = &mut self.links[link] else { return Ok(()) };
        connection.unanswered = 0;
        match reply {
            Reply::Welcome(_) => return Err(violation("a second welcome")),
            Reply::Answer { promise, head } => {
                self.head = self.head.max(head);
                if let Some(promise) = promise {
                    self.holder.handle_promise(connection.slot.index(), promise);
                }
            }
            Reply::Changes { first, changes } => self.handle_changes(first, changes)?,
            Reply::Reset(journal) if journal.serial() > self.applied => {
                tracing::debug!(target: "trilease::cache", from = self.applied, "feed reset");
                self.applied = journal.serial();
                self.replica.reset(journal);
                self.report([true; 3]);
            }
            Reply::Reset(_) => {}
            Reply::Done { id, outcome } => self.handle_done(link, id, outcome),
        }
        self.replica.gate.publish(self.holder.usable_until(self.applied));
        let reached = |barrier: &mut Barrier| barrier.target.is_some_and(|to| to <= self.applied);
        if let Some(barrier) = self.barrier.take_if(reached) {
            barrier.waiters.into_iter().for_each(|waiter| drop(waiter.send(Ok(()))));
            self.start_barrier();
        }
        Ok(())
    }

    fn handle_changes(&mut self, first: u64, changes: Vec<(Slot, Change)>) -> io::Result<()> {
        // After a failover, two silos may send the same changes.
        let known = self.applied.saturating_add(1).checked_sub(first);
        let known = known.ok_or_else(|| violation("a gap in the changes"))?;
        let mut waiting = [false; 3];
        for (origin, change) in changes.iter().skip(usize::try_from(known).unwrap_or(usize::MAX)) {
            self.replica.apply(change);
            self.applied += 1;
            waiting[origin.index()] = true;
        }
        // The other silos hear of it with the next ask, well before they would call it a lag.
        self.report(waiting);
        Ok(())
    }

    fn handle_done(&mut self, link: usize, id: u64, outcome: Result<u64, Failure>) {
        let barrier = self.barrier.as_mut().filter(|barrier| barrier.id == id);
        let result = match (outcome, barrier) {
            (Ok(serial), Some(barrier)) => {
                barrier.target.get_or_insert(serial);
                return;
            }
            (Ok(_), None) => Ok(()),
            (Err(Failure::TooManyUpdates), _) => Err(Error::TooManyUpdates),
            // The request stays, and goes to the next silo when it is overdue.
            (Err(Failure::Unavailable(cause)), _) => {
                return tracing::debug!(target: "trilease::cache", link, cause, "request failed");
            }
        };
        if let Some(commit) = self.commits.remove(&id) {
            drop(commit.done.send(result));
        }
    }

    pub(super) fn commit(&mut self, change: Change, done: Done) {
        self.last_id += 1;
        self.send(self.primary, Request::Commit { id: self.last_id, change: change.clone() });
        self.commits.insert(self.last_id, Commit { change, sent_at: self.asks, done });
    }

    pub(super) fn barrier(&mut self, done: Done) {
        self.next_barrier.push(done);
        self.start_barrier();
    }

    fn start_barrier(&mut self) {
        if self.barrier.is_none() && !self.next_barrier.is_empty() {
            self.last_id += 1;
            let (id, waiters) = (self.last_id, std::mem::take(&mut self.next_barrier));
            self.barrier = Some(Barrier { id, sent_at: self.asks, target: None, waiters });
            self.send(self.primary, Request::Barrier { id });
        }
    }

    /// Asks for promises and gives up on whatever is overdue. Returns when to call it again.
    pub(super) fn handle_timeout(&mut self, now: Moment) -> Moment {
        let Some(ask) = self.holder.poll_ask(self.applied, now) else {
            return self.holder.poll_timeout();
        };
        self.asks += 1;
        self.commits.retain(|_, commit| !commit.done.is_closed());
        self.next_barrier.retain(|waiter| !waiter.is_closed());
        for link in 0..3 {
            let Some(connection) = &mut self.links[link] else { continue };
            connection.unanswered += 1;
            if connection.unanswered > MAX_UNANSWERED {
                self.handle_down(link);
            }
            self.send(link, Request::Ask(ask));
        }
        if self.applied >= self.owed.0 {
            self.owed = (self.head, self.asks);
        }
        let overdue = |since: u64, limit: u64| self.asks - since >= limit;
        if overdue(self.owed.1, MAX_FEED_DELAY)
            || self.barrier.iter().any(|barrier| overdue(barrier.sent_at, MAX_BARRIER_DELAY))
            || self.commits.values().any(|commit| overdue(commit.sent_at, MAX_COMMIT_DELAY))
        {
            self.fail_over();
        }
        self.holder.poll_timeout()
    }

    /// Stops hot lookups for good, tells the silos so, and closes every link.
    pub(super) fn close(&mut self) {
        self.replica.gate.close();
        if let Some(release) = self.holder.release() {
            (0..3).for_each(|link| self.send(link, Request::Release(release)));
        }
        (self.closed, self.links, self.barrier) = (true, [None, None, None], None);
        self.commits.clear();
        self.next_barrier.clear();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    fn fail_over(&mut self) {
        let mut others = (1..=3).map(|step| (self.primary + step) % 3);
        if let Some(link) = others.find(|&link| self.links[link].is_some()) {
            tracing::debug!(target: "trilease::cache", link, "failing over");
            self.make_primary(link);
        }
    }

    fn make_primary(&mut self, link: usize) {
        self.send(self.primary, Request::Follow(None));
        self.primary = link;
        self.owed.1 = self.asks;
        let mut requests = vec![Request::Follow(Some(self.applied))];
        if let Some(barrier) = &mut self.barrier {
            barrier.sent_at = self.asks;
            requests.push(Request::Barrier { id: barrier.id });
        }
        for (&id, commit) in &mut self.commits {
            commit.sent_at = self.asks;
            requests.push(Request::Commit { id, change: commit.change.clone() });
        }
        requests.into_iter().for_each(|request| self.send(link, request));
    }

    fn report(&mut self, to_slots: [bool; 3]) {
        for link in 0..3 {
            if self.links[link].as_ref().is_some_and(|to| to_slots[to.slot.index()]) {
                self.send(link, Request::Report(self.holder.report(self.applied)));
            }
        }
    }

    /// Queues a request. A link whose queue is full is closed, and its task then reports it down.
    fn send(&mut self, link: usize, request: Request) {
        self.links[link].take_if(|connection| connection.outbox.try_send(request).is_err());
    }
}
