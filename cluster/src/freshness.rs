//! Drives the promise rules: whether this silo is hot, and what it may reveal.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use trilease_control::promise::{
    Ask, Gate, Giver, Holder, Message, Promise, Release, Report, Term,
};
use trilease_wire::Slot;
use uuid::Uuid;

use crate::host::{Clock, Moment};

/// Two peers, and room for their earlier runtimes until those are forgotten.
const MAX_HOLDERS: usize = 16;

pub(crate) struct Freshness {
    clock: Arc<dyn Clock>,
    peers: [Slot; 2],
    pub term: Term,
    pub gate: Arc<Gate>,
    rules: Mutex<Rules>,
    /// One more than `stable`, or zero until rule 9 is met.
    revealed: AtomicU64,
    revealed_more: Notify,
    /// Whether rule 9 is met.
    pub started: watch::Sender<bool>,
    /// By position in `peers`.
    mail: [Notify; 2],
    timer_moved: Notify,
}

struct Rules {
    giver: Giver,
    holder: Holder<2>,
    applied: u64,
    permit_until: Moment,
    outboxes: [Outbox; 2],
    /// When the timer task next wakes.
    timer: Moment,
}

/// What waits to be sent to one peer. A later message replaces an earlier one of its kind, so a
/// slow link costs no memory.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outbox {
    release: Option<Release>,
    ask: Option<Ask>,
    report: Option<Report>,
    promise: Option<Promise>,
}

impl Outbox {
    fn messages(self) -> impl Iterator<Item = Message> {
        let Self { release, ask, report, promise } = self;
        let (release, ask) = (release.map(Message::Release), ask.map(Message::Ask));
        [release, report.map(Message::Report), ask, promise.map(Message::Promise)]
            .into_iter()
            .flatten()
    }
}

impl Freshness {
    /// Call it once the data directory is locked: rule 9 counts from here.
    pub fn new(clock: Arc<dyn Clock>, slot: Slot, runtime: Uuid, promise: Duration) -> Self {
        let term = Term::new(promise);
        let rules = Rules {
            giver: Giver::new(term, MAX_HOLDERS, clock.now()),
            holder: Holder::new(term, runtime),
            applied: 0,
            permit_until: Moment::ZERO,
            outboxes: Default::default(),
            timer: Moment::ZERO,
        };
        Self {
            clock,
            peers: slot.peers(),
            term,
            gate: Arc::default(),
            rules: Mutex::new(rules),
            revealed: AtomicU64::new(0),
            revealed_more: Notify::new(),
            started: watch::Sender::new(false),
            mail: Default::default(),
            timer_moved: Notify::new(),
        }
    }

    /// The highest index that may be revealed, once rule 9 is met.
    #[inline]
    pub fn stable(&self) -> Option<u64> {
        self.revealed.load(Ordering::Acquire).checked_sub(1)
    }

    /// Rule 6: waits until `index` may be revealed.
    pub async fn reveal(&self, index: u64) {
        loop {
            let more = pin!(self.revealed_more.notified());
            if self.stable() >= Some(index) {
                return;
            }
            more.await;
        }
    }

    /// Readers can now see the log up to `index`.
    pub fn applied(&self, index: u64) {
        self.step(|rules, now| {
            rules.applied = index;
            rules.giver.handle_applied(index, now);
            // A peer holds nothing back for a silo that has no permit, and has released it.
            if now < rules.permit_until {
                let report = Some(rules.holder.report(index));
                self.post(rules, |outbox| outbox.report = report);
            }
        });
    }

    /// Rule 9: this silo has applied through its first barrier.
    pub fn passed_barrier(&self, index: u64) {
        self.step(|rules, now| rules.giver.handle_barrier(index, now));
    }

    /// The permit now ends at `until`.
    pub fn set_permit(&self, until: Moment) {
        self.step(|rules, _| rules.permit_until = until);
        self.timer_moved.notify_one();
    }

    pub fn receive(&self, from: Slot, mail: Outbox) {
        let position = self.position(from);
        self.step(|rules, now| {
            for message in mail.messages() {
                match message {
                    Message::Report(report) => rules.giver.handle_report(report, now),
                    Message::Release(release) => rules.giver.handle_release(release, now),
                    Message::Promise(promise) => rules.holder.handle_promise(position, promise),
                    Message::Ask(ask) => {
                        if let Ok(promise) = rules.giver.handle_ask(ask, now) {
                            rules.outboxes[position].promise = Some(promise);
                            self.mail[position].notify_one();
                        }
                    }
                }
            }
        });
    }

    /// Waits for something to send to a peer. Safe to cancel.
    pub async fn next_mail(&self, to: Slot) -> Outbox {
        let position = self.position(to);
        loop {
            let posted = self.mail[position].notified();
            let outbox = std::mem::take(&mut self.rules.lock().outboxes[position]);
            if outbox != Outbox::default() {
                return outbox;
            }
            posted.await;
        }
    }

    /// How long the promise from a peer stays usable.
    pub fn promise_left(&self, from: Slot) -> Duration {
        let rules = self.rules.lock();
        rules.holder.usable_from(self.position(from), rules.applied) - self.clock.now()
    }

    /// Sends asks and ends bindings on time. Safety never depends on this task getting to run.
    pub async fn keep_time(&self) {
        loop {
            let wait = self.step(|rules, now| {
                rules.giver.handle_timeout(now);
                rules.timer =
                    rules.giver.poll_timeout().unwrap_or(now + Duration::from_secs(3_600));
                if now < rules.permit_until {
                    if let Some(ask) = rules.holder.poll_ask(rules.applied, now) {
                        self.post(rules, |outbox| outbox.ask = Some(ask));
                    }
                    rules.timer =
                        rules.timer.min(rules.holder.poll_timeout()).min(rules.permit_until);
                }
                rules.timer - now
            });
            drop(timeout(wait, self.timer_moved.notified()).await);
        }
    }

    fn position(&self, peer: Slot) -> usize {
        usize::from(peer == self.peers[1])
    }

    fn post(&self, rules: &mut Rules, put: impl Fn(&mut Outbox)) {
        rules.outboxes.iter_mut().for_each(put);
        self.mail.iter().for_each(Notify::notify_one);
    }

    /// Changes the rules' state, then shows readers what follows from it. Nothing in an outbox can
    /// leave before that, since both happen under one lock.
    fn step<T>(&self, change: impl FnOnce(&mut Rules, Moment) -> T) -> T {
        let rules = &mut *self.rules.lock();
        let now = self.clock.now();
        let result = change(rules, now);

        let stable = rules.giver.stable();
        let permitted = stable.map_or(Moment::ZERO, |_| rules.permit_until);
        self.gate.publish(permitted.min(rules.holder.usable_until(rules.applied)));
        if now >= rules.permit_until
            && let Some(release) = rules.holder.release()
        {
            self.gate.close();
            self.post(rules, |outbox| (outbox.ask, outbox.release) = (None, Some(release)));
        }

        let revealed = stable.map_or(0, |stable| stable + 1);
        let before = self.revealed.swap(revealed, Ordering::Release);
        if before != revealed {
            self.revealed_more.notify_waiters();
            if before == 0 {
                self.started.send_replace(true);
            }
        }
        if rules.giver.poll_timeout().is_some_and(|due| due < rules.timer) {
            self.timer_moved.notify_one();
        }
        result
    }
}
