use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trilease::ledger::{Append, Consistency, Inclusion, LedgerInfo, SignedCustody, SignedReceipt};
use trilease::ledger::{Signer, Time, verify};
use trilease_wire::Slot;

use super::described::Api;
use crate::harness::Cluster;

fn record(key: &str, expected: u64) -> Value {
    json!({ "idempotencyKey": key, "streamId": "orders", "expectedStreamSequence": expected.to_string(), "content": "aGk=" })
}

fn with(mut object: Value, name: &str, value: impl Into<Value>) -> Value {
    object[name] = value.into();
    object
}

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn every_operation_works_through_any_silo_and_is_as_described() {
    let cluster = Cluster::start();
    let api = Api::of(&cluster);
    let admin = Slot::ALL.map(|slot| api.admin(slot));
    admin[0].send("PUT /v1/tenants/caf%C3%A9", &json!({ "shards": 1 }));
    let grant = json!({ "tenantId": "café", "principalId": "till", "role": "writer" });
    let (_, issued) = admin[1].send("POST /v1/tokens", &grant);
    let [a, b, c] = Slot::ALL.map(|slot| api.caller(slot, text(&issued["token"])));
    let key = typed::<LedgerInfo>(c.ask("GET /v1/ledger")).store_keys[0];

    let signer = Signer::writer(&[1; 32], "till", 1);
    a.send("PUT /v1/writer-key", &json!({ "publicKey": signer.public_key() }));
    let target =
        Append::new("k0", "orders", 0, "hi").record("café", "till").proof_target(&signer, Time(0));
    let proofs = json!([signer.sign(target)]);
    let (_, first) = b.send("POST /v1/records", &with(record("k0", 0), "proofs", proofs.clone()));
    typed::<SignedReceipt>(first.clone()).verify(&key).unwrap();
    let id = text(&first["receipt"]["recordId"]);
    assert_eq!(c.ask(&format!("GET /v1/records/{id}"))["writerProofs"], proofs);

    let saved = a.ask("POST /v1/checkpoints");
    b.send("POST /v1/records:batch", &json!({ "records": [record("k1", 1), record("k2", 2)] }));
    assert_eq!(c.ask("GET /v1/stream-head?stream=orders")["streamSequence"], "3");
    assert_eq!(a.ask("POST /v1/checkpoints"), b.ask("GET /v1/checkpoints/latest"));
    typed::<Inclusion>(c.ask(&format!("GET /v1/records/{id}/inclusion"))).verify(&key).unwrap();
    typed::<Consistency>(a.ask("GET /v1/consistency?from=1")).verify(&key).unwrap();
    let export = b.ask("GET /v1/export");
    assert_eq!(verify(text(&export).as_bytes(), key, Some(&typed(saved))).unwrap().entries, 3);

    let page = a.ask("GET /v1/records?stream=orders&limit=2");
    let rest = format!("GET /v1/records?stream=orders&cursor={}", text(&page["cursor"]));
    assert_eq!(b.ask(&rest)["items"][0]["receipt"]["streamSequence"], "3");
    assert_eq!(
        c.ask("GET /v1/events")["items"][0]["eventId"],
        first["receipt"]["canonicalAdmissionEventId"]
    );

    let custody = [a, b, c].map(|silo| typed::<SignedCustody>(silo.ask("GET /v1/custody")));
    for (own, other) in custody.iter().zip(custody.iter().cycle().skip(1)) {
        own.verify(&own.custody.custodian_public_key).unwrap();
        assert!(own.verify(&other.custody.custodian_public_key).is_err());
        assert_eq!(own.custody.terminal_receipt_digest, other.custody.terminal_receipt_digest);
    }

    let resolve = json!({ "operationFamily": "append", "idempotencyKey": "k0" });
    assert_eq!(c.send("POST /v1/idempotency:resolve", &resolve).1["receipt"], first["receipt"]);
    assert_eq!(
        admin[2].send("POST /v1/idempotency:resolve", &resolve).1,
        json!({ "state": "absent" })
    );

    admin[0].ask("POST /v1/store-key:rotate");
    assert_ne!(c.ask("GET /v1/tenants/caf%C3%A9")["heads"][0]["chainEpoch"], "1");
    assert_eq!(b.refused(&rest, ""), "400 TRL-CURSOR");
    assert_eq!(a.ask("GET /v1/tenants")["items"].as_array().unwrap().len(), 1);
    assert_eq!(admin[1].ask("GET /v1/history?key=never")["items"], json!([]));
    assert_eq!(a.refused("GET /v1/history?key=never", ""), "403 TRL-FORBIDDEN");
    assert_eq!(admin[2].ask("GET /v1/history/summary?keyHex=ff00")["changes"], json!([]));
    let live = admin[0].ask("GET /v1/projections/key-history");
    let step = json!({ "generation": "2" });
    let (_, rebuilt) = admin[1].send("POST /v1/projections/key-history/rebuild", &step);
    assert_eq!(
        (&rebuilt["generation"], &rebuilt["stateDigest"]),
        (&json!("2"), &live["stateDigest"])
    );

    let (erase, why) = (format!("POST /v1/records/{id}/erasure"), json!({ "reason": "asked" }));
    assert_eq!(a.refused(&erase, &why), "403 TRL-FORBIDDEN");
    let (_, erasure) = admin[2].send(&erase, &why);
    assert_eq!(b.ask(&format!("GET /v1/records/{id}/erasure")), erasure);
    assert_eq!(c.ask(&format!("GET /v1/records/{id}"))["tombstone"], erasure["tombstone"]);
    assert_eq!(a.refused("POST /v1/tokens", &grant), "403 TRL-FORBIDDEN");
    assert!(!admin[2].ask("GET /v1/tokens").to_string().contains(text(&issued["token"])));

    let order =
        json!({ "run": "api", "step": "one", "action": { "policy": { "eviction": "lru" } } });
    assert_eq!(a.refused("POST /v1/commands", &order), "403 TRL-FORBIDDEN");
    for silo in admin {
        assert_eq!(silo.send("POST /v1/commands", &order).1["policy"]["eviction"], "lru");
    }
    let edited = with(order, "action", json!({ "flush": { "prefix": "a" } }));
    assert_eq!(admin[0].refused("POST /v1/commands", edited), "409 TRL-REJECTED");
    assert_eq!(
        admin[1].ask("POST /v1/arbiter:arm")["mode"],
        admin[2].ask("GET /v1/arbiter")["mode"]
    );

    admin[0].ask(&format!("DELETE /v1/tokens/{}", text(&issued["tokenId"])));
    for revoked in [c, b, a] {
        assert_eq!(revoked.refused("POST /v1/records", record("k3", 3)), "401 TRL-UNAUTHENTICATED");
    }
    super::follow::use_every_operation(&api);
    super::purges::use_every_operation(&cluster, &api);
    assert_eq!(api.used(), api.operations());

    for file in std::fs::read_dir(cluster.dir(Slot::ALL[1]).join("data")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        let data = String::from_utf8_lossy(&bytes);
        assert!(!data.contains(text(&issued["token"])) && !data.contains(&api.administrator));
    }
}

