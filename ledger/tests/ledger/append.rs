//! The append transaction, idempotency and events (O2 to O5).

use trilease_ledger::limits::*;
use trilease_ledger::*;

use crate::rig::{NOW, Rig, admin, code, id_of, store_key};

fn sequences(rig: &Rig) -> Vec<u64> {
    rig.heads().iter().map(|head| head.last_commit_sequence.0).collect()
}

#[test]
fn receipts_chain_from_genesis_without_gaps() {
    let mut rig = Rig::new();
    let receipts = [rig.fill("a", 2), rig.fill("b", 1), rig.fill("a", 1)].concat();
    let mut previous = receipts[0].chain().reference_digest();
    for (receipt, (commit, stream)) in receipts.iter().zip([(1, 1), (2, 2), (3, 1), (4, 3)]) {
        assert_eq!((receipt.commit_sequence.0, receipt.stream_sequence.0), (commit, stream));
        assert_eq!(receipt.previous_receipt_digest, previous);
        previous = receipt.receipt_digest;
    }
    let head = &rig.heads()[0];
    assert_eq!((head.last_receipt_digest, head.publisher_epoch.0), (previous, 3));
}

#[test]
fn content_comes_back_byte_for_byte() {
    let mut rig = Rig::new();
    for (at, content) in
        [vec![], (0..=255).collect(), vec![0xff; MAX_CONTENT]].into_iter().enumerate()
    {
        let record = Append::new(at.to_string(), "s", at as u64, content.clone());
        let id = id_of(&rig.append(record).unwrap().receipt);
        rig.ledger.flush().unwrap();
        assert_eq!(rig.read(|reader| reader.record(id)).unwrap().content.0, content);
    }
}

#[test]
fn each_refusal_has_its_code_and_consumes_nothing() {
    let mut rig = Rig::new();
    let good = Append { writer_epoch: Count(5), ..Append::new("next", "s", 1, "x") };
    rig.append(Append { writer_epoch: Count(5), ..Append::new("first", "s", 0, "x") }).unwrap();
    let settings = TenantSettings {
        shards: 2,
        content_types: vec![good.content_type.clone()],
        purposes: vec![good.requested_purpose.clone()],
        require_proof: false,
    };
    rig.set_tenant(DEFAULT_TENANT, settings);
    let (old, new) = (Some(Count(1)), Some(Count(2)));
    for (record, expected) in [
        (Append { expected_stream_sequence: Count(0), ..good.clone() }, Code::StreamSequence),
        (
            Append { expected_stream_sequence: Count(u64::MAX), ..good.clone() },
            Code::StreamSequence,
        ),
        (Append { writer_epoch: Count(4), ..good.clone() }, Code::StaleEpoch),
        (Append { policy_epoch: old, ..good.clone() }, Code::StaleEpoch),
        (Append { registry_epoch: old, ..good.clone() }, Code::StaleEpoch),
        (Append { shard_map_version: old, ..good.clone() }, Code::StaleEpoch),
        (Append { content_type: "text/plain".into(), ..good.clone() }, Code::NotAdmitted),
        (Append { requested_purpose: "other".into(), ..good.clone() }, Code::NotAdmitted),
        (Append { stream_id: String::new(), ..good.clone() }, Code::Invalid),
        (Append { stream_id: "s".repeat(MAX_NAME + 1), ..good.clone() }, Code::TooLarge),
        (Append { content: vec![0; MAX_CONTENT + 1].into(), ..good.clone() }, Code::TooLarge),
    ] {
        assert_eq!(code(rig.append(record)), expected);
        assert_eq!(sequences(&rig), [1, 0]);
    }
    assert_eq!(code(rig.append_all(admin(), vec![])), Code::Invalid);
    assert_eq!(code(rig.append_all(admin(), vec![good.clone(); MAX_BATCH + 1])), Code::TooLarge);
    let current = Append { policy_epoch: new, registry_epoch: new, shard_map_version: new, ..good };
    let receipt = rig.append(current).unwrap().receipt;
    assert_eq!((receipt.commit_sequence.0, &*receipt.policy_decision_ref), (2, "policy-2/admin"));
}

