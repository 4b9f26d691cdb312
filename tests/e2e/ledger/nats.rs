//! The publisher against a real `nats-server`, which the test starts on a loopback port.

use std::fs;
use std::path::Path;
use std::process::Command;

use async_nats::jetstream::{self, Context, message::PublishMessage};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use trilease::ledger::events::CloudEvent;
use trilease_wire::Slot;

use super::described::Api;
use crate::harness::{Cluster, Ports, Process, succeeds, wait_for, wait_until};

const TOKEN: &str = "correct-horse-battery";
const EVENTS: &str = "trilease.events.default.0";
const FENCE: &str = "trilease.fence";

struct Nats {
    context: Context,
    runtime: Runtime,
    process: Process,
}

impl Nats {
    fn start(store: &Path, port: u16) -> Self {
        let mut command = Command::new("nats-server");
        command.args(["-js", "-a", "127.0.0.1", "-p", &port.to_string(), "--auth", TOKEN, "-sd"]);
        let process = Process::spawn(command.arg(store), &store.with_extension("log"));
        wait_until("nats-server", || process.output().contains("Server is ready"));
        let runtime = Runtime::new().unwrap();
        let context = runtime.block_on(async {
            let options = async_nats::ConnectOptions::with_token(TOKEN.into());
            jetstream::new(options.connect(format!("127.0.0.1:{port}")).await.unwrap())
        });
        Self { context, runtime, process }
    }

    /// Each message on a subject, in the stream's order.
    fn messages(&self, subject: &str) -> Vec<String> {
        self.runtime.block_on(async {
            let (stream, mut all) =
                (self.context.get_stream("trilease").await.unwrap(), Vec::new());
            let state = &stream.cached_info().state;
            for sequence in state.first_sequence..=state.last_sequence {
                let message = stream.get_raw_message(sequence).await.unwrap();
                if message.subject.as_str() == subject {
                    all.push(String::from_utf8(message.payload.into()).unwrap());
                }
            }
            all
        })
    }

    /// Claims the stream as another publisher would.
    fn fence(&self, fence: &Value) {
        let message = PublishMessage::build().payload(fence.to_string().into());
        let message = message.message_id(fence.to_string());
        let sent = async { self.context.send_publish(FENCE, message).await.unwrap().await };
        self.runtime.block_on(sent).unwrap();
    }
}

