//! Which silo a client command talks to, and whom it trusts.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use redis::{Client, Connection, ConnectionAddr, ConnectionInfo, IntoConnectionInfo};
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;
use trilease::directory::{DEFAULT_PORT, SiloDirectory, pem, read_pem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A silo answers or fails within five seconds, and a request may ask to wait a minute.
const REPLY_TIMEOUT: Duration = Duration::from_secs(70);

/// By default, the first silo of `dev`.
#[derive(clap::Args)]
pub struct Target {
    /// The Redis port of a silo on 127.0.0.1 [default: 7379].
    #[arg(long, short, global = true)]
    port: Option<u16>,
    /// A silo's or a cluster's directory, which gives the address, the authority and the password.
    #[arg(long, global = true, conflicts_with = "port")]
    dir: Option<PathBuf>,
    /// Any silo, as `rediss://USER:PASSWORD@HOST:PORT`. The two options above take precedence.
    #[arg(long, global = true, env = "TRILEASE_URL", hide_env_values = true)]
    url: Option<String>,
    #[command(flatten)]
    trust: Trust,
}

/// Whose certificates a client accepts.
#[derive(clap::Args)]
pub struct Trust {
    /// The cluster's `client-ca.pem` [default: the directory's, or else the system's authorities].
    #[arg(long, global = true, env = "TRILEASE_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Trust {
    /// The authorities to accept. It also chooses the TLS provider for the client libraries.
    pub fn roots(
        &self,
        directory: Option<&SiloDirectory>,
    ) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        drop((*trilease_cluster::host::Host::system("").crypto).clone().install_default());
        match self.ca.clone().or_else(|| directory?.client_authority()) {
            Some(file) => Ok(read_pem(&file)?),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }
}

/// The silo at `dir`, or the first one in it, as it runs under this environment.
pub fn silo_at(dir: &Path) -> anyhow::Result<SiloDirectory> {
    let mut directory = SiloDirectory::open_all(dir)?.swap_remove(0);
    directory.settings.override_from_environment()?;
    Ok(directory)
}

impl Target {
    fn info(&self, directory: Option<&SiloDirectory>) -> anyhow::Result<ConnectionInfo> {
        if let Some(directory) = directory {
            let settings = &directory.settings;
            let scheme = if settings.clients.tls { "rediss" } else { "redis" };
            let url = format!("{scheme}://{}", directory.client_address(settings.listen.redis)?);
            let mut login = redis::RedisConnectionInfo::default();
            if let Some(password) = directory.users()?.default_password() {
                login = login.set_password(password);
            }
            return Ok(url.into_connection_info()?.set_redis_settings(login));
        }
        let url = match &self.url {
            Some(url) if self.port.is_none() => url.clone(),
            _ => format!("redis://{}:{}", Ipv4Addr::LOCALHOST, self.port.unwrap_or(DEFAULT_PORT)),
        };
        url.into_connection_info().context("the URL is not valid")
    }

    pub fn connect(&self) -> anyhow::Result<Connection> {
        let directory = self.dir.as_deref().map(silo_at).transpose()?;
        let info = self.info(directory.as_ref())?;
        let (address, tls) =
            (info.addr().to_string(), !matches!(info.addr(), ConnectionAddr::Tcp(..)));
        let client = if tls {
            let roots = self.trust.roots(directory.as_ref())?;
            let roots = roots.iter().flat_map(|root| pem("CERTIFICATE", root).as_bytes().to_vec());
            let root_cert = Some(roots.collect());
            Client::build_with_tls(info, redis::TlsCertificates { client_tls: None, root_cert })?
        } else {
            Client::open(info)?
        };
        let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT).map_err(|error| {
            let hint = if error.is_connection_refusal() || error.is_timeout() {
                ""
            } else if !tls && error.kind() != redis::ErrorKind::AuthenticationFailed {
                "\nIf it has TLS, give its directory with --dir, or a `rediss://` URL and --ca."
            } else if error.to_string().contains("UnknownIssuer") {
                "\nGive the cluster's client-ca.pem with --ca."
            } else {
                ""
            };
            anyhow!("cannot connect to a silo at {address}: {}{hint}", describe(&error))
        })?;
        connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(connection)
    }

    /// Sends a `TRILEASE` command, which answers in JSON.
    pub fn ask<T: DeserializeOwned>(&self, words: &[&str]) -> anyhow::Result<T> {
        let json: String = redis::cmd("TRILEASE")
            .arg(words)
            .query(&mut self.connect()?)
            .map_err(|error| anyhow!(describe(&error)))?;
        serde_json::from_str(&json).context("the silo's answer is not one that this version knows")
    }
}

/// A silo's error in its own words.
pub fn describe(error: &redis::RedisError) -> String {
    match (error.code(), error.detail()) {
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ => error.to_string(),
    }
}
