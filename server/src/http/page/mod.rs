//! The read-only status page, and the JSON that it polls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use trilease_cluster::Status;

use super::Shared;
use super::events::Event;

/// The page runs its own script and nothing else, and no other site may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; frame-ancestors 'none'";

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/", get(async || asset("text/html", include_str!("index.html"))))
        .route("/page.css", get(async || asset("text/css", include_str!("page.css"))))
        .route("/page.js", get(async || asset("text/javascript", include_str!("page.js"))))
        .route("/status.json", get(report))
}

fn asset(kind: &str, text: &'static str) -> impl IntoResponse + use<> {
    let headers = [
        (header::CONTENT_TYPE, format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, POLICY.to_owned()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::CACHE_CONTROL, "no-cache".to_owned()),
    ];
    (headers, text)
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    /// By slot: why it is cold, and what to do.
    advice: [Option<String>; 3],
    now_ms: i64,
    commands: u64,
    connections: usize,
    certificate_expiry: Option<u64>,
    events: Vec<Event>,
}

async fn report(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let (status, counters) = (shared.silo().status(), shared.redis.counters());
    let report = Report {
        advice: status.cohort.map(|condition| Some(condition?.cold?.to_string())),
        status,
        now_ms: shared.silo().host().wall_ms(),
        commands: counters.commands.load(Relaxed),
        connections: counters.connected.load(Relaxed),
        certificate_expiry: Some(shared.certificate_expiry.load(Relaxed)).filter(|at| *at > 0),
        events: shared.events.recent(),
    };
    ([(header::CACHE_CONTROL, "no-store")], Json(report))
}
