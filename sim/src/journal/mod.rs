//! What happened in the run on this thread: its events, what it reached, and its first failure.

mod recorder;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use trilease_wire::Slot;

pub use self::recorder::print_events;
pub(crate) use self::recorder::{install, watch};
use crate::time;

thread_local! {
    static JOURNAL: RefCell<Journal> = RefCell::default();
}

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) events: Vec<Event>,
    pub(crate) bars: Vec<Bar>,
    pub(crate) reached: BTreeMap<String, u64>,
    pub(crate) failure: Option<Failure>,
    /// The bar that each row of states is still drawing.
    open: BTreeMap<Row, usize>,
}

/// A check that did not hold.
#[derive(Clone, Debug)]
pub struct Failure {
    /// When it was broken.
    pub time: Duration,
    /// Which check, and the evidence.
    pub text: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {:.3} s: {}", self.time.as_secs_f64(), self.text)
    }
}

/// Something that a silo traced, or that the simulator did to it.
#[derive(Hash)]
pub(crate) struct Event {
    pub(crate) time: Duration,
    pub(crate) slot: Slot,
    pub(crate) target: &'static str,
    pub(crate) message: String,
    pub(crate) fields: Vec<(&'static str, String)>,
}

impl Event {
    /// A field's text, which is empty if there is no such field.
    pub(crate) fn field(&self, name: &str) -> &str {
        self.fields.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, slot, target, message, fields } = self;
        write!(f, "{:7.3} silo {slot} {target}: {message}", time.as_secs_f64())?;
        fields.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

/// A stretch of time on the timeline.
#[derive(Hash)]
pub(crate) struct Bar {
    pub(crate) row: Row,
    pub(crate) time: Range<Duration>,
    pub(crate) tone: Tone,
    pub(crate) text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Row {
    Silo(Slot, Aspect),
    Client(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Aspect {
    State,
    Role,
    Permit,
    PromiseFrom(Slot),
    Faults,
}

impl Row {
    /// The silo whose rows this one stands with.
    pub(crate) fn group(self) -> Option<Slot> {
        match self {
            Self::Silo(slot, _) => Some(slot),
            Self::Client(_) => None,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silo(slot, Aspect::State) => write!(f, "Silo {slot}"),
            Self::Silo(_, Aspect::Role) => f.write_str("· role"),
            Self::Silo(_, Aspect::Permit) => f.write_str("· permit"),
            Self::Silo(_, Aspect::PromiseFrom(peer)) => write!(f, "· promise from {peer}"),
            Self::Silo(_, Aspect::Faults) => f.write_str("· faults"),
            Self::Client(number) => write!(f, "Client {number}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Tone {
    Good,
    Cold,
    Plain,
    Notable,
    Fault,
    Wrong,
}

impl Journal {
    pub(crate) fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.events, &self.bars, &self.reached).hash(&mut hasher);
        hasher.finish()
    }
}

/// Ends this thread's journal, and leaves an empty one.
pub(crate) fn close() -> Journal {
    let mut journal = JOURNAL.take();
    for index in std::mem::take(&mut journal.open).into_values() {
        journal.bars[index].time.end = time::now();
    }
    journal
}

/// Counts something that the run got to. See [`crate::coverage`].
pub(crate) fn reach(goal: &str) {
    reach_times(goal, 1);
}

pub(crate) fn reach_times(goal: &str, times: u64) {
    JOURNAL.with_borrow_mut(|journal| match journal.reached.get_mut(goal) {
        Some(count) => *count += times,
        None if times > 0 => drop(journal.reached.insert(goal.to_owned(), times)),
        None => {}
    });
}

/// Fails the run, which ends with this tick.
pub(crate) fn fail(text: impl fmt::Display) {
    fail_at(time::now(), text);
}

/// Fails the run for something that happened earlier. The earliest failure is the one reported.
pub(crate) fn fail_at(time: Duration, text: impl fmt::Display) {
    let failure = Failure { time, text: text.to_string() };
    JOURNAL.with_borrow_mut(|journal| {
        if journal.failure.as_ref().is_none_or(|first| time < first.time) {
            journal.failure = Some(failure);
        }
    });
}

pub(crate) fn has_failed() -> bool {
    JOURNAL.with_borrow(|journal| journal.failure.is_some())
}

/// Records what the simulator did to a silo, or saw it do.
pub(crate) fn note(slot: Slot, message: impl fmt::Display) {
    let (time, message) = (time::now(), message.to_string());
    record(Event { time, slot, target: "sim", message, fields: Vec::new() });
}

fn record(event: Event) {
    recorder::echo(&event);
    JOURNAL.with_borrow_mut(|journal| journal.events.push(event));
}

pub(crate) fn draw(row: Row, time: Range<Duration>, tone: Tone, text: String) {
    JOURNAL.with_borrow_mut(|journal| journal.bars.push(Bar { row, time, tone, text }));
}

/// Says what a row shows from now on: one state, or nothing.
pub(crate) fn show(row: Row, state: Option<(Tone, &str)>) {
    JOURNAL.with_borrow_mut(|Journal { bars, open, .. }| {
        let shown = open.get(&row).map(|index| (bars[*index].tone, bars[*index].text.as_str()));
        if shown == state {
            return;
        }
        let now = time::now();
        if let Some(index) = open.remove(&row) {
            bars[index].time.end = now;
        }
        if let Some((tone, text)) = state {
            open.insert(row, bars.len());
            bars.push(Bar { row, time: now..now, tone, text: text.to_owned() });
        }
    });
}