#[test]
fn every_path_needs_a_token_and_every_refusal_is_a_problem() {
    let cluster = Cluster::start();
    let api = Api::of(&cluster);
    let others = ["GET /v1", "GET /v1/", "GET /v1/nothing", "DELETE /v1/records"].map(String::from);
    for request in api.operations().into_iter().chain(others) {
        for token in ["", "trl_wrong"] {
            let refusal =
                api.caller(Slot::ALL[1], token).refused(&request.replace("{id}", "x"), "");
            assert_eq!(refusal, "401 TRL-UNAUTHENTICATED", "{request}");
        }
    }

    let admin = api.admin(Slot::ALL[0]);
    admin.send("POST /v1/records", &record("k", 0));
    for (body, refusal) in [
        (record("k", 1), "409 TRL-EQUIVOCATION"),
        (record("other", 0), "409 TRL-STREAM-SEQUENCE"),
        (with(record("other", 1), "policyEpoch", 7), "409 TRL-STALE-EPOCH"),
        (with(record("other", 1), "content", "not base64"), "400 TRL-INVALID"),
        (with(record("other", 1), "content", "AAAA".repeat(400_000)), "413 TRL-TOO-LARGE"),
        (with(record("other", 1), "misspelt", 1), "400 TRL-INVALID"),
        (json!([]), "400 TRL-INVALID"),
    ] {
        assert_eq!(admin.refused("POST /v1/records", body), refusal);
    }
    for (request, refusal) in [
        ("POST /v1/records", "400 TRL-INVALID"),
        ("GET /v1/records/not-an-id", "400 TRL-INVALID"),
        ("GET /v1/records?limit=many", "400 TRL-INVALID"),
        ("GET /v1/records?shard=9", "404 TRL-NOT-FOUND"),
        ("GET /v1/nothing", "404 TRL-NOT-FOUND"),
        ("DELETE /v1/records", "405 TRL-INVALID"),
    ] {
        assert_eq!(admin.refused(request, ""), refusal, "{request}");
    }
    assert_eq!(admin.ask("GET /v1/tenants/default")["heads"][0]["lastCommitSequence"], "1");
}

#[test]
fn a_retry_gets_the_first_receipt_after_a_failover_and_after_all_were_killed() {
    let mut cluster = Cluster::start();
    let (api, leader) = (Api::of(&cluster), cluster.leader());
    let first =
        with(api.admin(leader).send("POST /v1/records", &record("k", 0)).1, "replayed", true);
    let retry = |slot| {
        assert_eq!(api.admin(slot).send("POST /v1/records", &record("k", 0)), (200, first.clone()))
    };

    cluster.kill(&[leader]);
    leader.peers().into_iter().for_each(retry);
    cluster.kill(&leader.peers());
    Slot::ALL.into_iter().for_each(|slot| cluster.run(slot));
    Slot::ALL.into_iter().for_each(retry);
    assert_eq!(api.admin(leader).ask("GET /v1/events")["items"].as_array().unwrap().len(), 1);
}
