//! COSE proofs, writers' keys, custody and stored Merkle proofs (O1, O2, O10).

use coset::cbor::Value;
use coset::{Algorithm, ContentType, CoseSign1, CoseSign1Builder, Header, Label};
use coset::{TaggedCborSerializable, iana};
use ed25519_dalek::{Signer as _, SigningKey};
use trilease_ledger::*;

use crate::rig::{NOW, Rig, admin, code, id_of, store_key};

const SEED: [u8; 32] = [1; 32];

fn signed(append: &Append, signer: &Signer, edit: impl FnOnce(&mut ProofTarget)) -> Append {
    let mut target = append.record(DEFAULT_TENANT, "admin").proof_target(signer, NOW);
    edit(&mut target);
    Append { proofs: vec![signer.sign(target)], ..append.clone() }
}

#[test]
fn a_header_that_disagrees_with_its_target_gives_the_specified_code_even_if_signed() {
    use Code::{ProofAlgorithmConfusion as Confusion, ProofTargetMismatch as Mismatch};
    let signer = Signer::writer(&SEED, "admin", 1);
    let proof = signed(&Append::new("k", "s", 0, "x"), &signer, |_| ()).proofs.remove(0);
    let resigned = |edit: fn(&mut Header)| {
        let old = CoseSign1::from_tagged_slice(&proof.cose.0).unwrap();
        let mut header = old.protected.header;
        edit(&mut header);
        let cose = CoseSign1Builder::new()
            .protected(header)
            .payload(old.payload.unwrap())
            .create_signature(&[], |bytes| {
                SigningKey::from_bytes(&SEED).sign(bytes).to_bytes().to_vec()
            });
        let cose = Cose(cose.build().to_tagged_vec().unwrap());
        Proof { cose, ..proof.clone() }.verify(&signer.public_key())
    };
    assert_eq!(resigned(|header| header.rest.reverse()), Ok(()));
    let edits: [(fn(&mut Header), _); 10] = [
        (|header| header.alg = Some(Algorithm::Assigned(iana::Algorithm::ES256)), Confusion),
        (|header| header.alg = None, Confusion),
        (|header| header.rest[0].1 = Value::Text("cose-sign1-es256".into()), Confusion),
        (|header| header.rest[1].1 = Value::Text("ProofTargetV1_3".into()), Mismatch),
        (|header| header.rest[2].1 = Value::Text("2".into()), Mismatch),
        (|header| header.rest[2].1 = Value::Integer(1.into()), Mismatch),
        (|header| header.key_id = b"other".to_vec(), Mismatch),
        (|header| header.content_type = Some(ContentType::Text("a/b".into())), Mismatch),
        (|header| header.rest.push((Label::Int(99), Value::Null)), Mismatch),
        (|header| header.iv = vec![1], Mismatch),
    ];
    for (at, (edit, expected)) in edits.into_iter().enumerate() {
        assert_eq!(code(resigned(edit)), expected, "edit {at}");
    }
}

