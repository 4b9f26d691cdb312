//! Where applied changes fan out, and where the promises to attached caches are kept.
//!
//! This giver is separate from the one for the peers, so an attached cache can hold up
//! invalidations and nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use trilease_cache::link::protocol::Reply;
use trilease_cache::link::{Action, Change, Journal, Replica};
use trilease_control::promise::{Ask, Gate, Giver, Release, Report, Term};
use trilease_wire::Slot;
use uuid::Uuid;

use super::backlog::Backlog;
use crate::host::{Clock, Moment};

/// The attached processes that one silo makes promises to. Further ones work, but stay cold.
const MAX_ATTACHED: usize = 4096;

/// How often the deadlines of updates are looked at while there are any.
const MARK_CHECK: Duration = Duration::from_millis(100);

/// How long after proposing the end of a mark this silo proposes it again if it still stands.
const MARK_RETRY: Duration = Duration::from_secs(5);

pub(crate) struct Hub {
    /// The caches in this process.
    pub(super) local: Arc<Replica>,
    clock: Arc<dyn Clock>,
    state: Mutex<State>,
    head: watch::Sender<u64>,
    stable: watch::Sender<Option<u64>>,
    timer_moved: Notify,
    marked: Notify,
}

struct State {
    giver: Giver,
    backlog: Backlog,
    /// When each standing mark is overdue, and the change that ends it.
    marks: BTreeMap<Uuid, (Moment, Change)>,
    /// When the timer task next wakes.
    timer: Option<Moment>,
}

impl Hub {
    /// Call it once the data directory is locked: rule 9 counts from here.
    pub fn new(clock: Arc<dyn Clock>, gate: Arc<Gate>, term: Term, journal: &Journal) -> Self {
        let state = State {
            giver: Giver::new(term, MAX_ATTACHED, clock.now()),
            backlog: Backlog::starting_after(0),
            marks: BTreeMap::new(),
            timer: None,
        };
        let hub = Self {
            local: Arc::new(Replica::new(gate, Arc::clone(&clock))),
            clock,
            state: Mutex::new(state),
            head: watch::Sender::new(0),
            stable: watch::Sender::new(None),
            timer_moved: Notify::new(),
            marked: Notify::new(),
        };
        hub.install(journal);
        hub
    }

    /// Takes the changes of one entry from the silo at `origin`, before that entry is announced.
    pub fn apply(&self, origin: Slot, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        self.step(|state, now| {
            for change in changes {
                self.local.apply(&change);
                match &change.action {
                    Action::Mark { id, key, deadline } => {
                        self.watch_mark(state, *id, &change.cache, key, *deadline, now);
                    }
                    Action::Unmark { id, .. } => drop(state.marks.remove(id)),
                    _ => {}
                }
                state.backlog.push(origin, change);
            }
            state.giver.handle_applied(state.backlog.head(), now);
        });
    }

    /// Takes the journal of a snapshot, before that snapshot is announced.
    pub fn install(&self, journal: &Journal) {
        self.step(|state, now| {
            // With an equal serial, the entries that were skipped held no change.
            if journal.serial() == state.backlog.head() {
                return;
            }
            self.local.reset(journal.clone());
            state.backlog = Backlog::starting_after(journal.serial());
            state.marks.retain(|id, _| journal.marks().contains_key(id));
            for (id, mark) in journal.marks() {
                self.watch_mark(state, *id, &mark.cache, &mark.key, mark.deadline, now);
            }
            state.giver.handle_applied(journal.serial(), now);
        });
    }

    /// The deadline counts on this silo's lease clock, from a moment after the updater began to
    /// count and with a promise's margin. So no wall clock, however wrong, ends a mark early.
    fn watch_mark(
        &self,
        state: &mut State,
        id: Uuid,
        cache: &str,
        key: &str,
        deadline: Duration,
        now: Moment,
    ) {
        let unmark = Change { cache: cache.into(), action: Action::Unmark { id, key: key.into() } };
        state.marks.entry(id).or_insert((now + Term::new(deadline).binding(), unmark));
        self.marked.notify_one();
    }

