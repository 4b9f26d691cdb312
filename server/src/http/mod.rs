//! The HTTP front end.

mod v1;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use trilease_cluster::Silo;

/// Everything that a silo serves over HTTP.
pub fn router(silo: Silo) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .merge(v1::routes())
        .with_state(silo)
}

/// A cold silo is ready too: it answers correctly, only slower.
async fn ready(State(silo): State<Silo>) -> (StatusCode, &'static str) {
    if silo.status().serving {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready: starting, stopping or without a quorum\n")
    }
}
