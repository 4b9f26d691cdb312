//! Events and purges, each at two sizes. `nats-server` must be on the PATH.

use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use axum::routing::post;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use trilease::ledger::dispatch::Dispatching;
use trilease::ledger::events::Publishing;

use crate::Method;
use crate::administrator::Administrator;
use crate::load::median;
use crate::report::{Report, Unit, count, rate};
use crate::system::{System, free_ports, until};

const EVENTS: [u64; 2] = [10_000, 100_000];
const PURGES: [u64; 2] = [1_000, 10_000];
const BATCH: u64 = 500;

/// Changes whose purge is timed one by one.
const SAMPLES: u64 = 21;

struct Nats {
    url: String,
    process: Child,
}

impl Nats {
    async fn start(beside: &System) -> anyhow::Result<Self> {
        let (port, mut command) = (free_ports().to_string(), Command::new("nats-server"));
        command.args(["-js", "-a", "127.0.0.1", "-p", &port, "-sd"]).arg(beside.directory.path());
        let process = command.stderr(Stdio::null()).spawn().context("cannot run nats-server")?;
        let nats = Self { url: format!("nats://127.0.0.1:{port}"), process };
        until("started", async || Ok(async_nats::connect(&nats.url).await.is_ok())).await?;
        Ok(nats)
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

pub async fn at_two_sizes(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let (mut event_rows, mut purge_rows) = (Vec::new(), Vec::new());
    for (events_size, purges_size) in EVENTS.into_iter().zip(PURGES) {
        event_rows.push(events(Administrator::of_new_cluster(method).await?, events_size).await?);
        purge_rows.push(purges(Administrator::of_new_cluster(method).await?, purges_size).await?);
    }
    let header = ["backlog of events", "followed and checked", "published to JetStream", "memory"];
    report.table("event-sizes", &header, &event_rows);
    let header =
        ["keys changed at once", "purged and settled", "a later change to its purge", "memory"];
    report.table("dispatch-sizes", &header, &purge_rows);
    Ok(())
}

async fn events(mut admin: Administrator<'_>, size: u64) -> anyhow::Result<Vec<String>> {
    for first in (0..size).step_by(BATCH as usize) {
        let record = |at: u64| {
            let key = at.to_string();
            json!({ "idempotencyKey": key, "streamId": "a", "expectedStreamSequence": at, "content": "" })
        };
        let body = json!({ "records": Vec::from_iter((first..first + BATCH).map(record)) });
        admin.http.call("POST /v1/records:batch", body.to_string().as_bytes(), 201).await?;
    }
    let start = Instant::now();
    admin.run(&format!("ledger follow --limit {size}")).await?;
    let followed = rate(size, start);

    let nats = Nats::start(&admin.system).await?;
    let start = Instant::now();
    admin.run(&format!("ledger broker set {}", nats.url)).await?;
    // The ledger's note trails by up to a second, so the broker is asked.
    let context = async_nats::jetstream::new(async_nats::connect(&nats.url).await?);
    let shards = admin.get::<Publishing>("GET /v1/broker").await?.shards;
    let total: u64 = shards.iter().map(|outbox| outbox.head.sequence).sum();
    until("published", async || {
        Ok(context.get_stream("trilease").await?.cached_info().state.messages > total)
    })
    .await?;
    let (published, memory) = (rate(size, start), admin.system.resident()? as f64 / 1e6);
    Ok(vec![count(size as f64), followed, published, Unit::Megabytes.show(memory)])
}

async fn purges(mut admin: Administrator<'_>, size: u64) -> anyhow::Result<Vec<String>> {
    let (listener, (tally, mut purged)) =
        (TcpListener::bind("127.0.0.1:0").await?, watch::channel(0));
    let purge = post(async move || tally.send_modify(|purges| *purges += 1));
    let url = format!("http://{}/{{key}}", listener.local_addr()?);
    let cdn = tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/{key}", purge)).into_future(),
    );
    admin.run("policy set --audit page:").await?;
    admin.run(&format!("ledger connector set {url} --per-minute 1000000")).await?;

    let start = Instant::now();
    admin.change(0..size)?;
    until("settled", async || {
        let state: Dispatching = admin.get("GET /v1/connector").await?;
        Ok(state.caught_up && state.unresolved.0 == 0)
    })
    .await?;
    let settled = rate(size, start);
    ensure!(*purged.borrow() == size, "{size} keys took {} purges", *purged.borrow());

    let mut delays = Vec::new();
    for key in size..size + SAMPLES {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        let start = Instant::now();
        admin.change(key..key + 1)?;
        purged.wait_for(|purges| *purges > key).await?;
        delays.push(start.elapsed().as_secs_f64() * 1e3);
    }
    cdn.abort();
    let (delay, memory) =
        (Unit::Milliseconds.show(median(delays)), admin.system.resident()? as f64 / 1e6);
    Ok(vec![count(size as f64), settled, delay, Unit::Megabytes.show(memory)])
}
