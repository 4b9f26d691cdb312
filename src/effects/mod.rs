//! The real broker and the real courier, and the credentials that they read.

mod http;
mod nats;

use std::net::IpAddr;
use std::sync::Arc;

use trilease_cluster::Silo;
use trilease_cluster::effects::Trouble;
use ureq::http::Uri;
use zeroize::Zeroizing;

use crate::directory::SiloDirectory;

/// Has the silo publish to NATS and dispatch over HTTP whenever it leads.
pub(crate) fn start(silo: &Silo, directory: &SiloDirectory) {
    let crypto = &silo.host().crypto;
    let credential = |file| Credential { directory: Arc::new(directory.clone()), file };
    silo.start_effects(
        Arc::new(nats::Nats {
            credential: credential("nats.credential"),
            host: silo.host().clone(),
        }),
        Arc::new(http::Http::new(credential("cdn.credential"), Arc::clone(crypto))),
    );
}

/// A file among the silo's secrets. It is read at each use, so it can change while the silo runs.
#[derive(Clone)]
struct Credential {
    directory: Arc<SiloDirectory>,
    file: &'static str,
}

impl Credential {
    /// The file's text, if there is any and it can travel to `url` unseen. This blocks.
    fn for_url(&self, url: &str) -> Result<Option<Zeroizing<String>>, Trouble> {
        let Some(text) = self.directory.secret(self.file).map_err(Trouble::of)? else {
            return Ok(None);
        };
        if !is_private(&url.parse().map_err(Trouble::of)?) {
            let file = self.file;
            return Err(Trouble(format!("secrets/{file} is sent beyond loopback only with TLS")));
        }
        Ok(Some(text))
    }
}

fn is_private(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    matches!(url.scheme_str(), Some("https" | "tls"))
        || host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::is_private;

    #[test]
    fn a_credential_travels_only_under_tls_or_on_loopback() {
        let private = |url: &str| is_private(&url.parse().unwrap());
        for url in ["https://cdn.test/a", "tls://nats.test", "http://[::1]:80/", "nats://127.0.0.1"]
        {
            assert!(private(url), "{url}");
        }
        for url in ["http://cdn.test/a", "nats://192.0.2.1", "http://localhost.cdn.test/"] {
            assert!(!private(url), "{url}");
        }
    }
}
