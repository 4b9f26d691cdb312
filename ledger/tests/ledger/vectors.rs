//! Digests, roots and an export that an independent program made.

use serde::de::DeserializeOwned;
use serde_json::Value;
use trilease_ledger::*;

pub const EXPORT: &str = include_str!("fixtures/ledger-export.jsonl");

fn vectors() -> Value {
    serde_json::from_str(include_str!("fixtures/ledger-digests.json")).unwrap()
}

fn parse<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

pub fn export_key() -> PublicKey {
    parse(&vectors()["export_public_key"])
}

#[test]
fn every_digest_matches_by_both_routes() {
    fn both<T: Canonical + DeserializeOwned>(input: &Value) -> Digest {
        let object: T = parse(input);
        assert_eq!(object.digest(), object.reference_digest());
        object.digest()
    }
    let vectors = vectors();
    assert_eq!(vectors["digests"].as_array().unwrap().len(), 7);
    for case in vectors["digests"].as_array().unwrap() {
        let input = &case["input"];
        let digest = match case["domain"].as_str().unwrap() {
            "GENESIS" => both::<Chain>(input),
            "RECORD" => both::<Record>(input),
            "REQUEST" => both::<RequestDigestInput>(input),
            "PROOF-TARGET" => both::<ProofTarget>(input),
            "INGEST-RECEIPT" => both::<ReceiptBody>(input),
            "PROOF-SET" => {
                proof_set_digest(input.as_array().unwrap().iter().rev().map(|proof| {
                    (proof["proofId"].as_str().unwrap(), parse(&proof["proofDigest"]))
                }))
            }
            other => panic!("{other}"),
        };
        assert_eq!(digest, parse(&case["digest"]), "{}", case["domain"]);
    }
}

#[test]
fn roots_and_shapes_match_for_odd_and_even_counts() {
    let vectors = vectors();
    let receipts: Vec<Digest> = parse(&vectors["receipt_digests"]);
    for case in vectors["merkle"].as_array().unwrap() {
        let mut tree = Frontier::default();
        receipts.iter().take(parse(&case["leaves"])).for_each(|&receipt| drop(tree.push(receipt)));
        assert_eq!(tree.root(), Some(parse(&case["root"])));
        assert_eq!(MerkleProfile::of(tree.leaves()).shape_digest, parse(&case["shape"]));
    }
}

#[test]
fn the_independent_export_verifies() {
    let verified = verify(EXPORT.as_bytes(), export_key(), None).unwrap();
    assert_eq!((verified.last_commit_sequence, verified.entries, verified.checkpoints), (7, 7, 2));
    assert_eq!(verified.chain.tenant_id, "café");
}

#[test]
fn our_cose_bytes_differ_from_the_independent_ones_only_in_the_signature() {
    let Line::Entry(entry) = serde_json::from_str(EXPORT.lines().next().unwrap()).unwrap() else {
        panic!("the first line is an entry");
    };
    let ours = crate::rig::keyring().store_key(1).sign(entry.proof.target.clone());
    let unsigned = |proof: &Proof| proof.cose.0[..proof.cose.0.len() - 64].to_vec();
    assert_eq!(unsigned(&ours), unsigned(&entry.proof));
}

#[test]
fn plain_serialization_is_canonical_for_any_text() {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;
    let texts = ("(?s).{0,40}", "[\\x00-\\x20\"\\\\/\\x7f\u{2028}]{0,20}");
    let outcome = TestRunner::deterministic().run(&texts, |(stream, tenant)| {
        let record = Append::new("key", stream, 0, "").record(&tenant, "writer");
        prop_assert_eq!(record.digest(), record.reference_digest());
        Ok(())
    });
    outcome.unwrap();
}
