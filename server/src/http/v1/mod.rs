//! The ledger's HTTP API. `openapi.json` describes it.

mod effects;
mod extract;
mod operator;
mod problem;
mod projections;

use axum::Router;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, delete, get, post, put};
use serde::{Deserialize, Serialize};
use trilease_cluster::{LedgerError, Silo};
use trilease_ledger::{Append, Code, Count, Grant, PublicKey, ShardName, TenantSettings};
use uuid::Uuid;

use self::extract::{Caller, Named, Params, Payload};
use self::problem::Problem;

const OPENAPI: &str = include_str!("openapi.json");

/// Room for one signed receipt, so that the usual reply is written without growing.
const REPLY_BYTES: usize = 2560;

type Reply = Result<Response, Problem>;

/// Everything under `/v1`. Every route takes a [`Caller`], and so needs a token.
pub(super) fn routes() -> Router<Silo> {
    Router::new()
        .route("/v1/openapi.json", get(openapi))
        .route("/v1/ledger", get(async |Caller(ledger)| ok(ledger.info().await)))
        .route(
            "/v1/records",
            post(append).get(async |Caller(ledger), Params(query)| ok(ledger.records(query).await)),
        )
        .route("/v1/records:batch", post(append_all))
        .route(
            "/v1/records/{id}",
            get(async |Caller(ledger), Named(id)| ok(ledger.record(id).await)),
        )
        .route("/v1/records/{id}/inclusion", get(inclusion))
        .route("/v1/idempotency:resolve", post(resolve))
        .route(
            "/v1/events",
            get(async |Caller(ledger), Params(query)| ok(ledger.events(query).await)),
        )
        .merge(projections::routes())
        .route("/v1/stream-head", get(stream_head))
        .route(
            "/v1/checkpoints",
            post(async |Caller(ledger), Params(shard)| ok(ledger.checkpoint(shard).await)),
        )
        .route(
            "/v1/checkpoints/latest",
            get(async |Caller(ledger), Params(shard)| ok(ledger.latest_checkpoint(shard).await)),
        )
        .route("/v1/consistency", get(consistency))
        .route("/v1/export", get(export))
        .route(
            "/v1/custody",
            get(async |Caller(ledger), Params(shard)| ok(ledger.custody(shard).await)),
        )
        .route("/v1/tenants", get(async |Caller(ledger)| ok(ledger.tenants().await.map(Items::of))))
        .route(
            "/v1/tenants/{id}",
            put(set_tenant)
                .get(async |Caller(ledger), Named(id)| ok(ledger.tenant(Some(id)).await)),
        )
        .route(
            "/v1/tokens",
            post(issue_token).get(async |Caller(ledger)| ok(ledger.tokens().await.map(Items::of))),
        )
        .route(
            "/v1/tokens/{id}",
            delete(async |Caller(ledger), Named(id)| ok(ledger.revoke_token(id).await)),
        )
        .route("/v1/writer-key", put(set_writer_key))
        .route("/v1/store-key:rotate", post(rotate_store_key))
        .merge(effects::routes())
        .merge(operator::routes())
        .method_not_allowed_fallback(wrong_method)
        .route("/v1", any(no_route))
        .route("/v1/", any(no_route))
        .route("/v1/{*rest}", any(no_route))
}

fn json(status: StatusCode, value: &impl Serialize) -> Response {
    json_of(1, status, value)
}

fn json_of(receipts: usize, status: StatusCode, value: &impl Serialize) -> Response {
    let mut body = Vec::with_capacity(receipts * REPLY_BYTES);
    serde_json::to_writer(&mut body, value).expect("the ledger's objects always serialize");
    typed(status, "application/json", body)
}

