//! A CDN is purged whenever a price changes, and a purge that times out is never sent blindly again.
//!
//! The CDN here is a stand-in on a loopback port. It serves `price:tea` well, purges `price:cake`
//! but loses its answer, and drops the first purge of `price:jam` altogether.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use trilease::ledger::dispatch::{Action, Connector, DISPATCH_STREAM};
use trilease::ledger::{AUDIT_TENANT, AuditContent, LedgerSession, Query, Token};
use trilease::{PolicyChange, Silo};

const CREDENTIAL: &str = "Bearer only-for-this-example";
const KEYS: [&str; 3] = ["price:tea", "price:cake", "price:jam"];

#[derive(Default)]
struct Cdn {
    /// Each purge that arrived: its key and its nonce.
    asked: Vec<(String, String)>,
    /// By nonce, whether the purge was carried out. Once it is false, it stays so.
    done: BTreeMap<String, bool>,
}

type Shared = Arc<Mutex<Cdn>>;

async fn purge(cdn: State<Shared>, Path(key): Path<String>, headers: HeaderMap) -> StatusCode {
    let header = |name| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if header("authorization") != CREDENTIAL {
        return StatusCode::UNAUTHORIZED;
    }
    let answers = {
        let (mut cdn, nonce) = (cdn.lock().unwrap(), header("idempotency-key"));
        let first = cdn.asked.iter().all(|(asked, _)| *asked != key);
        cdn.asked.push((key.clone(), nonce.into()));
        let done = *cdn.done.entry(nonce.into()).or_insert(!(first && key == "price:jam"));
        done && key != "price:cake"
    };
    if answers { StatusCode::OK } else { std::future::pending().await }
}

async fn status(cdn: State<Shared>, Path(nonce): Path<String>) -> &'static str {
    let done = *cdn.lock().unwrap().done.entry(nonce).or_insert(false);
    if done { r#"{"state": "done"}"# } else { r#"{"state": "failed"}"# }
}

async fn resolved(ledger: &LedgerSession) -> Result<()> {
    loop {
        let state = ledger.dispatching().await?;
        if state.caught_up && state.unresolved.0 == 0 {
            return Ok(());
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// Prints the ledger's record of every step, and gives each key's states in order.
async fn trails(ledger: &LedgerSession) -> Result<BTreeMap<String, Vec<String>>> {
    let (tenant, stream) = (Some(AUDIT_TENANT.into()), Some(DISPATCH_STREAM.into()));
    let mut trails = BTreeMap::<_, Vec<_>>::new();
    for entry in ledger.records(Query { tenant, stream, ..Query::default() }).await?.items {
        let content: AuditContent = serde_json::from_slice(&entry.content.0)?;
        let Action { action_id, stream_id, state, reason, .. } =
            serde_json::from_value(content.detail.context("no detail")?["action"].take())?;
        println!("action {action_id}  {stream_id:<15} {:<20} {reason}", state.to_string());
        trails.entry(stream_id).or_default().push(state.to_string());
    }
    Ok(trails)
}

async fn run() -> Result<()> {
    let (cdn, listener) = (Shared::default(), TcpListener::bind("127.0.0.1:0").await?);
    let address = listener.local_addr()?;
    let routes =
        Router::new().route("/purge/{key}", post(purge)).route("/purges/{nonce}", get(status));
    tokio::spawn(axum::serve(listener, routes.with_state(cdn.clone())).into_future());

    let directory = tempfile::tempdir()?;
    let silos = Silo::start_local(&directory).await?;
    let secrets = |slot| directory.path().join(format!("silo{slot}/secrets"));
    for slot in 0..3 {
        std::fs::write(secrets(slot).join("cdn.credential"), CREDENTIAL)?;
    }
    let token = std::fs::read_to_string(secrets(0).join("admin.token"))?;
    let ledger = silos[0].ledger(&Token::from(token.as_str()));

    let audited = Some(vec!["price:".into()]);
    silos[0].set_policy(PolicyChange { audited, ..PolicyChange::default() }).await?;
    let connector = Connector {
        status_url: format!("http://{address}/purges/{{nonce}}"),
        timeout_ms: 1000,
        ..Connector::new(format!("http://{address}/purge/{{key}}"))
    };
    ledger.set_connector(Some(connector)).await?;
    for key in KEYS.into_iter().chain(["visits"]) {
        silos[1].keys().increment(key, 1).await?;
    }
    resolved(&ledger).await?;

    let (trails, asked) = (trails(&ledger).await?, cdn.lock().unwrap().asked.clone());
    let purges = KEYS.map(|key| asked.iter().filter(|(asked, _)| asked == key).count());
    ensure!(purges == [1, 1, 2] && asked.len() == 4, "the CDN was asked for {asked:?}");
    ensure!(cdn.lock().unwrap().done.len() == 4, "a nonce was used twice");
    ensure!(trails["key:price:tea"].last().is_some_and(|state| state == "SETTLED"));
    ensure!(trails["key:price:cake"] == ["DISPATCHING", "UNKNOWN_EFFECT", "SETTLED"]);
    ensure!(
        trails["key:price:jam"][1..4] == ["UNKNOWN_EFFECT", "PROVEN_NOT_EFFECTED", "DISPATCHING"]
    );
    println!("each price was purged once, and only a purge that provably failed was made anew");

    futures_util::future::join_all(silos.map(Silo::stop)).await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    timeout(Duration::from_secs(19), run()).await.context("it did not finish in time")?
}
