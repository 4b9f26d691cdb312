use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use hex::FromHex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::Malformed;
use crate::codec::fixed_width;

/// A SHA-256 hash or MAC. It compares in constant time, and reads and prints as hex.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    /// The all-zero digest, which stands for "none".
    pub const ZERO: Self = Self([0; 32]);

    /// The digest with these bytes.
    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The digest's bytes.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

fixed_width!(Digest, |digest: Digest| digest.0, |bytes| Ok(Digest(bytes)));

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Eq for Digest {}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl FromStr for Digest {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        FromHex::from_hex(text).map(Self).map_err(|_| Malformed::new("must be 64 hex digits"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Digest({self})")
    }
}