fn typed(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

fn ok(result: Result<impl Serialize, LedgerError>) -> Reply {
    Ok(json(StatusCode::OK, &result?))
}

#[derive(Serialize)]
struct Items<T> {
    items: Vec<T>,
}

impl<T> Items<T> {
    fn of(items: Vec<T>) -> Self {
        Self { items }
    }
}

async fn openapi(Caller(ledger): Caller) -> Reply {
    ledger.info().await?;
    Ok(typed(StatusCode::OK, "application/json", OPENAPI))
}

async fn no_route(_: Caller) -> Problem {
    Code::NotFound.because("no such path; /v1/openapi.json lists them").into()
}

async fn wrong_method(_: Caller) -> Problem {
    let problem = Code::Invalid.because("this path does not take this method").into();
    Problem { status: StatusCode::METHOD_NOT_ALLOWED, ..problem }
}

fn admitted(replayed: bool) -> StatusCode {
    if replayed { StatusCode::OK } else { StatusCode::CREATED }
}

async fn append(Caller(ledger): Caller, Payload(record): Payload<Append>) -> Reply {
    let appended = ledger.append(record).await?;
    Ok(json(admitted(appended.replayed), &appended))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    records: Vec<Append>,
}

async fn append_all(Caller(ledger): Caller, Payload(batch): Payload<Batch>) -> Reply {
    let items = ledger.append_all(batch.records).await?;
    Ok(json_of(items.len(), admitted(items.iter().all(|item| item.replayed)), &Items { items }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Resolve {
    operation_family: String,
    idempotency_key: String,
}

async fn resolve(Caller(ledger): Caller, Payload(ask): Payload<Resolve>) -> Reply {
    #[derive(Serialize)]
    #[serde(tag = "state", rename_all = "lowercase")]
    enum Resolution {
        Absent,
        Admitted(Box<trilease_ledger::SignedReceipt>),
    }
    let found = ledger.resolve(ask.operation_family, ask.idempotency_key).await?;
    ok(Ok(found.map(Box::new).map_or(Resolution::Absent, Resolution::Admitted)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InCheckpoint {
    checkpoint: Option<u64>,
}

async fn inclusion(
    Caller(ledger): Caller,
    Named(id): Named<Uuid>,
    Params(at): Params<InCheckpoint>,
) -> Reply {
    ok(ledger.inclusion(id, at.checkpoint).await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StreamName {
    tenant: Option<String>,
    stream: String,
}

async fn stream_head(Caller(ledger): Caller, Params(name): Params<StreamName>) -> Reply {
    ok(ledger.stream(name.tenant, name.stream).await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Between {
    tenant: Option<String>,
    #[serde(default)]
    shard: u16,
    epoch: Option<u64>,
    from: u64,
    to: Option<u64>,
}

async fn consistency(Caller(ledger): Caller, Params(ask): Params<Between>) -> Reply {
    let Between { tenant, shard, epoch, from, to } = ask;
    ok(ledger.consistency(ShardName { tenant, shard }, epoch, from, to).await)
}

async fn export(Caller(ledger): Caller, Params(shard): Params<ShardName>) -> Reply {
    Ok(typed(StatusCode::OK, "application/jsonl", Body::from_stream(ledger.export(shard).await?)))
}

async fn set_tenant(
    Caller(ledger): Caller,
    Named(id): Named<String>,
    Payload(settings): Payload<TenantSettings>,
) -> Reply {
    ok(ledger.set_tenant(id, settings).await)
}

async fn issue_token(Caller(ledger): Caller, Payload(grant): Payload<Grant>) -> Reply {
    let issued = json(StatusCode::CREATED, &ledger.issue_token(grant).await?);
    Ok(([(header::CACHE_CONTROL, "no-store")], issued).into_response())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewKey {
    public_key: PublicKey,
}

async fn set_writer_key(Caller(ledger): Caller, Payload(key): Payload<NewKey>) -> Reply {
    ok(ledger.set_writer_key(key.public_key).await)
}

async fn rotate_store_key(Caller(ledger): Caller) -> Reply {
    ok(Ok(serde_json::json!({ "keyEpoch": Count(ledger.rotate_store_key().await?) })))
}