#[test]
#[ignore = "needs nats-server"]
fn jetstream_gets_each_event_once_and_in_order_through_outages_and_a_failover() {
    let (mut cluster, ports) = (Cluster::start(), Ports::claim());
    let (api, leader, store) = (Api::of(&cluster), cluster.leader(), cluster.root().join("nats"));
    let near = leader.peers()[0];
    let (admin, mut total) = (api.admin(near), 0);
    let mut append = |count: u64| {
        let record = |at: u64| {
            let at = at.to_string();
            json!({ "idempotencyKey": at, "streamId": "a", "expectedStreamSequence": at, "content": "" })
        };
        let records = Vec::from_iter((total..total + count).map(record));
        admin.send("POST /v1/records:batch", &json!({ "records": records }));
        total += count;
    };
    let published = || {
        wait_until("all to be published", || {
            let state = admin.ask("GET /v1/broker");
            let mut shards = state["shards"].as_array().unwrap().iter();
            state["trouble"].is_null() && shards.all(|it| it["published"] == it["head"])
        })
    };
    let troubled = |cause: &str| {
        wait_for(cause, || admin.ask("GET /v1/broker")["trouble"].as_str()?.find(cause));
    };

    let nats = Nats::start(&store, ports.first);
    append(510);
    admin.send("PUT /v1/tenants/a.b%20*", &json!({}));
    succeeds(&mut cluster.ledger(near, &format!("broker set nats://127.0.0.1:{}", ports.first)));
    troubled("authorization violation");
    for slot in Slot::ALL {
        fs::write(cluster.dir(slot).join("secrets/nats.credential"), format!("{TOKEN}\n")).unwrap();
    }
    published();

    // The leader dies while its messages wait, unanswered, in the broker's socket.
    nats.process.signal(Signal::STOP);
    append(20);
    admin.ask("POST /v1/store-key:rotate");
    append(20);
    cluster.kill(&[leader]);
    append(20);
    nats.process.signal(Signal::CONT);
    published();

    drop(nats);
    append(20);
    let nats = Nats::start(&store, ports.first);
    published();
    let expected = succeeds(&mut cluster.ledger(near, "follow --limit 590"));
    assert!(nats.messages(EVENTS).iter().eq(expected.lines()));
    assert!(expected.lines().all(|line| CloudEvent::open(line.as_bytes()).is_ok()));

    let mut fence: Value = serde_json::from_str(&nats.messages(FENCE).pop().unwrap()).unwrap();
    let own = fence.clone();
    fence["publisherEpoch"] = json!("1000");
    nats.fence(&fence);
    append(5);
    troubled("a publisher of epoch 1000 holds the stream");
    assert_eq!(nats.messages(EVENTS).len(), 590);

    // What the broker has discarded is not sent again.
    let purge = async { nats.context.get_stream("trilease").await.unwrap().purge().await };
    nats.runtime.block_on(purge).unwrap();
    nats.fence(&own);
    published();
    assert_eq!(nats.messages(EVENTS).len(), 5);

    // A broker that has lost its disk gets everything.
    drop(nats);
    let nats = Nats::start(&cluster.root().join("empty"), ports.first);
    append(1);
    published();
    let all = nats.messages(EVENTS);
    assert!(all.len() == 596 && all[..590].iter().eq(expected.lines()));
    assert!(!cluster.process(cluster.leader()).output().contains(TOKEN));
}

#[test]
#[ignore = "needs nats-server"]
fn the_broker_and_the_cdn_are_reached_over_tls_only_if_their_certificate_is_trusted() {
    let (mut cluster, ports, near) = (Cluster::secure().running(), Ports::claim(), Slot::ALL[0]);
    let mut command = Command::new("nats-server");
    command.args(["-js", "-a", "127.0.0.1", "-p", &ports.first.to_string(), "--tls"]);
    command.args(["--user", "ann", "--pass", TOKEN, "-sd", "nats"]).current_dir(cluster.dir(near));
    command.args(["--tlscert", "server.pem", "--tlskey", "secrets/server.key"]);
    let _nats = Process::spawn(&mut command, &cluster.root().join("nats.log"));
    let run = |cluster: &Cluster, words: &str| succeeds(&mut cluster.ledger(near, words));

    run(&cluster, &format!("broker set tls://127.0.0.1:{}", ports.first));
    // A silo's own HTTP port stands in for the CDN, and refuses every purge.
    run(
        &cluster,
        &format!("connector set https://127.0.0.1:{}/cdn/{{key}}", cluster.port(near) + 10),
    );
    succeeds(&mut cluster.command(near, &["policy", "set", "--audit", "page:"]));
    succeeds(&mut cluster.command(near, &["call", "SET", "page:a", "1"]));
    for words in ["broker show", "actions list"] {
        wait_until("distrust", || run(&cluster, words).contains("invalid peer certificate"));
    }

    Slot::ALL.into_iter().for_each(|slot| cluster.stop(slot));
    for slot in Slot::ALL {
        fs::write(cluster.dir(slot).join("secrets/nats.credential"), format!("ann:{TOKEN}"))
            .unwrap();
        cluster.run_with(slot, &[("SSL_CERT_FILE", cluster.authority().to_str().unwrap())]);
    }
    cluster.await_hot();
    succeeds(&mut cluster.command(near, &["call", "SET", "page:b", "1"]));
    wait_until("an answer", || run(&cluster, "actions list").contains("the provider answered 40"));
    wait_until("a publication", || !run(&cluster, "broker show").contains("trouble"));
}
