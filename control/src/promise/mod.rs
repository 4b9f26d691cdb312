//! Promises: how a reader knows, without asking, that it holds all that any client has seen.
//!
//! A [`Giver`] promises to reveal nothing that a holder has not applied. A [`Holder`] collects
//! such promises from every giver, and a [`Gate`] shows readers until when they last. A silo is a
//! giver and a holder at once; an attached cache only holds. `docs/promises.md` numbers the rules.

mod gate;
mod giver;
mod holder;
mod lag;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use gate::Gate;
pub use giver::{Giver, Refusal};
pub use holder::Holder;

/// How long a promise lasts, called `D`, and the spans that follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Term(Duration);

impl Term {
    /// Promises that last `duration`. Givers and holders must agree on it.
    pub const fn new(duration: Duration) -> Self {
        Self(duration)
    }

    /// `D`: how long after sending an ask its holder may use the answer.
    pub const fn duration(self) -> Duration {
        self.0
    }

    /// `D + D/4`: how long a giver stays bound. The margin covers clocks 10% off either way.
    pub fn binding(self) -> Duration {
        self.0.saturating_add(self.0 / 4)
    }

    /// `D/5`: the time between asks.
    pub fn ask_interval(self) -> Duration {
        self.0 / 5
    }

    /// `D/2`: how long a holder may lag, or stay silent, and remain in good standing.
    pub fn patience(self) -> Duration {
        self.0 / 2
    }

    /// `4D`: how long a laggard must behave before it gets promises again.
    pub fn probation(self) -> Duration {
        self.0.saturating_mul(4)
    }
}

impl Default for Term {
    fn default() -> Self {
        Self(Duration::from_millis(500))
    }
}

/// Anything that a holder and a giver say to each other. Loss, delay, reordering and duplicates
/// cost only speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Message {
    /// For [`Giver::handle_report`].
    Report(Report),
    /// For [`Giver::handle_ask`].
    Ask(Ask),
    /// For [`Holder::handle_promise`].
    Promise(Promise),
    /// For [`Giver::handle_release`].
    Release(Release),
}

/// A holder's word that its readers can see the log up to `applied`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Report {
    /// The holder's process.
    pub runtime: Uuid,
    /// The last index that its readers can see.
    pub applied: u64,
}

/// A request for a promise. It is a report too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ask {
    /// The holder's process.
    pub runtime: Uuid,
    /// The last index that its readers can see.
    pub applied: u64,
    /// Grows with each ask of this runtime.
    pub number: u64,
}

/// A giver's word that, for one term, it reveals nothing above `floor` that the holder has not reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Promise {
    /// The runtime of the ask that this answers.
    pub runtime: Uuid,
    /// The number of the ask that this answers.
    pub number: u64,
    /// The highest index that the giver may have revealed already.
    pub floor: u64,
}

/// A holder's word that it will never again use the answer to any ask up to `number`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Release {
    /// The holder's process.
    pub runtime: Uuid,
    /// Its latest ask.
    pub number: u64,
}
