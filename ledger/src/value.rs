//! The scalar values of signed objects. Each has one JSON spelling and a compact binary form.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};

/// Text that does not spell the value it should.
#[derive(Debug, thiserror::Error)]
#[error("expected {0}")]
pub struct Misspelled(&'static str);

struct Parse<T>(PhantomData<T>);

impl<T: FromStr<Err = Misspelled>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Text in JSON, the inner value in the log and on disk.
macro_rules! text_or_binary {
    ($name:ident, $from_json:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    from.$from_json(Parse(PhantomData))
                } else {
                    Deserialize::deserialize(from).map(Self)
                }
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

macro_rules! hex_32 {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; 32]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(const_hex::Buffer::<32>::new().format(&self.0))
            }
        }

        impl FromStr for $name {
            type Err = Misspelled;

            fn from_str(text: &str) -> Result<Self, Misspelled> {
                const_hex::decode_to_array(text).map(Self).map_err(|_| Misspelled("64 hex digits"))
            }
        }

        text_or_binary!($name, deserialize_str);
    };
}

hex_32! {
    /// A SHA-256 digest.
    Digest
}

hex_32! {
    /// An Ed25519 public key.
    PublicKey
}

impl Digest {
    /// The plain SHA-256 of `bytes`, as `contentDigest` uses it.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

/// A sequence, epoch, version or count. JSON holds it as a decimal string, since a JCS number is a
/// double.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Count(pub u64);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Count {
    type Err = Misspelled;

    fn from_str(text: &str) -> Result<Self, Misspelled> {
        text.parse().map(Self).map_err(|_| Misspelled("an unsigned 64-bit decimal"))
    }
}

// A request may give a JSON number. An export may not: see `verify`.
text_or_binary!(Count, deserialize_any);

/// Milliseconds since 1970, written as RFC 3339 in UTC with three fractional digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = i64::try_from(self.0).ok().map(jiff::Timestamp::from_millisecond);
        write!(f, "{:.3}", time.and_then(Result::ok).unwrap_or(jiff::Timestamp::MAX))
    }
}

impl FromStr for Time {
    type Err = Misspelled;

    fn from_str(text: &str) -> Result<Self, Misspelled> {
        let time = text.parse::<jiff::Timestamp>().ok();
        let millis = time.and_then(|time| u64::try_from(time.as_millisecond()).ok());
        millis.map(Self).ok_or(Misspelled("an RFC 3339 time after 1970"))
    }
}

text_or_binary!(Time, deserialize_str);

/// A record's opaque bytes: base64 in JSON.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Content(pub bytes::Bytes);

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        text.as_bytes().to_vec().into()
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        base64::display::Base64Display::new(&self.0, &BASE64_STANDARD).fmt(f)
    }
}

impl FromStr for Content {
    type Err = Misspelled;

    fn from_str(text: &str) -> Result<Self, Misspelled> {
        BASE64_STANDARD.decode(text).map(Self::from).map_err(|_| Misspelled("padded base64"))
    }
}

text_or_binary!(Content, deserialize_str);

/// The bytes of a tagged COSE_Sign1: hex in JSON.
#[derive(Clone, PartialEq, Eq)]
pub struct Cose(pub Vec<u8>);

impl fmt::Display for Cose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&const_hex::encode(&self.0))
    }
}

impl FromStr for Cose {
    type Err = Misspelled;

    fn from_str(text: &str) -> Result<Self, Misspelled> {
        const_hex::decode(text).map(Self).map_err(|_| Misspelled("hex"))
    }
}

text_or_binary!(Cose, deserialize_str);
