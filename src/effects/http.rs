//! Carries a request to a provider: one connection, one attempt, no redirect and no proxy.

use std::cell::Cell;
use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustls::crypto::CryptoProvider;
use trilease_cluster::effects::{Courier, Trouble};
use trilease_ledger::dispatch::{Answer, ProviderRequest};
use ureq::Agent;
use ureq::http::{HeaderValue, Request};
use ureq::tls::{Certificate, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectionDetails, Connector, DefaultConnector, Transport};

use super::Credential;

/// What is read of an answer's body. A status is a few bytes.
const MAX_BODY_BYTES: u64 = 16 << 10;

pub(super) struct Http(Arc<Inner>);

struct Inner {
    credential: Credential,
    crypto: Arc<CryptoProvider>,
    /// Made at the first request, since loading the system's authorities takes a while.
    agent: OnceLock<Agent>,
}

thread_local! {
    /// Whether this thread's request has a connection, past TLS. Until then none of it has left.
    static CONNECTED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug)]
struct NoteConnection;

impl<T: Transport> Connector<T> for NoteConnection {
    type Out = T;

    fn connect(&self, _: &ConnectionDetails, made: Option<T>) -> Result<Option<T>, ureq::Error> {
        CONNECTED.set(true);
        Ok(made)
    }
}

impl Http {
    pub fn new(credential: Credential, crypto: Arc<CryptoProvider>) -> Self {
        Self(Arc::new(Inner { credential, crypto, agent: OnceLock::new() }))
    }
}

impl Courier for Http {
    fn send(&self, request: ProviderRequest) -> BoxFuture<'static, Answer> {
        let inner = Arc::clone(&self.0);
        let call = tokio::task::spawn_blocking(move || inner.call(&request));
        Box::pin(async { call.await.unwrap_or_else(|_| Answer::Lost("the call broke off".into())) })
    }
}

impl Inner {
    fn call(&self, request: &ProviderRequest) -> Answer {
        let built = match self.build(request) {
            Ok(built) => built,
            Err(Trouble(reason)) => return Answer::NotSent(reason),
        };
        let agent = self.agent.get_or_init(|| self.agent());
        let timeout = Duration::from_millis(request.timeout_ms.0);
        CONNECTED.set(false);
        match agent.run(agent.configure_request(built).timeout_global(Some(timeout)).build()) {
            Ok(response) => {
                let (status, mut body) = (response.status().as_u16(), Vec::new());
                // The status stands even if the body is cut short.
                drop(
                    response.into_body().into_reader().take(MAX_BODY_BYTES).read_to_end(&mut body),
                );
                Answer::Replied(status, body)
            }
            Err(error) if !CONNECTED.get() => Answer::NotSent(format!("cannot connect: {error}")),
            Err(ureq::Error::Timeout(_)) => Answer::Lost(format!("no answer within {timeout:?}")),
            // The error may quote the provider, and the provider may quote the credential.
            Err(_) => Answer::Lost("the connection ended without a valid answer".into()),
        }
    }

    fn build(&self, request: &ProviderRequest) -> Result<Request<&'static [u8]>, Trouble> {
        let mut builder = Request::builder()
            .method(request.method)
            .uri(&request.url)
            .header("idempotency-key", &request.idempotency_key);
        if let Some(credential) = self.credential.for_url(&request.url)? {
            let mut value = HeaderValue::from_str(credential.trim()).map_err(|_| {
                Trouble(format!("secrets/{} must be one line of text", self.credential.file))
            })?;
            value.set_sensitive(true);
            builder = builder.header(&request.credential_header, value);
        }
        builder.body(&[][..]).map_err(Trouble::of)
    }

    fn agent(&self) -> Agent {
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
        let tls = TlsConfig::builder()
            .root_certs(roots.into())
            .unversioned_rustls_crypto_provider(Arc::clone(&self.crypto));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent("trilease")
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .allow_non_standard_methods(true)
            // A kept connection that the provider has just closed would make an effect unknown.
            .max_idle_connections(0)
            .max_idle_connections_per_host(0);
        let connector = DefaultConnector::new().chain(NoteConnection);
        Agent::with_parts(config.build(), connector, DefaultResolver::default())
    }
}
