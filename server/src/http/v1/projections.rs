//! Key history, the projection behind it, and erasure.

use axum::Router;
use axum::routing::{get, post};
use serde::Deserialize;
use trilease_cluster::Silo;
use trilease_ledger::{Code, Count, Order, Query, Refusal};
use uuid::Uuid;

use super::extract::{Caller, Named, Params, Payload};
use super::{Reply, ok};

pub(super) fn routes() -> Router<Silo> {
    Router::new()
        .route("/v1/history", get(history))
        .route("/v1/history/summary", get(summary))
        .route(
            "/v1/projections/{id}",
            get(async |Caller(ledger), Named(id)| ok(ledger.projection(id).await)),
        )
        .route("/v1/projections/{id}/rebuild", post(rebuild))
        .route(
            "/v1/records/{id}/erasure",
            post(erase).get(async |Caller(ledger), Named(id)| ok(ledger.erasure(id).await)),
        )
}

fn key_of(text: Option<String>, digits: Option<String>) -> Result<Vec<u8>, Refusal> {
    match (text, digits) {
        (Some(text), None) => Ok(text.into()),
        (None, Some(digits)) => {
            const_hex::decode(digits).map_err(|_| Code::Invalid.because("keyHex is not hex"))
        }
        _ => Err(Code::Invalid.because("give one of key and keyHex")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct KeyHistory {
    key: Option<String>,
    key_hex: Option<String>,
    #[serde(default)]
    db: u8,
    #[serde(default)]
    order: Order,
    limit: Option<usize>,
    cursor: Option<String>,
}

async fn history(Caller(ledger): Caller, Params(ask): Params<KeyHistory>) -> Reply {
    let KeyHistory { key, key_hex, db, order, limit, cursor } = ask;
    let paging = Query { order, limit, cursor, ..Query::default() };
    ok(ledger.history(db, &key_of(key, key_hex)?, paging).await)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Key {
    key: Option<String>,
    key_hex: Option<String>,
    #[serde(default)]
    db: u8,
}

async fn summary(Caller(ledger): Caller, Params(ask): Params<Key>) -> Reply {
    ok(ledger.key_summary(ask.db, &key_of(ask.key, ask.key_hex)?).await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rebuild {
    generation: Count,
}

async fn rebuild(
    Caller(ledger): Caller,
    Named(id): Named<String>,
    Payload(ask): Payload<Rebuild>,
) -> Reply {
    ok(ledger.rebuild(id, ask.generation).await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Erase {
    reason: String,
}

async fn erase(
    Caller(ledger): Caller,
    Named(id): Named<Uuid>,
    Payload(ask): Payload<Erase>,
) -> Reply {
    ok(ledger.erase(id, ask.reason).await)
}
