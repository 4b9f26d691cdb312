//! The bytes that are our own choice stay as they are.

use std::path::Path;

use trilease_ledger::*;

use crate::rig::{NOW, code, id_of, store_key, three_epochs};

/// On a difference, leaves what was made beside the build, to inspect or to adopt.
fn assert_golden(name: &str, made: &str) {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ledger/fixtures");
    if std::fs::read_to_string(fixtures.join(name)).ok().as_deref() != Some(made) {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::write(&path, made).unwrap();
        panic!("{name} differs from {}", path.display());
    }
}

#[test]
fn an_export_with_odd_and_even_checkpoints_and_bridges_is_frozen() {
    let export = three_epochs().export(&ShardName::default());
    let verified = verify(export.as_bytes(), store_key(1), None).unwrap();
    assert_eq!((verified.chain.chain_epoch.0, verified.last_commit_sequence), (3, 2));
    assert_eq!((verified.entries, verified.checkpoints), (6, 3));
    assert_golden("bridged-export.jsonl", &export);
}

#[test]
fn inclusion_consistency_a_corrupted_leaf_and_an_event_are_frozen() {
    let rig = three_epochs();
    let records = rig.read(|reader| reader.records(&Query::default(), NOW)).unwrap().items;
    let third = id_of(&records[2].receipt);
    let odd = rig.read(|reader| reader.inclusion(third, Some(3))).unwrap();
    let even = rig.read(|reader| reader.inclusion(third, None)).unwrap();
    let consistency = rig.read(|r| r.consistency(&ShardName::default(), Some(1), 3, None)).unwrap();
    assert_eq!((odd.path.len(), even.path.len(), consistency.path.len()), (1, 2, 3));
    odd.verify(&store_key(1)).unwrap();
    even.verify(&store_key(1)).unwrap();
    consistency.verify(&store_key(1)).unwrap();

    // Properly signed, but not the receipt that the tree holds at this place.
    let other =
        ReceiptBody { record_digest: Digest::of(b"other"), ..records[2].receipt.body.clone() };
    let corrupted =
        Inclusion { receipt: crate::rig::keyring().sign(Receipt::seal(other)), ..even.clone() };
    assert_eq!(code(corrupted.verify(&store_key(1))), Code::ProofInvalid);

    let event = &rig.read(|reader| reader.events(&Query::default(), NOW)).unwrap().items[2];
    let all = serde_json::json!({
        "publicKey": store_key(1),
        "inclusionInOddTree": odd,
        "inclusionInEvenTree": even,
        "consistency": consistency,
        "corruptedLeaf": corrupted,
        "event": event,
    });
    assert_golden("proofs.json", &format!("{all:#}\n"));
}
