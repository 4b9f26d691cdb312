//! Domain-separated digests of canonical JSON, and the ids derived from digests.

use std::cell::RefCell;

use serde::Serialize;
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

use crate::Digest;

/// `SHA256("RTRACER\0" domain "\0v1.4\0" || parts)`.
pub(crate) fn hash(domain: &str, parts: &[&[u8]]) -> Digest {
    let mut hasher = Sha256::new();
    hasher.update(b"RTRACER\0");
    hasher.update(domain);
    hasher.update(b"\0v1.4\0");
    parts.iter().for_each(|part| hasher.update(part));
    Digest(hasher.finalize().into())
}

/// An object with a digest of its own.
///
/// Such an object holds no JSON numbers and declares its fields in JCS order, so plain
/// serialization already gives its canonical bytes, at a fraction of the cost of sorting them.
/// Whatever checks someone else's object uses the general canonicalizer instead, so each
/// verification also holds the two against each other.
pub trait Canonical: Serialize + Sized {
    /// The name in the digest's domain string.
    const DOMAIN: &'static str;

    /// The object's digest.
    fn digest(&self) -> Digest {
        thread_local!(static JSON: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        JSON.with_borrow_mut(|json| {
            json.clear();
            serde_json::to_writer(&mut *json, self).expect("objects of strings always serialize");
            hash(Self::DOMAIN, &[json])
        })
    }

    /// The same digest by way of a full RFC 8785 canonicalizer.
    fn reference_digest(&self) -> Digest {
        jcs_digest(Self::DOMAIN, self)
    }
}

pub(crate) fn jcs_digest(domain: &str, value: &impl Serialize) -> Digest {
    let json = serde_json_canonicalizer::to_vec(value);
    hash(domain, &[&json.expect("objects of strings always serialize")])
}

/// The version 8 UUID made of a digest's first half.
pub(crate) fn id_from(digest: Digest) -> Uuid {
    let bytes = std::array::from_fn(|at| digest.0[at]);
    uuid::Builder::from_custom_bytes(bytes).into_uuid()
}

/// An id as signed objects spell it.
pub(crate) fn spell(id: Uuid) -> String {
    id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned()
}

pub(crate) fn derive_id(domain: &str, parts: &[&[u8]]) -> String {
    spell(id_from(hash(domain, parts)))
}
