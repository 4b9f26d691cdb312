//! An admission event in the JSON format of CloudEvents 1.0.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use super::Place;
use crate::limits::MAX_EVENT_BYTES;
use crate::{AdmissionEvent, Canonical, Time};

/// What is left of a name is safe in a URL's path and as one token of a NATS subject.
const NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// An event whose attributes are all functions of its data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudEvent(AdmissionEvent);

impl From<AdmissionEvent> for CloudEvent {
    fn from(event: AdmissionEvent) -> Self {
        Self(event)
    }
}

/// Why an envelope must be set aside, and not be acted on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Quarantine {
    /// It is no admission event at all.
    #[error("it is not an admission event: {0}")]
    Malformed(String),
    /// `eventDataDigest` is not the digest of the rest.
    #[error("its data does not give its eventDataDigest")]
    Digest,
    /// This attribute is missing, or is not what the data says.
    #[error("its attribute `{0}` disagrees with its data")]
    Attribute(String),
}

#[derive(Serialize)]
struct Envelope<'a> {
    specversion: &'static str,
    id: &'a str,
    source: String,
    r#type: &'a str,
    subject: &'a str,
    time: Time,
    partitionkey: String,
    sequence: String,
    datacontenttype: &'static str,
    data: &'a AdmissionEvent,
}

impl CloudEvent {
    /// The media type of [`CloudEvent::to_json`].
    pub const CONTENT_TYPE: &str = "application/cloudevents+json";

    /// Checks an envelope that has travelled. Attributes that a broker has added are ignored.
    pub fn open(envelope: &[u8]) -> Result<Self, Quarantine> {
        if envelope.len() > MAX_EVENT_BYTES {
            return Err(Quarantine::Malformed(format!("it is over {MAX_EVENT_BYTES} bytes")));
        }
        let malformed = |error: serde_json::Error| Quarantine::Malformed(error.to_string());
        let given: Value = serde_json::from_slice(envelope).map_err(malformed)?;
        let event = Self(serde::Deserialize::deserialize(&given["data"]).map_err(malformed)?);
        if event.0.data.reference_digest() != event.0.event_data_digest {
            return Err(Quarantine::Digest);
        }
        let expected = serde_json::to_value(event.envelope()).map_err(malformed)?;
        match expected.as_object().into_iter().flatten().find(|(name, it)| given[name] != **it) {
            // Such as a field that the digest does not cover.
            Some((name, _)) if name == "data" => Err(Quarantine::Digest),
            Some((name, _)) => Err(Quarantine::Attribute(name.clone())),
            None => Ok(event),
        }
    }

    /// The canonical event.
    pub fn data(&self) -> &AdmissionEvent {
        &self.0
    }

    /// Where it stands in its shard.
    pub fn place(&self) -> Place {
        Place { epoch: self.0.data.chain_epoch.0, sequence: self.0.data.commit_sequence.0 }
    }

    /// One line, the same from every silo and at every retry.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.envelope()).expect("objects of strings always serialize")
    }

    /// A tenant's name as attributes and subjects spell it.
    pub fn escape(name: &str) -> impl std::fmt::Display {
        utf8_percent_encode(name, NAME)
    }

    fn envelope(&self) -> Envelope<'_> {
        let data = &self.0.data;
        let [ledger, tenant, shard] =
            [&data.ledger_id, &data.tenant_id, &data.logical_shard_id].map(|it| Self::escape(it));
        let epoch = data.chain_epoch;
        Envelope {
            specversion: "1.0",
            id: &data.event_id,
            source: format!("/ledgers/{ledger}/tenants/{tenant}/shards/{shard}/epochs/{epoch}"),
            r#type: &data.event_kind,
            subject: &data.record_id,
            time: data.recorded_at,
            partitionkey: format!("{tenant}/{shard}/{epoch}"),
            // The sequence extension compares its values as text.
            sequence: format!("{:020}", data.commit_sequence.0),
            datacontenttype: "application/json",
            data: &self.0,
        }
    }
}
