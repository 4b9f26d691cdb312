use std::fmt::Debug;
use std::ops::Deref;

use serde::{Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use crate::codec::{MAX_MESSAGE_BYTES, Object, Sink, require};
use crate::layout::Correlation;
use crate::{Digest, Malformed, Operation, ReadyProof, Request};

const CORRELATION_PURPOSE: &str = "keyload-cache-request-correlation-v1";

/// The longest prefix that a transcript puts before a message: length, purpose and opcode.
const LONGEST_PREFIX: usize = 4 + CORRELATION_PURPOSE.len() + 1;

/// The MAC is every message's last field: an id and a digest.
const MAC_FIELD_BYTES: usize = 2 + 32;

/// One of the nine messages, without its MAC.
pub trait Body: Shape + Copy + Debug + PartialEq {}

impl<T: Shape + Copy + Debug + PartialEq> Body for T {}

/// Ties a body to its layout. It is not exported, so the nine bodies are all there are.
pub trait Shape: Sized {
    type Layout: Object + Serialize;
    const DOMAIN: Domain;

    fn lower(&self, mac: Digest) -> Self::Layout;

    /// Reads the fields that the body keeps, and the MAC. The caller checks the other fields.
    fn lift(raw: &Self::Layout) -> Result<(Self, Digest), Malformed>;

    fn scope(&self) -> Digest;

    fn nested_proofs(&self) -> &[Signed<ReadyProof>] {
        &[]
    }
}

/// What keeps the MAC of one kind of message from passing for another's.
pub enum Domain {
    Request(Operation),
    Reply(Operation),
    Proof,
}

impl Domain {
    fn opcode(&self) -> u8 {
        match self {
            Self::Request(operation) | Self::Reply(operation) => *operation as u8,
            Self::Proof => 5,
        }
    }

    fn purpose(&self) -> &'static str {
        match self {
            Self::Request(_) => "keyload-cache-control-request-v1",
            Self::Reply(_) => "keyload-cache-control-reply-v1",
            Self::Proof => "keyload-cache-ready-proof-v1",
        }
    }
}

/// A message of valid shape, with a MAC that nobody has checked. It serializes as its wire fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signed<T> {
    body: T,
    mac: Digest,
}

impl<T: Body> Signed<T> {
    /// Decodes a message that must be a `T`. A flat rejection is not one.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::lift(&T::Layout::decode(bytes)?)
    }

    /// The canonical bytes.
    pub fn encode(&self) -> Vec<u8> {
        self.lower().encode()
    }

    /// The bytes that the MAC covers: a purpose, an opcode and every field but the MAC itself.
    pub fn signing_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put_prefixed(T::DOMAIN.purpose(), &mut bytes);
        bytes.truncate(bytes.len() - MAC_FIELD_BYTES);
        bytes
    }

    pub(crate) fn mac(&self) -> Digest {
        self.mac
    }

    pub(crate) fn with_mac(self, mac: Digest) -> Self {
        Self { mac, ..self }
    }

    pub(crate) fn lower(&self) -> T::Layout {
        self.body.lower(self.mac)
    }

    /// The only way to make a `Signed`, so decoded and home-made messages obey the same rules.
    pub(crate) fn lift(raw: &T::Layout) -> Result<Self, Malformed> {
        raw.check_fields()?;
        require(LONGEST_PREFIX + raw.size() <= MAX_MESSAGE_BYTES, "larger than 64 KiB")?;
        let (body, mac) = T::lift(raw)?;
        match body.lower(mac).first_difference(raw) {
            None => Ok(Self { body, mac }),
            Some(field) => {
                Err(Malformed::new("contradicts the rest of the message")
                    .at(T::Layout::NAME, field))
            }
        }
    }

    fn put_prefixed(&self, purpose: &str, sink: &mut impl Sink) {
        sink.write_delimited(purpose.as_bytes());
        sink.write(&[T::DOMAIN.opcode()]);
        self.lower().put_whole(sink);
    }
}

impl<Q: Request> Signed<Q> {
    /// The hash by which a reply names this request. A request with a zero MAC has none.
    pub fn digest(&self) -> Option<Digest> {
        (self.mac != Digest::ZERO).then(|| self.correlation().signed_request_digest)
    }

    /// The reply that answers this request with `outcome`, ready to be signed.
    pub fn reply(&self, outcome: Q::Outcome) -> Q::Reply {
        self.body.echo(self.correlation(), outcome)
    }

    /// The outcome of `reply`, if it answers exactly this request. No MAC is verified.
    pub fn matches(&self, reply: &Signed<Q::Reply>) -> Option<Q::Outcome> {
        let outcome = Q::outcome_of(&reply.body);
        let answers = self.mac != Digest::ZERO
            && reply.mac != Digest::ZERO
            && self.reply(outcome) == reply.body
            && self.body.allows(&outcome);
        answers.then_some(outcome)
    }

    fn correlation(&self) -> Correlation {
        let mut hash = Sha256::new();
        self.put_prefixed(CORRELATION_PURPOSE, &mut hash);
        let signed_request_digest = Digest::from_bytes(hash.finalize().into());
        Correlation { header: self.body.header(), signed_request_digest }
    }
}

impl Sink for Sha256 {
    fn write(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }
}

impl<T> Deref for Signed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

impl<T: Body> Serialize for Signed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.lower().serialize(serializer)
    }
}
