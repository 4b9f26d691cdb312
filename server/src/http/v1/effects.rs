//! The event stream, the broker, the connector and its actions.

use axum::Router;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use futures_util::{TryStreamExt, stream};
use serde::Deserialize;
use trilease_cluster::{LedgerError, LedgerSession, Silo};
use trilease_ledger::dispatch::Connector;
use trilease_ledger::events::{BrokerAddress, Place, Run};
use trilease_ledger::{Count, ShardName};

use super::extract::{Caller, Named, Params, Payload};
use super::{Items, Reply, ok};

pub(super) fn routes() -> Router<Silo> {
    Router::new()
        .route("/v1/events:follow", get(follow))
        .route(
            "/v1/broker",
            get(async |Caller(ledger)| ok(ledger.publishing().await))
                .put(async |Caller(ledger), Payload(to)| set_broker(ledger, Some(to)).await)
                .delete(async |Caller(ledger)| set_broker(ledger, None).await),
        )
        .route(
            "/v1/connector",
            get(async |Caller(ledger)| ok(ledger.dispatching().await))
                .put(async |Caller(ledger), Payload(to)| set_connector(ledger, Some(to)).await)
                .delete(async |Caller(ledger)| set_connector(ledger, None).await),
        )
        .route("/v1/actions", get(async |Caller(ledger)| ok(ledger.actions().await.map(Items::of))))
        .route(
            "/v1/actions/{id}/settlement",
            post(async |Caller(ledger), Named(id), Payload(settlement)| {
                ok(ledger.settle(Count(id), settlement).await)
            }),
        )
}

async fn set_broker(ledger: LedgerSession, broker: Option<BrokerAddress>) -> Reply {
    ledger.set_broker(broker).await?;
    ok(ledger.publishing().await)
}

async fn set_connector(ledger: LedgerSession, connector: Option<Connector>) -> Reply {
    ledger.set_connector(connector).await?;
    ok(ledger.dispatching().await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Follow {
    tenant: Option<String>,
    #[serde(default)]
    shard: u16,
    after: Option<String>,
}

async fn follow(Caller(ledger): Caller, Params(ask): Params<Follow>, headers: HeaderMap) -> Reply {
    // A client that reconnects repeats its URL, so the header is the later word.
    let last = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let after = match last.as_deref().or(ask.after.as_deref()) {
        None => Some(Place::START),
        Some("now") => None,
        Some(place) => Some(place.parse()?),
    };
    let runs = ledger.follow(ShardName { tenant: ask.tenant, shard: ask.shard }, after).await?;
    let frames = runs.map_ok(|run| stream::iter(frames(run).map(Ok::<_, LedgerError>)));
    // nginx would otherwise hold events back until its buffer is full.
    Ok(([("x-accel-buffering", "no")], Sse::new(frames.try_flatten())).into_response())
}

/// An empty run is a frame with only an id, which is also the stream's sign of life.
fn frames(Run { events, through }: Run) -> impl Iterator<Item = Event> {
    let at = |place: Place| Event::default().id(place.to_string());
    let quiet = events.is_empty().then(|| at(through));
    events.into_iter().map(move |event| at(event.place()).data(event.to_json())).chain(quiet)
}
