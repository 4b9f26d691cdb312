//! Proof targets and their COSE_Sign1 proofs (O1).

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use coset::cbor::Value;
use coset::{CoseSign1, CoseSign1Builder, Header, HeaderBuilder, Label, TaggedCborSerializable};
use coset::{RegisteredLabelWithPrivate, iana};
use ed25519_dalek::{Signature, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::canonical::{Canonical, jcs_digest};
use crate::refusal::require;
use crate::{Code, Cose, Count, Digest, PublicKey, Refusal, Time};

const PROFILE: &str = "ProofTargetV1_4";
const SUITE: &str = "cose-sign1-ed25519";
const CONTENT_TYPE: &str = "application/rtracer-proof-target";
const ASSERTION: &str = "assertion";

/// A signature over a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    /// What is signed, and by whom.
    pub target: ProofTarget,
    /// The signature over the target's digest.
    pub cose: Cose,
}

/// `ProofTargetV1_4`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[allow(missing_docs, reason = "the fields are the specification's")]
pub struct ProofTarget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
    pub auxiliary_digests: Vec<AuxiliaryDigest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    pub created_at: Time,
    pub key_epoch: Count,
    pub profile: String,
    pub proof_id: String,
    pub proof_purpose: String,
    pub signer_principal_id: String,
    pub suite: String,
    pub target_digest: Digest,
    pub target_id: String,
    pub target_kind: String,
    pub target_profile: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid_until: Option<Time>,
    pub verification_method_id: String,
}

impl Canonical for ProofTarget {
    const DOMAIN: &'static str = "PROOF-TARGET";
}

/// A further digest that a proof covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuxiliaryDigest {
    /// The digest.
    pub digest: Digest,
    /// What it is the digest of. Unique within a target.
    pub key: String,
}

/// The object that a proof is about.
pub(crate) struct Subject {
    pub proof_id: String,
    pub kind: &'static str,
    pub profile: &'static str,
    pub id: String,
    pub digest: Digest,
}

/// A private key with the names under which it signs.
pub struct Signer {
    /// AWS-LC signs in half of dalek's time, and wipes what it frees. Only dalek verifies strictly.
    key: Ed25519KeyPair,
    principal: String,
    method: String,
    epoch: Count,
}

impl Signer {
    /// A writer's key. `epoch` is what the ledger answered when the public key was registered.
    pub fn writer(seed: &[u8; 32], principal: &str, epoch: u64) -> Self {
        Self::new(seed, principal.to_owned(), writer_method(principal, epoch), epoch)
    }

    pub(crate) fn new(seed: &[u8; 32], principal: String, method: String, epoch: u64) -> Self {
        let key = Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed");
        Self { key, principal, method, epoch: Count(epoch) }
    }

    /// The key that verifies this signer's proofs.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.key.public_key().as_ref().try_into().expect("it has 32 bytes"))
    }

    pub(crate) fn target(&self, subject: Subject, created_at: Time) -> ProofTarget {
        ProofTarget {
            audience: None,
            auxiliary_digests: Vec::new(),
            challenge: None,
            created_at,
            key_epoch: self.epoch,
            profile: PROFILE.into(),
            proof_id: subject.proof_id,
            proof_purpose: ASSERTION.into(),
            signer_principal_id: self.principal.clone(),
            suite: SUITE.into(),
            target_digest: subject.digest,
            target_id: subject.id,
            target_kind: subject.kind.into(),
            target_profile: subject.profile.into(),
            valid_until: None,
            verification_method_id: self.method.clone(),
        }
    }

    /// Signs `target`, after putting its auxiliary digests in order.
    pub fn sign(&self, mut target: ProofTarget) -> Proof {
        target.auxiliary_digests.sort_by(|a, b| a.key.encode_utf16().cmp(b.key.encode_utf16()));
        let cose = CoseSign1Builder::new()
            .protected(target.header())
            .payload(target.digest().0.to_vec())
            .create_signature(&[], |bytes| self.key.sign(bytes).as_ref().to_vec())
            .build()
            .to_tagged_vec()
            .expect("a header of text always encodes");
        Proof { target, cose: Cose(cose) }
    }
}

pub(crate) fn writer_method(principal: &str, epoch: u64) -> String {
    format!("{principal}#key-{epoch}")
}

impl ProofTarget {
    fn header(&self) -> Header {
        HeaderBuilder::new()
            .algorithm(iana::Algorithm::EdDSA)
            .content_type(CONTENT_TYPE.into())
            .key_id(self.verification_method_id.clone().into_bytes())
            .text_value("suite".into(), Value::Text(self.suite.clone()))
            .text_value("profile".into(), Value::Text(self.profile.clone()))
            .text_value("keyEpoch".into(), Value::Text(self.key_epoch.to_string()))
            .build()
    }

