//! TLS on top of another platform's connections.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};
use trilease_control::clock::Clock;

use super::Attach;
use crate::AttachError;
use crate::link::{Platform, Stream};

struct Tls {
    below: Arc<dyn Platform>,
    connector: TlsConnector,
}

impl Attach {
    /// Speaks TLS, and trusts the authorities in this PEM text: the cluster's `client-ca.pem`.
    /// Each silo's certificate must name the host in its address.
    pub fn tls(mut self, authorities: impl AsRef<[u8]>) -> Result<Self, AttachError> {
        let config = configure(authorities.as_ref())
            .map_err(|cause| AttachError(format!("the authorities cannot be used: {cause}")))?;
        self.platform = Arc::new(Tls { below: self.platform, connector: Arc::new(config).into() });
        Ok(self)
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and needs no C++ build")]
fn configure(authorities: &[u8]) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(authorities) {
        roots.add(certificate?)?;
    }
    if roots.is_empty() {
        return Err("the text holds no certificate".into());
    }
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

impl Platform for Tls {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let (stream, connector) = (self.below.dial(address), self.connector.clone());
        Box::pin(async move {
            let name = name.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            Ok(Box::new(connector.connect(name, stream.await?).await?) as Box<dyn Stream>)
        })
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.below.clock()
    }

    fn random(&self) -> u128 {
        self.below.random()
    }

    fn spawn(&self, name: &'static str, task: BoxFuture<'static, ()>) {
        self.below.spawn(name, task);
    }
}
