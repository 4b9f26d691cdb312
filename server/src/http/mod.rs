//! The HTTP front end: health, metrics, the status page and the ledger's API.

mod events;
mod guard;
mod metrics;
mod page;
mod v1;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use trilease_cluster::Silo;

use crate::RedisServer;
pub use guard::Hosts;

/// The most that is buffered of a request, so also the limit on its head.
const MAX_HEAD_BYTES: usize = 16 << 10;

/// How long a connection may take to send the head of its next request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves HTTP clients from one silo.
#[derive(Clone)]
pub struct HttpServer {
    shared: Arc<Shared>,
    router: Router,
}

struct Shared {
    redis: RedisServer,
    hosts: Hosts,
    events: events::Events,
    draining: AtomicBool,
    /// In Unix seconds, or zero.
    certificate_expiry: AtomicU64,
}

impl Shared {
    fn silo(&self) -> &Silo {
        self.redis.silo()
    }
}

impl HttpServer {
    /// A front end for the silo that `redis` serves, with the same users.
    pub fn new(redis: RedisServer, hosts: Hosts) -> Self {
        let (events, draining, certificate_expiry) = Default::default();
        let shared = Arc::new(Shared { redis, hosts, events, draining, certificate_expiry });
        let router = page::routes()
            .route("/metrics", get(metrics::scrape))
            .route_layer(axum::middleware::from_fn_with_state(shared.clone(), guard::log_in))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .with_state(shared.clone())
            .merge(v1::routes().with_state(shared.silo().clone()));
        Self { shared, router }
    }

    /// Serves one connection until it ends.
    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin,
        peer: SocketAddr,
    ) {
        let router = TowerToHyperService::new(self.router.clone());
        let shared = Arc::clone(&self.shared);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer.ip());
            let shared = Arc::clone(&shared);
            let screened = guard::screen(&shared.hosts, request.headers());
            let guessing = guard::shows_token(request.headers());
            let response = screened.map(|()| router.call(request));
            async move {
                let response = match response {
                    Ok(response) => response.await,
                    Err(refusal) => Ok(axum::response::IntoResponse::into_response(refusal)),
                };
                if guessing && response.as_ref().is_ok_and(|it| it.status() == 401) {
                    shared.redis.access().penalize(peer.ip()).await;
                }
                response
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        builder.max_buf_size(MAX_HEAD_BYTES);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(%peer, %error, "an HTTP connection failed");
        }
    }

    /// Logs what happens to the cluster, and keeps it for the status page. It never ends.
    pub async fn follow_events(&self) {
        self.shared.events.follow(self.shared.silo()).await;
    }

    /// Makes `/readyz` fail from now on, so that a load balancer turns away before the silo stops.
    pub fn drain(&self) {
        self.shared.draining.store(true, Relaxed);
    }

    /// Says when the certificate that clients see runs out, as time since the Unix epoch.
    pub fn set_certificate_expiry(&self, expiry: Duration) {
        self.shared.certificate_expiry.store(expiry.as_secs(), Relaxed);
    }
}

/// A cold silo is ready too: it answers correctly, only slower.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    let status = shared.silo().status();
    // While no silo takes writes, reads are still worth serving.
    let peers_take_writes = status.cohort.iter().flatten().filter(|it| !it.disk_full).count() >= 2;
    let fault = if shared.draining.load(Relaxed) {
        "not ready: stopping\n"
    } else if !status.serving {
        "not ready: starting, stopping or without a quorum\n"
    } else if status.drained == Some(status.slot) {
        "not ready: drained\n"
    } else if status.condition.disk_full && peers_take_writes {
        "not ready: the disk is full\n"
    } else {
        return (StatusCode::OK, "ready\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, fault)
}
