//! Actions, their states, and who may have them sent.

use serde::{Deserialize, Serialize};

use crate::refusal::require;
use crate::{Count, Digest, Grant, Refusal, Role, Time};

/// A kind of effect outside the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ActionType {
    /// Has a CDN drop its copy of a key.
    #[serde(rename = "cdn.purge")]
    CdnPurge,
}

impl Role {
    /// The action types that the role possesses. No setting adds to them.
    pub fn action_types(self) -> &'static [ActionType] {
        match self {
            Self::Reader | Self::Writer => &[],
            Self::Administrator => &[ActionType::CdnPurge],
        }
    }
}

/// Proof that a principal possesses the action type. Policy, connectors and envelopes are reached
/// only by functions that take one.
#[derive(Clone, Copy, Debug)]
pub struct Actor<'a>(&'a Grant);

impl<'a> Actor<'a> {
    /// The only way to make one. It looks at nothing but the role.
    pub fn of(grant: &'a Grant) -> Result<Self, Refusal> {
        require!(
            grant.role.action_types().contains(&ActionType::CdnPurge),
            Forbidden,
            "the role {:?} does not possess the action type cdn.purge",
            grant.role
        );
        Ok(Self(grant))
    }

    pub(crate) fn grant(self) -> &'a Grant {
        self.0
    }

    pub(crate) fn name(self) -> String {
        format!("{}/{}", self.0.tenant_id, self.0.principal_id)
    }
}

/// Where an action stands. The last five are the outcomes of O9.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ActionState {
    /// Its nonce is unconsumed, and nothing has been sent.
    Proposed,
    /// Its nonce is consumed, and its request may be under way.
    Dispatching,
    /// It took effect. This is final.
    Settled,
    /// It had no effect and never will. This is final.
    ProvenNotEffected,
    /// It may or may not have taken effect.
    UnknownEffect,
    /// Another action makes up for it.
    Compensating,
    /// Nothing more happens until a person decides.
    OperatorRequired,
}

impl std::fmt::Display for ActionState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One purge of one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    /// Counts the ledger's actions.
    pub action_id: Count,
    /// The key's stream in the audit tenant, such as `key:price:tea`.
    pub stream_id: String,
    /// The receipt digest of the change that called for it.
    pub cause: Digest,
    /// What the provider knows it by.
    pub nonce: String,
    /// Where it stands.
    pub state: ActionState,
    /// Since when.
    pub since: Time,
    /// Why.
    pub reason: String,
    /// The action that this one makes up for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compensates: Option<Count>,
}

/// An operator's decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settlement {
    /// What they decided.
    pub verdict: Verdict,
    /// Why, for the record.
    pub note: Option<String>,
}

/// What an operator can decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The key has been purged.
    Effected,
    /// It has not, and nothing more is to be sent.
    NotEffected,
    /// Purge it with a new action, whatever became of this one.
    Compensate,
}

/// The row of an unresolved action. A resolved one has only its records, so its nonce can never be
/// presented again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Open {
    pub id: u64,
    pub stream: String,
    pub cause: Digest,
    pub nonce: String,
    pub stage: Stage,
    pub since: Time,
    pub reason: String,
    pub compensates: Option<u64>,
    /// How many actions the provider has already failed for the same cause.
    pub failures: u8,
    pub lookups_left: u8,
}

/// Nothing leads back to `Proposed`, so leaving it is what consumes the nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Proposed(Option<Reservation>),
    Dispatching,
    UnknownEffect,
    Compensating,
    OperatorRequired,
}

/// One request's share of a minute's budget, held for one leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub minute: u64,
    pub number: u32,
    pub epoch: u64,
    pub expires_at: Time,
}

impl Open {
    pub fn action(&self) -> Action {
        Action {
            action_id: Count(self.id),
            stream_id: self.stream.clone(),
            cause: self.cause,
            nonce: self.nonce.clone(),
            state: match self.stage {
                Stage::Proposed(_) => ActionState::Proposed,
                Stage::Dispatching => ActionState::Dispatching,
                Stage::UnknownEffect => ActionState::UnknownEffect,
                Stage::Compensating => ActionState::Compensating,
                Stage::OperatorRequired => ActionState::OperatorRequired,
            },
            since: self.since,
            reason: self.reason.clone(),
            compensates: self.compensates.map(Count),
        }
    }

    pub fn is_proposed(&self) -> bool {
        matches!(self.stage, Stage::Proposed(_))
    }
}
