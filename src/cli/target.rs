//! Which silo a client command talks to.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use redis::{Connection, ConnectionInfo, IntoConnectionInfo};
use serde::de::DeserializeOwned;
use trilease::directory::{DEFAULT_PORT, SiloDirectory};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A silo answers or fails within five seconds, and a request may ask to wait a minute.
const REPLY_TIMEOUT: Duration = Duration::from_secs(70);

/// By default, the first silo of `dev`.
#[derive(clap::Args)]
pub struct Target {
    /// The Redis port of a silo on 127.0.0.1 [default: 7379].
    #[arg(long, short, global = true)]
    port: Option<u16>,
    /// The directory of a silo on this host, which gives its address and password.
    #[arg(long, global = true, conflicts_with = "port")]
    dir: Option<PathBuf>,
    /// Any silo, as `redis://:PASSWORD@HOST:PORT`. The two options above take precedence.
    #[arg(long, global = true, env = "TRILEASE_URL", hide_env_values = true)]
    url: Option<String>,
}

impl Target {
    fn info(&self) -> anyhow::Result<ConnectionInfo> {
        let at =
            |address: SocketAddr| (address.ip().to_string(), address.port()).into_connection_info();
        if let Some(dir) = &self.dir {
            let directory = SiloDirectory::open(dir)?;
            let address = reachable(directory.settings.listen.redis);
            let login = directory
                .password()?
                .map(|password| redis::RedisConnectionInfo::default().set_password(&*password));
            return Ok(at(address)?.set_redis_settings(login.unwrap_or_default()));
        }
        match &self.url {
            Some(url) if self.port.is_none() => {
                url.as_str().into_connection_info().context("the URL is not valid")
            }
            _ => Ok(at((Ipv4Addr::LOCALHOST, self.port.unwrap_or(DEFAULT_PORT)).into())?),
        }
    }

    pub fn connect(&self) -> anyhow::Result<Connection> {
        let info = self.info()?;
        let address = info.addr().to_string();
        let connection =
            redis::Client::open(info)?.get_connection_with_timeout(CONNECT_TIMEOUT).map_err(
                |error| anyhow!("cannot connect to a silo at {address}: {}", describe(&error)),
            )?;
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

/// Where this host reaches an address that a silo binds.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

/// A silo's error in its own words.
pub fn describe(error: &redis::RedisError) -> String {
    match (error.code(), error.detail()) {
        (Some(code), Some(detail)) => format!("{code} {detail}"),
        _ => error.to_string(),
    }
}
