//! What the verifier refuses, even from the holder of the key.

use serde_json::{Value, json};
use trilease_ledger::*;

use crate::rig::{NOW, Rig, keyring, store_key, three_epochs};
use crate::vectors::{EXPORT, export_key};

fn fault(lines: &[impl AsRef<str>], key: PublicKey) -> Fault {
    let text = lines.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("\n");
    verify(text.as_bytes(), key, None).expect_err("the export was accepted")
}

fn parse_checkpoint(line: &[u8]) -> serde_json::Result<SignedCheckpoint> {
    serde_json::from_slice(line)
}

fn exports() -> [(Vec<String>, PublicKey); 2] {
    let lines = |text: &str| text.lines().map(str::to_owned).collect();
    [
        (lines(EXPORT), export_key()),
        (lines(&three_epochs().export(&ShardName::default())), store_key(1)),
    ]
}

/// `value` with each one of its fields changed, removed or joined by another.
fn edits(value: &Value) -> Vec<Value> {
    match value {
        Value::Object(fields) => {
            let with = |name: &str, new: Value| {
                let mut fields = fields.clone();
                fields.insert(name.into(), new);
                Value::Object(fields)
            };
            let mut all = vec![with("note", "x".into()), with("challenge", Value::Null)];
            for (name, field) in fields {
                all.push(fields.clone().into_iter().filter(|(other, _)| other != name).collect());
                all.extend(edits(field).into_iter().map(|new| with(name, new)));
            }
            all
        }
        Value::String(text) => {
            let last = if text.ends_with('1') { '2' } else { '1' };
            let mut changed = text.clone();
            changed.pop();
            let all = [format!("{changed}{last}"), format!("0{text}"), text.to_uppercase()];
            all.into_iter().filter(|new| new != text).map(Value::String).collect()
        }
        _ => vec![json!(["x"])],
    }
}

#[test]
fn any_edit_of_any_field_is_refused_at_its_line() {
    for (lines, key) in exports() {
        for at in [0, 4, 6] {
            for edited in edits(&serde_json::from_str(&lines[at]).unwrap()) {
                let lines = [&lines[..at], &[edited.to_string()], &lines[at + 1..]].concat();
                assert_eq!(fault(&lines, key).line, at as u64 + 1, "{edited}");
            }
        }
    }
}

#[test]
fn any_dropped_repeated_or_swapped_line_is_refused() {
    for (lines, key) in exports() {
        for at in 0..lines.len() {
            fault(&[&lines[..at], &lines[at + 1..]].concat(), key);
            assert_eq!(fault(&[&lines[..=at], &lines[at..]].concat(), key).line, at as u64 + 2);
            for later in at + 1..lines.len() {
                let mut swapped = lines.clone();
                swapped.swap(at, later);
                fault(&swapped, key);
            }
        }
    }
}

#[test]
fn a_cut_file_passes_only_just_after_a_checkpoint_and_then_a_saved_one_exposes_it() {
    for (lines, key) in exports() {
        let saved = parse_checkpoint(lines.last().unwrap().as_bytes()).unwrap();
        for kept in 0..lines.len() {
            let text = lines[..kept].join("\n");
            let at_checkpoint = kept > 0 && parse_checkpoint(lines[kept - 1].as_bytes()).is_ok();
            assert_eq!(verify(text.as_bytes(), key, None).is_ok(), at_checkpoint, "{kept} lines");
            assert!(verify(text.as_bytes(), key, Some(&saved)).is_err());
        }
        verify(lines.join("\n").as_bytes(), key, Some(&saved)).unwrap();
    }
}

#[test]
fn a_saved_checkpoint_exposes_a_rewritten_history() {
    let history = |first: &str| {
        let mut rig = Rig::new();
        rig.append(Append::new("k", "s", 0, first)).unwrap();
        let saved = rig.checkpoint();
        rig.fill("s", 2);
        rig.checkpoint();
        (saved, rig.export(&ShardName::default()))
    };
    let ((saved, honest), (_, rewritten)) = (history("owes 100"), history("owes 1"));
    verify(honest.as_bytes(), store_key(1), Some(&saved)).unwrap();
    verify(rewritten.as_bytes(), store_key(1), None).unwrap();
    let fault = verify(rewritten.as_bytes(), store_key(1), Some(&saved)).unwrap_err();
    assert!(fault.reason.contains("not the saved checkpoint's"), "{fault}");
}

#[test]
fn line_ends_blank_lines_and_a_byte_order_mark_do_not_matter() {
    let saved = format!("\u{feff}{}\r\n  \r\n", EXPORT.replace('\n', "\r\n\r\n"));
    assert_eq!(verify(saved.as_bytes(), export_key(), None).unwrap().entries, 7);
}

