//! The event stream, and `trilease ledger follow`.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use trilease_wire::Slot;

use super::described::Api;
use crate::harness::{Cluster, Ports, Process, StandIn, fails, succeeds, wait_until};

/// For a cluster whose audit tenant has records.
pub fn use_every_operation(api: &Api) {
    let (admin, nobody) = (api.admin(Slot::ALL[0]), Ports::claim());
    let frame = admin.ask("GET /v1/events:follow?tenant=audit&after=1-1");
    assert!(frame.as_str().unwrap().starts_with("id: 1-2\ndata: {\"specversion\""), "{frame}");
    assert_eq!(admin.refused("GET /v1/events:follow?after=9-9", ""), "404 TRL-NOT-FOUND");
    assert_eq!(admin.refused("GET /v1/events:follow?after=soon", ""), "400 TRL-INVALID");

    admin.send("PUT /v1/broker", &json!({ "url": format!("nats://127.0.0.1:{}", nobody.first) }));
    wait_until("trouble", || admin.ask("GET /v1/broker")["trouble"].is_string());
    assert_eq!(admin.ask("DELETE /v1/broker"), json!({ "revision": "2", "shards": [] }));
}

fn sequences(output: &str) -> Vec<String> {
    let events = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let place = |data: &Value| text(&data["chainEpoch"]) + "-" + &text(&data["commitSequence"]);
    events.map(|event| place(&event["data"])).collect()
}

#[test]
fn a_follower_gets_each_event_once_and_in_order_through_a_restart() {
    let mut cluster = Cluster::start();
    let (api, [near, far, _]) = (Api::of(&cluster), Slot::ALL);
    let append = |sequence: u64| {
        let record = json!({
            "idempotencyKey": sequence.to_string(), "streamId": "orders",
            "expectedStreamSequence": sequence.to_string(), "content": "",
        });
        api.admin(far).send("POST /v1/records", &record);
    };
    append(0);
    let (output, place) = (cluster.root().join("events"), cluster.root().join("place"));
    let mut live = Process::spawn(&mut cluster.ledger(near, "follow --limit 4"), &output);
    let resume = format!("follow --after now --limit 1 --resume {}", place.display());
    let mut late =
        Process::spawn(&mut cluster.ledger(far, &resume), &output.with_extension("late"));
    wait_until("both to follow", || place.exists() && !live.output().is_empty());
    append(1);
    assert!(late.ends().success());
    assert_eq!(sequences(&late.output()), ["1-2"]);

    api.admin(far).ask("POST /v1/store-key:rotate");
    cluster.kill(&[near]);
    append(2);
    cluster.run(near);
    append(3);
    assert!(live.ends().success());
    assert_eq!(sequences(&live.output()), ["1-1", "1-2", "2-1", "2-2"]);
    let resumed = succeeds(&mut cluster.ledger(far, &resume));
    assert!(sequences(&resumed) == ["2-1"] && live.output().contains(&resumed));

    // As a browser resumes, and under a token that is then revoked.
    let grant = json!({ "tenantId": "default", "principalId": "ann", "role": "reader" });
    let (_, issued) = api.admin(far).send("POST /v1/tokens", &grant);
    let [token, id] = ["token", "tokenId"].map(|name| issued[name].as_str().unwrap());
    let url = format!("http://127.0.0.1:{}/v1/events:follow?after=1-0", cluster.port(far) + 10);
    let request = ureq::get(url).header("authorization", format!("Bearer {token}"));
    let request = request.header("last-event-id", "2-1").config().proxy(None).build();
    let mut lines = BufReader::new(request.call().unwrap().into_body().into_reader()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "id: 2-2");
    api.admin(far).ask(&format!("DELETE /v1/tokens/{id}"));
    append(4);
    assert!(lines.map_while(Result::ok).all(|line| line != "id: 2-3"));

    let (info, forged) = (api.admin(far).ask("GET /v1/ledger"), resumed.replace("/0/2", "/0/1"));
    let body = forged.clone();
    let meddler = StandIn::start(move |head| match head.contains("/v1/ledger") {
        true => Some(format!("200 OK\r\n\r\n{info}")),
        false => Some(format!("200 OK\r\n\r\nid: 2-1\ndata: {body}\n")),
    });
    let words =
        format!("follow --url http://{} --quarantine {}", meddler.address, output.display());
    fs::remove_file(&output).unwrap();
    fails(&mut cluster.ledger(far, &words), "`partitionkey` disagrees with its data");
    assert_eq!(fs::read_to_string(output).unwrap(), forged);
}
