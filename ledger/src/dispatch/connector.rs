//! How a CDN is reached, which keys it is told of, and the requests that follow from that.

use http::{HeaderName, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{Actor, ProviderRequest};
use crate::limits::{MAX_NAME, MAX_PROVIDER_TIMEOUT_MS};
use crate::refusal::require;
use crate::{Code, Count, Directory, Grant, Refusal, address, key_stream};

const KEY: &str = "{key}";
const NONCE: &str = "{nonce}";

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Headers that frame or route a request, or that the connector sets itself.
const RESERVED_HEADERS: [&str; 5] =
    ["host", "connection", "content-length", "transfer-encoding", "idempotency-key"];

/// An HTTP connector. Its credential is a file of each silo, and no part of this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Connector {
    /// Where a purge goes. `{key}` stands for the escaped key.
    pub purge_url: String,
    /// The method of a purge.
    pub method: Method,
    /// Where to ask what became of a purge, with `{nonce}` for its nonce. Empty if nowhere.
    pub status_url: String,
    /// The header that carries the credential.
    pub credential_header: String,
    /// How long the provider has to answer.
    pub timeout_ms: u32,
    /// Policy: only keys of this database are purged.
    pub database: u8,
    /// Policy: only keys that start with this are purged.
    pub prefix: String,
    /// Budget: the most purges in a minute of the log's time.
    pub per_minute: u32,
}

impl Default for Connector {
    fn default() -> Self {
        Self {
            purge_url: String::new(),
            method: Method::Post,
            status_url: String::new(),
            credential_header: "Authorization".into(),
            timeout_ms: 10_000,
            database: 0,
            prefix: String::new(),
            per_minute: 6_000,
        }
    }
}

/// The methods by which CDNs take a purge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs, reason = "they are HTTP's")]
pub enum Method {
    Post,
    Purge,
    Delete,
}

/// What policy says of a stream of the audit tenant.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision<'a> {
    Purge(&'a str),
    Ignore,
    /// It may need a purge, which no request can safely express.
    Unsendable(&'static str),
}

impl Connector {
    /// A connector with every other setting at its default.
    pub fn new(purge_url: impl Into<String>) -> Self {
        Self { purge_url: purge_url.into(), ..Self::default() }
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let purge = template("purgeUrl", &self.purge_url, KEY)?;
        if !self.status_url.is_empty() {
            let status = template("statusUrl", &self.status_url, NONCE)?;
            require!(
                (status.scheme(), status.authority()) == (purge.scheme(), purge.authority()),
                Invalid,
                "statusUrl gets the same credential, so it needs the scheme, host and port of purgeUrl"
            );
        }
        let header = HeaderName::try_from(&self.credential_header).ok();
        require!(
            header.is_some_and(|name| !RESERVED_HEADERS.contains(&name.as_str()))
                && self.credential_header.len() <= MAX_NAME,
            Invalid,
            "credentialHeader must be just the name of a header that can carry a credential"
        );
        require!(
            (1..=MAX_PROVIDER_TIMEOUT_MS).contains(&self.timeout_ms),
            Invalid,
            "timeoutMs must be from 1 to {MAX_PROVIDER_TIMEOUT_MS}"
        );
        require!(self.prefix.len() <= MAX_NAME, TooLarge, "prefix is over {MAX_NAME} bytes");
        require!(self.per_minute > 0, Invalid, "perMinute must be at least 1");
        Ok(())
    }

    pub(crate) fn decide<'a>(&self, _: Actor<'_>, stream: &'a str) -> Decision<'a> {
        let named = key_stream(self.database, b"");
        match stream.strip_prefix(named.trim_end_matches(':')).and_then(|it| it.split_at_checked(1))
        {
            Some(("#", _)) => Decision::Unsendable("the key is binary or too long to be named"),
            Some((":", key)) if key.starts_with(&self.prefix) => {
                // Servers resolve such segments even when they are escaped.
                let url = self.purge_url.replace(KEY, key);
                if key.is_empty() || url.split(['/', '\\']).any(|it| matches!(it, "." | "..")) {
                    return Decision::Unsendable("the key would name another path of the provider");
                }
                Decision::Purge(key)
            }
            _ => Decision::Ignore,
        }
    }

    pub(crate) fn purge(&self, key: &str, nonce: &str) -> ProviderRequest {
        let method = match self.method {
            Method::Post => "POST",
            Method::Purge => "PURGE",
            Method::Delete => "DELETE",
        };
        let key = utf8_percent_encode(key, ESCAPED).to_string();
        self.request(method, self.purge_url.replace(KEY, &key), nonce)
    }

    pub(crate) fn status(&self, nonce: &str) -> Option<ProviderRequest> {
        let url = self.status_url.replace(NONCE, nonce);
        (!url.is_empty()).then(|| self.request("GET", url, nonce))
    }

    fn request(&self, method: &'static str, url: String, nonce: &str) -> ProviderRequest {
        ProviderRequest {
            credential_header: self.credential_header.clone(),
            idempotency_key: nonce.into(),
            method,
            timeout_ms: Count(self.timeout_ms.into()),
            url,
        }
    }
}

fn template(field: &str, text: &str, variable: &str) -> Result<Uri, Refusal> {
    let before = text.split_once(variable).and_then(|(before, _)| before.split_once("://"));
    require!(
        before.is_some_and(|(_, rest)| rest.contains('/')) && text.matches(variable).count() == 1,
        Invalid,
        "{field} must be a URL with {variable} once, in its path or query"
    );
    let example = text.replace(variable, "x");
    require!(!example.contains(['{', '}']), Invalid, "{field} has no variable but {variable}");
    address::parse(field, &example, ["http", "https"])
}

/// A connector, and who confirmed its actions in advance by setting it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Confirmed {
    pub connector: Connector,
    pub by: Grant,
    pub revision: u64,
}

impl Confirmed {
    /// The principal, if any live token still gives it the action type.
    pub fn actor<'a>(&self, directory: &'a Directory) -> Result<Actor<'a>, Refusal> {
        let live = directory.tokens.values().find(|grant| **grant == self.by);
        Actor::of(live.ok_or_else(|| {
            let Grant { tenant_id, principal_id, .. } = &self.by;
            Code::Forbidden.because(format!(
                "{tenant_id}/{principal_id} set the connector, and is no longer an administrator; \
                 set it again"
            ))
        })?)
    }
}
