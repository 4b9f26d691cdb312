//! Finds a silo and a token, and speaks to the ledger's HTTP API.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trilease::directory::{DEV_DIRECTORY, HTTP_OFFSET, SiloDirectory};
use trilease_ledger::{Entry, Page, Token};
use ureq::http::{Method, Request, header};
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Agent, Body};

use crate::cli::target::{Trust, silo_at};

/// A silo answers or fails within five seconds.
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);

/// Above the largest page.
const MAX_REPLY_BYTES: u64 = 64 << 20;

/// By default, the first silo and the administrator of `trilease dev`, run in this directory.
#[derive(clap::Args)]
pub struct Target {
    /// A cluster's or a silo's directory, which gives its address and a token [default: .trilease].
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// The Redis port of a silo on 127.0.0.1. Its HTTP port is 10 higher.
    #[arg(long, short, global = true)]
    port: Option<u16>,
    /// Any silo, as `https://HOST:PORT`.
    #[arg(long, global = true, env = "TRILEASE_LEDGER_URL")]
    url: Option<String>,
    /// A bearer token. Other users can see a command line, so prefer the variable.
    #[arg(long, global = true, env = "TRILEASE_TOKEN", hide_env_values = true)]
    token: Option<Token>,
    #[command(flatten)]
    trust: Trust,
}

impl Target {
    pub fn connect(&self) -> anyhow::Result<Client> {
        let base = match (self.port, &self.url) {
            (Some(port), _) => {
                let port = port.checked_add(HTTP_OFFSET).context("the port is too high")?;
                format!("http://{}:{port}", Ipv4Addr::LOCALHOST)
            }
            (None, Some(url)) => url.trim_end_matches('/').to_owned(),
            (None, None) => {
                let directory = self.directory()?;
                let scheme = if directory.settings.clients.tls { "https" } else { "http" };
                format!("{scheme}://{}", directory.client_address(directory.settings.listen.http)?)
            }
        };
        let token = match &self.token {
            Some(token) => token.clone(),
            // The token of `dev` goes to no address that it was not meant for.
            None if self.port.is_none() && self.url.is_some() && self.dir.is_none() => {
                bail!("--url needs a token: set TRILEASE_TOKEN, or name its directory with --dir")
            }
            None => self.directory()?.administrator_token()?,
        };
        let roots = match base.starts_with("http:") {
            true => Vec::new(),
            false if self.dir.is_none() && self.url.is_some() => self.trust.roots(None)?,
            false => self.trust.roots(Some(&self.directory()?))?,
        };
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(roots.into()).build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(REPLY_TIMEOUT))
            .timeout_per_read(Some(REPLY_TIMEOUT))
            .timeout_recv_response(Some(REPLY_TIMEOUT));
        Ok(Client { agent: config.build().into(), base, token })
    }

    fn directory(&self) -> anyhow::Result<SiloDirectory> {
        silo_at(self.dir.as_deref().unwrap_or(Path::new(DEV_DIRECTORY)))
            .context("no cluster found: run `trilease dev` here, give --dir, or give --url and TRILEASE_TOKEN")
    }
}

/// A silo's refusal.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{code}: {detail}")]
pub struct Problem {
    pub code: String,
    detail: String,
}

pub struct Client {
    agent: Agent,
    base: String,
    token: Token,
}

/// `path` with `params` as its query string.
pub fn with(path: &str, params: &impl Serialize) -> anyhow::Result<String> {
    Ok(format!("{path}?{}", serde_urlencoded::to_string(params)?))
}

/// `path` with `name` as its last segment.
pub fn named(path: &str, name: &str) -> String {
    format!(
        "{path}/{}",
        percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
    )
}

impl Client {
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        parse(self.open(Method::GET, path, Vec::new())?)
    }

    /// A request without a body.
    pub fn ask<T: DeserializeOwned>(&self, method: Method, path: &str) -> anyhow::Result<T> {
        parse(self.open(method, path, Vec::new())?)
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        parse(self.open(method, path, serde_json::to_vec(body)?)?)
    }

    /// Visits up to `limit` records of a listing, page by page.
    pub fn each(
        &self,
        listing: &str,
        limit: Option<usize>,
        mut visit: impl FnMut(Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut left, mut resume) = (limit.unwrap_or(usize::MAX), String::new());
        while left > 0 {
            let size = left.min(trilease_ledger::limits::MAX_PAGE);
            let page: Page<Entry> = self.get(&format!("{listing}&limit={size}{resume}"))?;
            left = left.saturating_sub(page.items.len());
            page.items.into_iter().try_for_each(&mut visit)?;
            let Some(cursor) = page.cursor else { break };
            resume = format!("&cursor={cursor}");
        }
        Ok(())
    }

    pub fn open(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<Body> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/v1{path}", self.base))
            .header(header::AUTHORIZATION, ["Bearer ", self.token.expose()].concat())
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .context("the URL or the token is not valid")?;
        let response = self
            .agent
            .run(request)
            .map_err(|error| anyhow!("no answer from {}: {error}", self.base))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let problem: Problem = parse(response.into_body())
            .with_context(|| format!("{} answered {status}", self.base))?;
        Err(problem.into())
    }
}

fn parse<T: DeserializeOwned>(body: Body) -> anyhow::Result<T> {
    body.into_with_config()
        .limit(MAX_REPLY_BYTES)
        .read_json()
        .context("the answer is not one that this version knows")
}