    /// Waits until some marks have outlasted their deadlines, and gives the changes that end them.
    pub(super) async fn overdue_marks(&self) -> Vec<Change> {
        loop {
            while self.state.lock().marks.is_empty() {
                self.marked.notified().await;
            }
            sleep(MARK_CHECK).await;
            let overdue = self.step(|state, now| {
                let overdue = state.marks.values_mut().filter(|(due, _)| *due <= now);
                let postpone = |(due, unmark): &mut (Moment, Change)| {
                    *due = now + MARK_RETRY;
                    unmark.clone()
                };
                overdue.map(postpone).collect::<Vec<_>>()
            });
            if !overdue.is_empty() {
                tracing::debug!(target: "trilease::cache", count = overdue.len(), "marks overdue");
                return overdue;
            }
        }
    }

    /// Rule 9: this silo has applied through its first barrier.
    pub fn passed_barrier(&self) {
        self.step(|state, now| state.giver.handle_barrier(state.backlog.head(), now));
    }

    /// How many attached processes hold this silo's promise.
    pub fn attached(&self) -> usize {
        self.state.lock().giver.bound()
    }

    pub(super) fn head(&self) -> u64 {
        *self.head.borrow()
    }

    pub(super) fn watch_head(&self) -> watch::Receiver<u64> {
        self.head.subscribe()
    }

    /// Rule 6: waits until every attached cache has applied `serial` or holds no promise of ours.
    pub(super) async fn reveal(&self, serial: u64) {
        drop(self.stable.subscribe().wait_for(|stable| *stable >= Some(serial)).await);
    }

    /// The next frame for a follower that has been sent all up to `sent`, which this moves on.
    pub(super) fn feed(&self, sent: &mut u64) -> Reply {
        let state = self.state.lock();
        match state.backlog.after(*sent) {
            Some(changes) => {
                let first = *sent + 1;
                *sent += changes.len() as u64;
                Reply::Changes { first, changes }
            }
            None => {
                *sent = state.backlog.head();
                Reply::Reset(self.local.journal())
            }
        }
    }

    pub(super) fn ask(&self, ask: Ask, permitted: bool) -> Reply {
        self.step(|state, now| {
            state.giver.handle_report(Report { runtime: ask.runtime, applied: ask.applied }, now);
            let promise = permitted.then(|| state.giver.handle_ask(ask, now).ok()).flatten();
            Reply::Answer { promise, head: state.backlog.head() }
        })
    }

    pub(super) fn report(&self, report: Report) {
        self.step(|state, now| state.giver.handle_report(report, now));
    }

    pub(super) fn release(&self, release: Release) {
        self.step(|state, now| state.giver.handle_release(release, now));
    }

    /// Ends bindings on time. Safety never depends on this task getting to run.
    pub(super) async fn keep_time(&self) {
        loop {
            let wait = self.step(|state, now| {
                state.giver.handle_timeout(now);
                state.timer = state.giver.poll_timeout();
                state.timer.map(|due| due - now)
            });
            match wait {
                Some(wait) => drop(timeout(wait, self.timer_moved.notified()).await),
                None => self.timer_moved.notified().await,
            }
        }
    }

    /// Changes the state, then wakes whoever waits for what follows from it.
    fn step<T>(&self, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state, self.clock.now());
        let (head, stable) = (state.backlog.head(), state.giver.stable());
        self.head.send_if_modified(|sent| std::mem::replace(sent, head) != head);
        self.stable.send_if_modified(|sent| std::mem::replace(sent, stable) != stable);
        let due = state.giver.poll_timeout();
        if due.is_some_and(|due| state.timer.is_none_or(|timer| due < timer)) {
            self.timer_moved.notify_one();
        }
        result
    }
}
