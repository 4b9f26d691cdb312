//! The ledger's effects on the world: events to a broker, and actions to a provider.
//!
//! A silo reaches both through traits, which the real machine and the simulator implement.

mod dispatcher;
mod leading;
mod publisher;
mod vitals;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use trilease_ledger::Count;
use trilease_ledger::dispatch::{Answer, ProviderRequest};
use trilease_ledger::events::{BrokerAddress, CloudEvent};
use uuid::Uuid;

use self::dispatcher::Dispatcher;
use self::leading::while_leading;
use self::publisher::Publisher;
pub use self::vitals::EffectVitals;
use crate::Silo;

/// Why an attempt failed. It is logged and shown to operators, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Trouble(pub String);

impl Trouble {
    /// Trouble in the words of its cause.
    pub fn of(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// Who publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fence {
    /// The life of the cluster's data. Epochs of two lives cannot be compared.
    pub incarnation: Uuid,
    /// The leader's term.
    pub publisher_epoch: Count,
}

impl Fence {
    /// Whether this publisher may take a stream from its last holder.
    pub fn check_succeeds(self, last: Self) -> Result<(), Trouble> {
        if last.incarnation != self.incarnation {
            return Err(Trouble::of(
                "the stream holds the events of another cluster, or of this one before a restore; \
                 name another stream",
            ));
        }
        let later =
            Trouble(format!("a publisher of epoch {} holds the stream", last.publisher_epoch));
        (last.publisher_epoch <= self.publisher_epoch).then_some(()).ok_or(later)
    }
}

/// Keeps events for consumers.
pub trait Broker: Send + Sync + 'static {
    /// Takes the stream, if [`Fence::check_succeeds`] allows. From then on the broker must store
    /// nothing that was sent under an earlier claim.
    fn claim(
        &self,
        address: BrokerAddress,
        fence: Fence,
    ) -> BoxFuture<'_, Result<Box<dyn Claim>, Trouble>>;
}

/// The sole right to add to a stream. It is dropped at its first trouble.
pub trait Claim: Send {
    /// What the broker holds of a shard.
    fn last<'a>(&'a mut self, tenant: &'a str, shard: u16) -> BoxFuture<'a, Result<Held, Trouble>>;

    /// Stores the events in order. After trouble, any prefix of them may be stored.
    fn publish<'a>(&'a mut self, events: &'a [CloudEvent]) -> BoxFuture<'a, Result<(), Trouble>>;
}

/// The end of a shard at the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Held {
    /// The envelope of its last event.
    Event(Vec<u8>),
    /// It has never had an event.
    Nothing,
    /// It has no event now, but the broker has discarded old ones.
    Discarded,
}

/// Carries requests to the provider of an action.
pub trait Courier: Send + Sync + 'static {
    /// Sends the request at most once, follows no redirect, and ends within its timeout.
    fn send(&self, request: ProviderRequest) -> BoxFuture<'static, Answer>;
}

impl Silo {
    /// Has this silo publish and dispatch whenever it leads. Call it once.
    pub fn start_effects(&self, broker: Arc<dyn Broker>, courier: Arc<dyn Courier>) {
        self.spawn("publisher", |silo| {
            while_leading(silo, move || Publisher::new(Arc::clone(&broker)))
        });
        self.spawn("dispatcher", |silo| {
            while_leading(silo, move || Dispatcher::new(Arc::clone(&courier)))
        });
    }
}
