//! Actions outside the cluster, each sent at most once (O9). `docs/dispatch.md` is the manual.
//!
//! A change to an audited key proposes an [`Action`]. The leader has an [`EnvelopeBody`] issued for it,
//! and presents that in the dispatch transaction. Only that transaction yields a [`Cleared`], which
//! holds the request. What the provider answers becomes a [`Report`].

mod action;
mod connector;
mod envelope;
mod provider;

use serde::{Deserialize, Serialize};

pub use self::action::{Action, ActionState, ActionType, Actor, Settlement, Verdict};
pub(crate) use self::action::{Open, Reservation, Stage};
pub(crate) use self::connector::{Confirmed, Decision};
pub use self::connector::{Connector, Method};
pub use self::envelope::{Envelope, EnvelopeBody, SignedEnvelope};
pub use self::provider::{Answer, Cleared, Finding, Lookup, ProviderRequest, Report};
use crate::command::check_name;
use crate::{Count, Refusal};

/// The stream of the audit tenant that records each dispatch and each outcome.
pub const DISPATCH_STREAM: &str = "dispatch";

/// What an [`Actor`] may ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Instruction {
    /// Sets the connector and confirms its actions from now on, or removes it.
    SetConnector(Option<Connector>),
    /// Decides what became of an action.
    Settle(Count, Settlement),
}

impl Instruction {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::SetConnector(connector) => connector.iter().try_for_each(Connector::check),
            Self::Settle(_, settlement) => {
                settlement.note.iter().try_for_each(|note| check_name("note", note))
            }
        }
    }
}

/// The connector, and how its work stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dispatching {
    /// The connector, if one is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
    /// The `TENANT/PRINCIPAL` who set it, and whose grant each dispatch needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmed_by: Option<String>,
    /// Why changes wait, if only an operator can end that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
    /// Whether every change so far has its action.
    pub caught_up: bool,
    /// How many actions are unresolved.
    pub unresolved: Count,
}

/// What the dispatcher has to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Agenda {
    /// Whether there is a connector.
    pub connected: bool,
    /// Whether [`Duty::Prepare`](crate::Duty::Prepare) has work.
    pub prepare: bool,
    /// Questions about actions of unknown effect.
    pub lookups: Vec<Lookup>,
}

/// The result of [`Duty::Prepare`](crate::Duty::Prepare).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prepared {
    /// Each has its share of the budget.
    pub envelopes: Vec<EnvelopeBody>,
    /// Whether actions wait for the next minute's budget.
    pub over_budget: bool,
}