#[test]
fn a_writers_proof_must_fit_the_record_the_ledger_and_the_time() {
    let mut rig = Rig::new();
    let (signer, append) = (Signer::writer(&SEED, "admin", 1), Append::new("k", "s", 0, "x"));
    assert_eq!(code(rig.append(signed(&append, &signer, |_| ()))), Code::ProofInvalid);
    rig.ask(admin(), Request::SetWriterKey(signer.public_key())).unwrap();
    rig.set_tenant(DEFAULT_TENANT, TenantSettings { require_proof: true, ..Default::default() });
    assert_eq!(code(rig.append(append.clone())), Code::NotAdmitted);

    fn auxiliary(key: &str) -> AuxiliaryDigest {
        AuxiliaryDigest { key: key.into(), digest: Digest::of(b"") }
    }
    let edits: [(fn(&mut ProofTarget), _); 7] = [
        (|target| target.target_digest = Digest::of(b"other"), Code::ProofTargetMismatch),
        (|target| target.target_kind = "receipt".into(), Code::ProofTargetMismatch),
        (|target| target.verification_method_id = "other".into(), Code::ProofTargetMismatch),
        (|target| target.audience = Some("another ledger".into()), Code::ProofTargetMismatch),
        (|target| target.auxiliary_digests = vec![auxiliary("a"); 2], Code::ProofTargetMismatch),
        (|target| target.suite = "none".into(), Code::ProofAlgorithmConfusion),
        (|target| target.valid_until = Some(NOW), Code::ProofInvalid),
    ];
    for (at, (edit, expected)) in edits.into_iter().enumerate() {
        assert_eq!(code(rig.append(signed(&append, &signer, edit))), expected, "edit {at}");
    }
    let impostor = Signer::writer(&[2; 32], "admin", 1);
    assert_eq!(code(rig.append(signed(&append, &impostor, |_| ()))), Code::ProofInvalid);

    let ledger_id = rig.read(|reader| Ok(reader.info())).unwrap().ledger_id;
    let full = signed(&append, &signer, |target| {
        target.auxiliary_digests = vec![auxiliary("\u{fb33}"), auxiliary("😀")];
        (target.audience, target.challenge) = (Some(ledger_id), Some("nonce".into()));
        target.valid_until = Some(Time(NOW.0 + 60_000));
    });
    assert_eq!(full.proofs[0].target.auxiliary_digests[0].key, "😀", "sorted by UTF-16 units");
    let id = id_of(&rig.append(full.clone()).unwrap().receipt);
    assert_eq!(rig.read(|reader| reader.record(id)).unwrap().writer_proofs, full.proofs);
}

#[test]
fn a_rotated_writer_key_admits_nothing_new() {
    let mut rig = Rig::new();
    let (old, new) = (Signer::writer(&SEED, "admin", 1), Signer::writer(&[2; 32], "admin", 2));
    for signer in [&old, &new, &new] {
        rig.ask(admin(), Request::SetWriterKey(signer.public_key())).unwrap();
    }
    let append = Append::new("k", "s", 0, "x");
    assert_eq!(code(rig.append(signed(&append, &old, |_| ()))), Code::StaleEpoch);
    rig.append(signed(&append, &new, |_| ())).unwrap();
    assert_eq!(code(rig.ask(admin(), Request::SetWriterKey(PublicKey([0; 32])))), Code::Invalid);
}

#[test]
fn every_checkpoint_includes_its_records_and_extends_the_earlier_ones() {
    let (mut rig, name) = (Rig::new(), ShardName::default());
    let (mut receipts, mut sizes) = (Vec::new(), Vec::new());
    for count in [1, 1, 3, 3, 13] {
        receipts.extend(rig.fill("s", count));
        assert_eq!(
            code(rig.read(|r| r.inclusion(id_of(receipts.last().unwrap()), None))),
            Code::NotFound
        );
        sizes.push(rig.checkpoint().checkpoint.leaf_count.0);
        assert_eq!(rig.checkpoint(), rig.checkpoint(), "nothing new, so no new checkpoint");
        for receipt in &receipts {
            rig.read(|r| r.inclusion(id_of(receipt), None)).unwrap().verify(&store_key(1)).unwrap();
        }
        for &from in &sizes {
            rig.read(|r| r.consistency(&name, None, from, None))
                .unwrap()
                .verify(&store_key(1))
                .unwrap();
        }
        rig.ledger.flush().unwrap();
    }
    for (epoch, from) in [(1, 0), (1, 3), (1, u64::MAX), (0, 1), (u64::MAX, 1)] {
        assert_eq!(
            code(rig.read(|r| r.consistency(&name, Some(epoch), from, None))),
            Code::NotFound
        );
    }
    assert_eq!(code(rig.read(|r| r.consistency(&name, None, 8, Some(5)))), Code::Invalid);
}

#[test]
fn a_custody_receipt_is_under_the_silos_own_key() {
    let mut rig = Rig::new();
    let receipt = rig.fill("s", 2).remove(1);
    let silo = Custodian::new("silo-1".into(), b"its own secret");
    let signed = rig.read(|reader| Ok(reader.custody(&ShardName::default(), &silo, NOW)?)).unwrap();
    assert_eq!(signed.custody.terminal_receipt_digest, receipt.receipt_digest);
    signed.verify(&signed.custody.custodian_public_key).unwrap();
    assert_eq!(code(signed.verify(&store_key(1))), Code::ProofInvalid);
}
