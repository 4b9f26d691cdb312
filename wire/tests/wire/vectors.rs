use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use trilease_wire::{Authenticator, Digest, Message, policy_hash, scope_hash};
use uuid::uuid;

#[derive(Deserialize)]
pub struct Vectors {
    #[serde(with = "hex")]
    pub peer_key: Vec<u8>,
    pub scope: Digest,
    derived_key: Digest,
    pub messages: Vec<Vector>,
    pairs: Vec<Pair>,
}

#[derive(Deserialize)]
pub struct Vector {
    name: String,
    #[serde(with = "hex", rename = "hex")]
    pub bytes: Vec<u8>,
    valid: bool,
    pub authentic: bool,
    r#type: Option<String>,
    signing_hex: Option<String>,
    request_digest: Option<Digest>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    #[serde(with = "hex")]
    request: Vec<u8>,
    #[serde(with = "hex")]
    reply: Vec<u8>,
    matches: bool,
}

pub static VECTORS: LazyLock<Vectors> =
    LazyLock::new(|| serde_json::from_str(include_str!("wire-v1.json")).unwrap());

pub fn authenticator() -> Authenticator {
    Authenticator::new(&VECTORS.peer_key, VECTORS.scope).unwrap()
}

pub fn named(name: &str) -> &'static [u8] {
    &VECTORS.messages.iter().find(|vector| vector.name == name).unwrap().bytes
}

#[test]
fn every_message_vector_gets_its_verdict_and_its_transcripts() {
    assert_eq!(VECTORS.messages.len(), 213);
    for vector in &VECTORS.messages {
        let (name, decoded) = (&vector.name, Message::decode(&vector.bytes));
        assert_eq!(decoded.is_ok(), vector.valid, "{name}: {decoded:?}");
        let Ok(message) = decoded else { continue };
        assert_eq!(message.encode(), vector.bytes, "{name}");
        assert_eq!(Some(message.name()), vector.r#type.as_deref(), "{name}");
        assert_eq!(message.is_authentic(&authenticator()), vector.authentic, "{name}");
        if vector.signing_hex.is_some() || matches!(message, Message::Flat(_)) {
            assert_eq!(message.signing_bytes().map(hex::encode), vector.signing_hex, "{name}");
        }
        if vector.request_digest.is_some() || !message.name().ends_with("request") {
            assert_eq!(message.request_digest(), vector.request_digest, "{name}");
        }
    }
}

#[test]
fn every_pair_vector_matches_or_does_not() {
    assert_eq!(VECTORS.pairs.len(), 27);
    for pair in &VECTORS.pairs {
        let matches = match (Message::decode(&pair.request), Message::decode(&pair.reply)) {
            (Ok(request), Ok(reply)) => request.is_answered_by(&reply),
            _ => false,
        };
        assert_eq!(matches, pair.matches, "{}", pair.name);
    }
}

#[test]
fn a_mac_is_the_hmac_of_the_signing_bytes_under_the_derived_key() {
    let bytes = named("authentic: grant-request");
    let signing = Message::decode(bytes).unwrap().signing_bytes().unwrap();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(VECTORS.derived_key.as_bytes()).unwrap();
    assert!(bytes.ends_with(&mac.chain_update(signing).finalize().into_bytes()));
}

#[test]
fn an_error_names_the_innermost_field_at_fault() {
    for (name, error) in [
        ("shape: header with zero scope", "header.scope_hash: must not be all zero"),
        ("shape: binding with role 0", "physical-binding.role: unknown value"),
        (
            "shape: grant-request with a target runtime id unlike its proof",
            "grant-request.target_binding: contradicts the rest of the message",
        ),
        ("framing: trailing byte", "bytes follow the last field"),
    ] {
        assert_eq!(Message::decode(named(name)).unwrap_err().to_string(), error);
    }
}

#[test]
fn only_a_request_has_a_flat_rejection_however_broken_its_fields() {
    for (request, flat) in [
        ("authentic: prepare-request", "unauthentic: flat prepare-reply"),
        ("authentic: grant-request", "unauthentic: flat grant-reply"),
        ("authentic: revoke-request", "unauthentic: flat revoke-reply"),
        ("authentic: refresh-request", "unauthentic: flat refresh-reply"),
    ] {
        let cut_short = &named(request)[..60];
        assert_eq!(Message::flat_rejection(cut_short).unwrap().encode(), named(flat));
        assert_eq!(Message::flat_rejection(named(flat)), None);
    }
    assert_eq!(Message::flat_rejection(b""), None);
}

#[test]
fn the_scope_and_policy_hashes_are_those_in_the_manual() {
    let cluster = uuid!("00112233-4455-6677-8899-aabbccddeeff");
    assert_eq!(
        scope_hash(cluster, 500).to_string(),
        "cdcbbeb0064476fb0fc182b1142ee7d2c1268fccf6906e19dc0082fd90ddf1a4"
    );
    assert_eq!(
        policy_hash(1 << 30, true, &["order:", "pay:"], true).to_string(),
        "a8b91a4b36dced5ff392875ac1555a591cac14760d9daa2b232c7afb612d4fba"
    );
    assert_eq!(
        policy_hash(0, false, &[""; 0], false).to_string(),
        "45309d19233da1bfe04cd2d5bdd63a544f200bf479b57b2ce16822d9e0ac9854"
    );
}
