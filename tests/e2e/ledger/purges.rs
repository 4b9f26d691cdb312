//! The HTTP connector against a stand-in CDN, and what operators do about it.

use std::fs;

use redis::Commands;
use serde_json::{Value, json};
use trilease_wire::Slot;

use super::described::Api;
use crate::harness::{Cluster, Ports, StandIn, fails, succeeds, wait_for, wait_until};

const SECRET: &str = "correct-horse-battery";

fn audit(cluster: &Cluster) {
    succeeds(&mut cluster.command(Slot::ALL[0], &["policy", "set", "--audit", "page:"]));
}

fn write(cluster: &Cluster, slot: Slot, key: &str) {
    wait_until("a write", || cluster.connect(slot).set::<_, _, ()>(key, 1).is_ok());
}

pub fn use_every_operation(cluster: &Cluster, api: &Api) {
    let (admin, cdn) = (api.admin(Slot::ALL[1]), StandIn::start(|_| Some("404 No\r\n\r\n".into())));
    audit(cluster);
    admin.send(
        "PUT /v1/connector",
        &json!({ "purgeUrl": format!("http://{}/{{key}}", cdn.address) }),
    );
    write(cluster, Slot::ALL[0], "page:a");
    let id = wait_for("an operator to be needed", || {
        let action = admin.ask("GET /v1/actions")["items"][0].clone();
        (action["state"] == "OPERATOR_REQUIRED").then(|| action["actionId"].clone())
    });
    let url = format!("http://127.0.0.1:{}/metrics", cluster.port(Slot::ALL[1]) + 10);
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    wait_until("the metric", || {
        let metrics = agent.get(&url).call().unwrap().body_mut().read_to_string().unwrap();
        metrics.contains("trilease_actions_unresolved 1\n")
    });
    let settle = format!("POST /v1/actions/{}/settlement", id.as_str().unwrap());
    let verdict = json!({ "verdict": "effected", "note": "by hand" });
    assert_eq!(admin.send(&settle, &verdict).1["state"], "SETTLED");
    assert_eq!(admin.refused(&settle, verdict), "404 TRL-NOT-FOUND");
    assert_eq!(admin.ask("GET /v1/connector")["confirmedBy"], "default/admin");
    assert_eq!(admin.ask("DELETE /v1/connector"), json!({ "caughtUp": true, "unresolved": "0" }));
}

#[test]
fn purges_are_sent_once_follow_no_redirect_and_keep_their_credential_to_themselves() {
    let mut cluster = Cluster::init(None);
    for slot in Slot::ALL {
        let file = cluster.dir(slot).join("secrets/cdn.credential");
        fs::write(file, format!("\u{feff}Bearer {SECRET}\r\n")).unwrap();
        cluster.run_with(slot, &[("TRILEASE_LOG", "trilease=debug,ureq=trace")]);
    }
    cluster.await_hot();
    let elsewhere = StandIn::start(|_| Some("200 OK\r\n\r\n".into()));
    let redirect = format!("307 Moved\r\nLocation: http://{}/\r\n\r\n", elsewhere.address);
    let cdn = StandIn::start(move |head| match head.split([' ', '-']).nth(2) {
        Some("moved") => Some(redirect.clone()),
        Some("echo") => Some(format!("{SECRET}\r\n\r\n")),
        Some("silent") => None,
        _ => Some("200 OK\r\n\r\n".into()),
    });
    let (leader, nobody) = (cluster.leader(), Ports::claim());
    let near = leader.peers()[0];
    let run = |cluster: &Cluster, words: &str| {
        wait_for(words, || {
            let output = cluster.ledger(near, words).output().unwrap();
            output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
        })
    };
    let listed = |cluster: &Cluster, state: &str, key: &str| {
        wait_until(&format!("{key} to be {state}"), || {
            run(cluster, "actions list").lines().any(|it| it.contains(state) && it.contains(key))
        });
    };
    let sent = |key: &str| cdn.heads().iter().filter(|head| head.contains(key)).count();
    audit(&cluster);
    fails(&mut cluster.ledger(near, "connector set http://127.0.0.1/purge"), "{key}");

    // While nothing listens, no request has left, so the purge is safely tried anew.
    run(&cluster, &format!("connector set http://127.0.0.1:{}/{{key}}", nobody.first));
    write(&cluster, near, "page:-a b/c?d\r\nX: é");
    listed(&cluster, "cannot connect", "page:-a b");
    let set = format!("connector set http://{}/purge/{{key}} --method PURGE", cdn.address);
    run(&cluster, &format!("{set} --timeout-ms 60000"));
    let head = wait_for("a purge", || cdn.heads().pop());
    assert!(head.starts_with("PURGE /purge/page%3A-a%20b%2Fc%3Fd%0D%0AX%3A%20%C3%A9 HTTP/1.1\n"));
    assert!(head.contains(&format!("authorization: Bearer {SECRET}")), "{head}");

    write(&cluster, near, "page:-moved");
    listed(&cluster, "OPERATOR_REQUIRED", "page:-moved");
    write(&cluster, near, "page:-echo");
    listed(&cluster, "UNKNOWN_EFFECT", "page:-echo");
    run(&cluster, "actions settle --all --as not-effected");

    // The leader dies with a request under way, and the next one times out.
    write(&cluster, near, "page:-silent-1");
    wait_until("the request", || sent("silent-1") == 1);
    let mut logs = Vec::from_iter(Slot::ALL.map(|slot| cluster.process(slot).output()));
    cluster.kill(&[leader]);
    listed(&cluster, "UNKNOWN_EFFECT", "page:-silent-1");
    run(&cluster, &format!("{set} --timeout-ms 1000"));
    write(&cluster, near, "page:-silent-2");
    listed(&cluster, "UNKNOWN_EFFECT", "page:-silent-2");
    assert!(run(&cluster, "actions list").contains("no answer within 1s"));
    wait_until("the request", || sent("silent-2") == 1);
    assert_eq!([sent("silent-1"), sent("moved"), sent("echo")], [1; 3]);
    assert_eq!(elsewhere.heads(), [""; 0]);

    run(&cluster, &format!("connector set http://{}/{{key}}", elsewhere.address));
    run(&cluster, "actions settle --all --as compensate");
    wait_until("all to be settled", || run(&cluster, "actions list").is_empty());
    assert_eq!(elsewhere.heads().len(), 2);

    let records = run(&cluster, "show --tenant audit --json");
    let contents = records.lines().map(|line| {
        let content = serde_json::from_str::<Value>(line).unwrap()["content"].take();
        let content: trilease::ledger::Content = serde_json::from_value(content).unwrap();
        String::from_utf8_lossy(&content.0).into_owned()
    });
    logs.push(contents.collect());
    logs.extend(leader.peers().map(|slot| cluster.process(slot).output()));
    assert!(logs[3].contains("COMPENSATING") && logs[leader.index()].contains("ureq"));
    // A dump of the bytes sent would break the secret over two lines.
    let leaks = |text: &String| [&SECRET[..7], &SECRET[14..]].iter().any(|it| text.contains(it));
    assert!(!logs.iter().any(leaks));
}