    /// Checks that this target asserts `subject` and nothing else.
    pub(crate) fn check_about(&self, subject: &Subject) -> Result<(), Refusal> {
        for (field, agrees) in [
            ("proofId", self.proof_id == subject.proof_id),
            ("targetKind", self.target_kind == subject.kind),
            ("targetProfile", self.target_profile == subject.profile),
            ("targetId", self.target_id == subject.id),
            ("targetDigest", self.target_digest == subject.digest),
            ("proofPurpose", self.proof_purpose == ASSERTION),
        ] {
            require!(agrees, ProofTargetMismatch, "{field} does not fit the {}", subject.kind);
        }
        Ok(())
    }

    fn check_header(&self, found: &Header) -> Result<(), Refusal> {
        let wanted = self.header();
        let text = |header: &Header, name: &str| {
            let label = Label::Text(name.into());
            header.rest.iter().find(|(key, _)| *key == label).map(|(_, value)| value.clone())
        };
        let repeats = |name| text(found, name) == text(&wanted, name);
        let eddsa = RegisteredLabelWithPrivate::Assigned(iana::Algorithm::EdDSA);
        require!(found.alg == Some(eddsa), ProofAlgorithmConfusion, "the algorithm is not EdDSA");
        require!(
            self.suite == SUITE && repeats("suite"),
            ProofAlgorithmConfusion,
            "header and target must both name the suite {SUITE}"
        );
        for (field, agrees) in [
            ("kid", found.key_id == wanted.key_id),
            ("content type", found.content_type == wanted.content_type),
            ("keyEpoch", repeats("keyEpoch")),
            ("profile", self.profile == PROFILE && repeats("profile")),
        ] {
            require!(agrees, ProofTargetMismatch, "the header's {field} does not fit the target");
        }
        require!(
            found.rest.len() == wanted.rest.len()
                && Header { rest: wanted.rest.clone(), ..found.clone() } == wanted,
            ProofTargetMismatch,
            "the header has a parameter that the target lacks"
        );
        Ok(())
    }
}

impl Proof {
    /// Checks that header, payload and target agree, and that `key` signed them.
    pub fn verify(&self, key: &PublicKey) -> Result<(), Refusal> {
        let cose = CoseSign1::from_tagged_slice(&self.cose.0)
            .map_err(|error| Code::ProofInvalid.because(format!("not a COSE_Sign1: {error}")))?;
        self.target.check_header(&cose.protected.header)?;
        require!(
            cose.unprotected.alg.is_none(),
            ProofAlgorithmConfusion,
            "the unprotected header names an algorithm"
        );
        // Neither the unprotected header nor the framing is signed, so neither may vary.
        require!(
            cose.unprotected.is_empty()
                && cose.clone().to_tagged_vec().is_ok_and(|bytes| bytes == self.cose.0),
            ProofInvalid,
            "the COSE_Sign1 has unsigned parameters or is not in its shortest form"
        );
        require!(
            self.target
                .auxiliary_digests
                .is_sorted_by(|a, b| a.key.encode_utf16().lt(b.key.encode_utf16())),
            ProofTargetMismatch,
            "auxiliaryDigests are out of order or repeat a key"
        );
        require!(
            cose.payload.as_deref() == Some(&self.target.reference_digest().0),
            ProofTargetMismatch,
            "the payload is not the target's digest"
        );
        cose.verify_signature(&[], |signature, bytes| {
            VerifyingKey::from_bytes(&key.0)?
                .verify_strict(bytes, &Signature::from_slice(signature)?)
        })
        .map_err(|_| Code::ProofInvalid.because(format!("the signature is not by key {key}")))
    }

    /// The `proofDigest` by which a proof set refers to this proof.
    pub fn digest(&self) -> Digest {
        jcs_digest("PROOF", self)
    }
}

/// `detachedProofSetDigest`, from each proof's id and digest in any order.
pub fn proof_set_digest<'a>(proofs: impl IntoIterator<Item = (&'a str, Digest)>) -> Digest {
    let mut proofs: Vec<_> = proofs.into_iter().collect();
    proofs.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()).then(a.1.cmp(&b.1)));
    let references: Vec<_> = proofs
        .iter()
        .map(|(id, digest)| serde_json::json!({ "proofId": id, "proofDigest": digest }))
        .collect();
    jcs_digest("PROOF-SET", &references)
}

impl PublicKey {
    /// Whether this is a curve point that could verify a signature.
    pub(crate) fn is_usable(&self) -> bool {
        VerifyingKey::from_bytes(&self.0).is_ok_and(|key| !key.is_weak())
    }
}