#[test]
fn an_append_across_shards_commits_all_or_none() {
    let mut rig = Rig::new();
    rig.set_tenant(DEFAULT_TENANT, TenantSettings { shards: 4, ..Default::default() });
    let records: Vec<_> =
        (0..40).map(|n| Append::new(format!("k{n}"), format!("s{n}"), 0, "x")).collect();
    for (last, expected) in [
        (Append::new("late", "s0", 0, "x"), Code::StreamSequence),
        (Append::new("k0", "fresh", 0, "x"), Code::Invalid),
    ] {
        assert_eq!(code(rig.append_all(admin(), [&records[..], &[last]].concat())), expected);
        assert_eq!(sequences(&rig), [0; 4]);
        assert_eq!(rig.read(|reader| reader.resolve("append", "k0")).unwrap(), None);
    }
    assert!(rig.append_all(admin(), records).unwrap().iter().all(|admission| !admission.replayed));
    assert_eq!(sequences(&rig).iter().sum::<u64>(), 40);
    rig.run(Command::CheckpointAll).unwrap();
    for shard in 0..4 {
        let export = rig.export(&ShardName { tenant: None, shard });
        let verified = verify(export.as_bytes(), store_key(1), None).unwrap();
        assert_eq!(verified.entries, sequences(&rig)[usize::from(shard)]);
    }
}

#[test]
fn a_retry_gets_the_first_receipt_whatever_changed_since() {
    let mut rig = Rig::new();
    let record = Append::new("key", "s", 0, "x");
    let first = rig.append(record.clone()).unwrap().receipt;
    rig.fill("s", 3);
    rig.rotate();
    rig.set_tenant(DEFAULT_TENANT, TenantSettings { require_proof: true, ..Default::default() });
    for _ in ["in memory", "on disk"] {
        assert_eq!(
            rig.append(record.clone()),
            Ok(Admission { receipt: first.clone(), replayed: true })
        );
        let resolved = rig.read(|reader| reader.resolve("append", "key")).unwrap().unwrap();
        resolved.verify(&store_key(1)).unwrap();
        assert_eq!(resolved.receipt, first);
        rig.ledger.flush().unwrap();
    }
    assert_eq!(rig.read(|reader| reader.stream(None, "s")).unwrap().stream_sequence, Count(4));
}

#[test]
fn changing_any_digest_input_under_one_key_is_equivocation() {
    let mut rig = Rig::new();
    let first = Append::new("key", "s", 0, "x");
    rig.append(first.clone()).unwrap();
    let signer = Signer::writer(&[1; 32], "admin", 1);
    let proof = signer.sign(first.record(DEFAULT_TENANT, "admin").proof_target(&signer, NOW));
    for changed in [
        Append { stream_id: "t".into(), ..first.clone() },
        Append { expected_stream_sequence: Count(1), ..first.clone() },
        Append { writer_epoch: Count(2), ..first.clone() },
        Append { requested_purpose: "other".into(), ..first.clone() },
        Append { content_type: "text/plain".into(), ..first.clone() },
        Append { content: "y".into(), ..first.clone() },
        Append { proofs: vec![proof], ..first.clone() },
    ] {
        assert_eq!(code(rig.append(changed)), Code::Equivocation);
    }
    assert_eq!(sequences(&rig), [1]);
}

#[test]
fn each_record_has_exactly_one_event_that_repeats_its_receipt() {
    let mut rig = Rig::new();
    let linked = Append {
        correlation_id: Some("order-7".into()),
        causation_id: Some("click".into()),
        ..Append::new("key", "s", 0, "x")
    };
    let mut receipts = vec![rig.append(linked.clone()).unwrap().receipt];
    rig.append(linked).unwrap();
    receipts.extend(rig.fill("s", 2));
    let events = rig.read(|reader| reader.events(&Query::default(), NOW)).unwrap().items;
    assert_eq!(events.len(), 3);
    assert_eq!(events[0].data.correlation_id.as_deref(), Some("order-7"));
    for (event, receipt) in events.iter().zip(receipts) {
        assert_eq!(event.data.event_id, receipt.canonical_admission_event_id);
        assert_eq!(event.data.receipt_digest, receipt.receipt_digest);
        assert_eq!(event.event_data_digest, event.data.reference_digest());
    }
}

#[test]
fn any_key_has_a_history_that_says_who_and_when() {
    let mut rig = Rig::new();
    for key in [&b"price:1"[..], b"", b"\xff\x00", &[b'k'; 5000]] {
        for change in ["set", "expire"] {
            let audit = Audit {
                stream: key_stream(0, key),
                change: change.into(),
                by: "app".into(),
                detail: None,
            };
            rig.run(Command::Audit(audit)).unwrap();
        }
        let query = Query {
            tenant: Some(AUDIT_TENANT.into()),
            stream: Some(key_stream(0, key)),
            ..Query::default()
        };
        let history = rig.read(|reader| reader.records(&query, NOW)).unwrap().items;
        let last: AuditContent = serde_json::from_slice(&history[1].content.0).unwrap();
        let stamp = rig.log.last().unwrap().0;
        assert_eq!((history.len(), &*last.change, &*last.by), (2, "expire", "app"));
        assert_eq!((last.log_index.0, history[1].receipt.committed_at), (stamp.index, stamp.time));
    }
}
