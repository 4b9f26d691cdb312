//! Admission events on their way to consumers (O5). `docs/events.md` is the manual.

mod cloud;
mod consumer;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::cloud::{CloudEvent, Quarantine};
pub use self::consumer::{Consumer, Delivery};
use crate::refusal::require;
use crate::{Code, Count, Refusal, address};

/// A point in a shard's order: just after one event, or at the start of an epoch if the sequence
/// is 0. It is spelled `EPOCH-SEQUENCE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Place {
    /// The chain epoch.
    pub epoch: u64,
    /// The commit sequence within it.
    pub sequence: u64,
}

impl Place {
    /// Before a shard's first event.
    pub const START: Self = Self { epoch: 1, sequence: 0 };
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.sequence)
    }
}

impl FromStr for Place {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parse = || {
            let (epoch, sequence) = text.trim().split_once('-')?;
            Some(Self { epoch: epoch.parse().ok()?, sequence: sequence.parse().ok()? })
        };
        parse().ok_or_else(|| Code::Invalid.because("a place is EPOCH-SEQUENCE, such as 1-42"))
    }
}

impl From<Place> for String {
    fn from(place: Place) -> Self {
        place.to_string()
    }
}

impl TryFrom<String> for Place {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        text.parse()
    }
}

/// Consecutive events of one shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// In commit order. It is empty only at the shard's head.
    pub events: Vec<CloudEvent>,
    /// Where the next run starts.
    pub through: Place,
}

/// Where a JetStream stream is. Its credential is a file of each silo, and no part of this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BrokerAddress {
    /// `nats://HOST:PORT` or `tls://HOST:PORT`.
    pub url: String,
    /// The stream's name, which also begins each of its subjects.
    #[serde(default = "default_stream")]
    pub stream: String,
}

fn default_stream() -> String {
    BrokerAddress::DEFAULT_STREAM.into()
}

impl BrokerAddress {
    /// The stream, unless another is named.
    pub const DEFAULT_STREAM: &str = "trilease";

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let url = address::parse("url", &self.url, ["nats", "tls"])?;
        require!(url.path() == "/" && url.query().is_none(), Invalid, "url must end with its port");
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        require!(
            (1..=64).contains(&self.stream.len()) && self.stream.bytes().all(plain),
            Invalid,
            "stream must be 1 to 64 letters, digits, `-` and `_`"
        );
        Ok(())
    }
}

/// Where events are published, and how far that has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Publishing {
    /// The broker, if one is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<BrokerAddress>,
    /// Counts the changes of `broker`.
    pub revision: Count,
    /// Why the publisher's last attempt failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// Every shard of every tenant, oldest first. Empty without a broker.
    pub shards: Vec<Outbox>,
}

/// One shard's events, as the publisher sees them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outbox {
    /// The tenant.
    pub tenant: String,
    /// Its logical shard.
    pub shard: u16,
    /// The broker has acknowledged everything up to here, and maybe more.
    pub published: Place,
    /// The end of the shard.
    pub head: Place,
}

/// What the publisher tells the ledger of its progress.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// The [`Publishing::revision`] that this is about.
    pub revision: Count,
    /// For each of [`Publishing::shards`].
    pub places: Vec<Place>,
    /// See [`Publishing::trouble`].
    pub trouble: Option<String>,
}