#[test]
fn malformed_input_names_its_fault() {
    let first = EXPORT.lines().next().unwrap();
    for (line, reason) in [
        (String::new(), "the export is empty"),
        (r#"{"kind":"comment"}"#.into(), "unknown variant"),
        (first.replacen(r#""streamId""#, r#""streamId": "x", "streamId""#, 1), "duplicate field"),
        (first.replacen(r#""storeId""#, r#""storeId": "x", "storeId""#, 1), "duplicate field"),
        (
            first.replacen(r#""storeId""#, r#""note": "x", "storeId""#, 1),
            "field receipt.note is not covered",
        ),
        (first.replacen(r#""kind""#, r#""kind": "bridge", "kind""#, 1), "duplicate field"),
        (first.replacen(r#""chainEpoch": "1""#, r#""chainEpoch": 1"#, 1), "canonical form"),
        ("[".repeat(100_000), "line 1"),
        (" ".repeat(limits::MAX_LINE + 1), "the line is over"),
    ] {
        let fault = fault(&[line], export_key());
        assert!(fault.reason.contains(reason), "{fault}");
    }
    assert!(fault(&[EXPORT], store_key(1)).reason.contains("the signature is not by key"));
}

/// Verifies our export with line `at` replaced by what the key's holder makes of it.
fn forged(at: usize, forge: impl FnOnce(Line) -> Line) -> Result<Verified, Fault> {
    let [_, (mut lines, key)] = exports();
    lines[at] = serde_json::to_string(&forge(serde_json::from_str(&lines[at]).unwrap())).unwrap();
    verify(lines.join("\n").as_bytes(), key, None)
}

fn assert_refused(result: Result<Verified, Fault>, at: usize, reason: &str) {
    let fault = result.unwrap_err();
    assert!(fault.line == at as u64 + 1 && fault.reason.contains(reason), "{fault}, not {reason}");
}

type Edit<T> = fn(&mut T);

const WRONG: Digest = Digest([9; 32]);

#[test]
fn a_wrong_chain_is_refused_though_the_store_signed_it() {
    let edits: [(usize, Edit<ReceiptBody>, &str); 10] = [
        (0, |body| body.previous_receipt_digest = WRONG, "previousReceiptDigest"),
        (1, |body| body.previous_receipt_digest = WRONG, "previousReceiptDigest"),
        (8, |body| body.previous_receipt_digest = WRONG, "previousReceiptDigest"),
        (1, |body| body.commit_sequence = Count(3), "commitSequence"),
        (1, |body| body.stream_sequence = Count(1), "streamSequence"),
        (1, |body| body.logical_shard_id = "1".into(), "the line is of"),
        (1, |body| body.stream_id = "other".into(), "record and receipt disagree"),
        (1, |body| body.record_digest = WRONG, "recordDigest"),
        (1, |body| body.admission_decision = "REFUSED".into(), "admissionDecision"),
        (8, |body| body.chain_epoch = Count(1), "the signature is not by key"),
    ];
    for (at, edit, reason) in edits {
        let result = forged(at, |line| {
            let Line::Entry(mut entry) = line else { panic!("{line:?}") };
            edit(&mut entry.receipt.body);
            let SignedReceipt { receipt, proof } =
                keyring().sign(Receipt::seal(entry.receipt.body));
            Line::Entry(Box::new(ExportEntry { receipt, proof, ..*entry }))
        });
        assert_refused(result, at, reason);
    }
}

#[test]
fn a_wrong_tree_is_refused_though_the_store_signed_it() {
    let edits: [(Edit<CheckpointBody>, &str); 7] = [
        (|body| body.merkle_root = WRONG, "merkleRoot"),
        (
            |body| body.merkle_construction_profile = MerkleProfile::of(5),
            "merkleConstructionProfile",
        ),
        (|body| body.first_commit_sequence = Count(4), "from 1"),
        (|body| body.leaf_count = Count(3), "from 1"),
        (|body| body.terminal_receipt_digest = WRONG, "terminalReceiptDigest"),
        (|body| body.prior_checkpoint_digest = None, "priorCheckpointDigest"),
        (|body| body.signer_key_epoch = Count(2), "signerKeyEpoch"),
    ];
    for (edit, reason) in edits {
        let result = forged(5, |line| {
            let Line::Checkpoint(mut old) = line else { panic!("{line:?}") };
            edit(&mut old.checkpoint.body);
            Line::Checkpoint(Box::new(
                Checkpoint::seal(old.checkpoint.body).sign(&keyring().store_key(1)),
            ))
        });
        assert_refused(result, 5, reason);
    }
}

#[test]
fn a_bridge_must_end_its_epoch_under_the_old_key() {
    let edits: [(u64, Edit<BridgeBody>, &str); 4] = [
        (2, |_| (), "the signature is not by key"),
        (1, |body| body.terminal_receipt_digest = WRONG, "terminalReceiptDigest"),
        (1, |body| body.last_commit_sequence = Count(3), "does not end the epoch"),
        (1, |body| body.next_chain_epoch = Count(3), "next epoch"),
    ];
    for (key, edit, reason) in edits {
        let result = forged(6, |line| {
            let Line::Bridge(mut old) = line else { panic!("{line:?}") };
            edit(&mut old.bridge.body);
            Line::Bridge(Box::new(Bridge::seal(old.bridge.body).sign(&keyring().store_key(key))))
        });
        assert_refused(result, 6, reason);
    }
}

#[test]
fn only_a_tombstone_that_the_store_signed_for_this_receipt_replaces_content() {
    let erase = |signer: &Signer, other: Option<Digest>| {
        forged(1, |line| {
            let Line::Entry(entry) = line else { panic!("{line:?}") };
            let tombstone = Tombstone::seal(TombstoneBody {
                erased_at: NOW,
                profile: Tombstone::PROFILE.into(),
                reason: "requested".into(),
                receipt_digest: other.unwrap_or(entry.receipt.receipt_digest),
            });
            let tombstone = Some(tombstone.sign(signer));
            Line::Entry(Box::new(ExportEntry { content: None, tombstone, ..*entry }))
        })
    };
    assert_eq!(erase(&keyring().store_key(1), None).unwrap().erased, 1);
    assert_refused(erase(&keyring().store_key(1), Some(WRONG)), 1, "another receipt");
    assert_refused(
        erase(&Signer::writer(&[1; 32], "w", 1), None),
        1,
        "the signature is not by key",
    );

    let mut unsigned: Value = serde_json::from_str(EXPORT.lines().next().unwrap()).unwrap();
    unsigned.as_object_mut().unwrap().remove("content");
    unsigned["tombstone"] = json!({});
    assert!(fault(&[unsigned.to_string()], export_key()).reason.contains("missing field"));
}
