//! Records what clients asked and were told, and checks that one store could have said all of it.
//!
//! ```
//! use trilease_sim::history::{History, Outcome, Step};
//!
//! let history = History::default();
//! let write = history.call(0, vec![Step::set("k", 1)]);
//! history.finish(write, Outcome::Done(vec![None]));
//! let read = history.call(1, vec![Step::get("k")]);
//! history.finish(read, Outcome::Done(vec![None]));
//! assert!(history.check().is_err(), "the read missed an acknowledged write");
//! ```

mod search;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What a key holds. Checking is fastest when no two writes to a key store the same value.
pub type Value = i64;

/// What a [`Step`] does to its key, and what it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Answers the value, as `GET` does.
    Get,
    /// Stores a value. Whatever it answers is ignored.
    Set(Value),
    /// Stores a value and answers the old one, as `SET .. GET` does.
    Swap(Value),
    /// Removes the key. Whatever it answers is ignored.
    Delete,
    /// Removes the key and answers the old value, as `GETDEL` does.
    Take,
    /// Adds one and answers the sum, as `INCR` does.
    Increment,
    /// Stores `new` if the key holds `old`. Answers 1 if it did and 0 if not.
    Replace {
        /// The value that the key must hold, or `None` if it must be absent.
        old: Option<Value>,
        /// The value to store.
        new: Value,
    },
}

/// One access to one key. All the steps of an operation take effect at one instant, in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    /// The key, which is absent when the history begins.
    pub key: String,
    /// What happens to it.
    pub access: Access,
}

impl Step {
    /// Any access to `key`.
    pub fn new(key: impl Into<String>, access: Access) -> Self {
        Self { key: key.into(), access }
    }

    /// Reads `key`.
    pub fn get(key: impl Into<String>) -> Self {
        Self::new(key, Access::Get)
    }

    /// Stores `value` under `key`.
    pub fn set(key: impl Into<String>, value: Value) -> Self {
        Self::new(key, Access::Set(value))
    }
}

/// What the client was told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Success, with one answer for each step.
    Done(Vec<Option<Value>>),
    /// A definite error, such as `CLUSTERDOWN`: the operation must never take effect.
    Refused,
    /// `UNKNOWN`, a broken connection or no reply: it may take effect at any later time, or never.
    Unknown,
}

/// Names an operation between [`History::call`] and [`History::finish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call(usize);

/// A point in a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// Its place among all calls and returns. The check uses only this.
    order: i64,
    /// The time on the history's clock, for people to read.
    pub time: Duration,
}

/// One recorded operation.
#[derive(Clone, Debug)]
pub struct Operation {
    /// Who asked. A client's overlapping operations are a pipeline and must take effect in order.
    pub client: u32,
    /// What was asked.
    pub steps: Vec<Step>,
    /// What was answered.
    pub outcome: Outcome,
    /// A point before the request left.
    pub called: Mark,
    /// A point after the reply came, if one did.
    pub returned: Option<Mark>,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "client {} at {:.3?}", self.client, self.called.time)?;
        if let Some(returned) = self.returned {
            write!(f, " to {:.3?}", returned.time)?;
        }
        write!(f, ": {}", self.summary())
    }
}

impl Operation {
    pub(crate) fn is_read(&self) -> bool {
        self.steps.iter().all(|step| step.access == Access::Get)
    }

    /// What was asked and answered, without who and when.
    pub(crate) fn summary(&self) -> String {
        let mut text = String::new();
        for (position, Step { key, access }) in self.steps.iter().enumerate() {
            let answer = match &self.outcome {
                Outcome::Done(_) if matches!(access, Access::Set(_) | Access::Delete) => None,
                Outcome::Done(answers) => answers.get(position),
                _ => None,
            };
            let separator = if position == 0 { "" } else { ", " };
            let _ = match answer {
                Some(Some(value)) => write!(text, "{separator}{key} {access:?} = {value}"),
                Some(None) => write!(text, "{separator}{key} {access:?} = nil"),
                None => write!(text, "{separator}{key} {access:?}"),
            };
        }
        text + match self.outcome {
            Outcome::Done(_) => "",
            Outcome::Refused => " (refused)",
            Outcome::Unknown => " (unknown)",
        }
    }
}

/// Proof that a history is not linearizable.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The first operation whose answer no order of the operations can explain.
    pub culprit: Operation,
    /// The last reads and writes of the same keys that were called before it returned.
    pub context: Vec<Operation>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not linearizable: {}\nafter:", self.culprit)?;
        self.context.iter().try_for_each(|operation| write!(f, "\n  {operation}"))
    }
}

impl std::error::Error for Violation {}

/// A history that any number of threads may record into.
///
/// Keys that no operation names together are checked apart. Memory grows with the square of the
/// operations in one such group, so keep each under some 20,000.
pub struct History {
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    operations: Vec<Operation>,
    marks: i64,
}

impl Default for History {
    /// An empty history whose times count real time from now.
    fn default() -> Self {
        let start = Instant::now();
        Self::with_clock(move || start.elapsed())
    }
}

impl History {
    /// An empty history that labels its operations with the times that `clock` gives.
    pub fn with_clock(clock: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { clock: Box::new(clock), record: Mutex::default() }
    }

    /// Records an operation, before its request is sent. It is unknown until it is finished.
    pub fn call(&self, client: u32, steps: Vec<Step>) -> Call {
        let mut record = self.record.lock();
        let called = self.mark(&mut record);
        let outcome = Outcome::Unknown;
        record.operations.push(Operation { client, steps, outcome, called, returned: None });
        Call(record.operations.len() - 1)
    }

    /// Records an operation's outcome, after its reply has come.
    pub fn finish(&self, call: Call, outcome: Outcome) {
        let mut record = self.record.lock();
        let returned = self.mark(&mut record);
        let operation = &mut record.operations[call.0];
        operation.outcome = outcome;
        operation.returned = Some(returned);
    }

    /// Every operation so far, in the order of their calls.
    pub fn operations(&self) -> Vec<Operation> {
        self.record.lock().operations.clone()
    }

    /// Checks that the history is linearizable.
    pub fn check(&self) -> Result<(), Box<Violation>> {
        search::check(&self.record.lock().operations)
    }

    fn mark(&self, record: &mut Record) -> Mark {
        record.marks += 1;
        Mark { order: record.marks, time: (self.clock)() }
    }
}
