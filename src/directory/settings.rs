//! `trilease.toml`. Each value is checked as it is parsed, so that a mistake is named with its line.

use std::fmt::Display;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Deserializer, de};
use trilease_cluster::{DEFAULT_SNAPSHOT_AFTER, Fault, SiloConfig};
use trilease_wire::Slot;
use uuid::Uuid;

/// Service managers kill a process that takes much longer than this to stop.
const MAX_DRAIN_MS: u64 = 60_000;

/// One silo's settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Which of the three this is.
    pub slot: Slot,
    /// What all three silos share.
    pub cluster: Cluster,
    /// The addresses that this silo binds.
    pub listen: Listen,
    /// How it serves clients.
    #[serde(default)]
    pub clients: Clients,
    /// How it uses its disk.
    #[serde(default)]
    pub storage: Storage,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub id: Uuid,
    pub incarnation: Uuid,
    #[serde(deserialize_with = "promise")]
    pub promise_ms: u64,
    #[serde(deserialize_with = "members")]
    pub members: [String; 3],
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    #[serde(deserialize_with = "socket")]
    pub redis: SocketAddr,
    #[serde(deserialize_with = "socket")]
    pub http: SocketAddr,
    #[serde(deserialize_with = "socket")]
    pub quic: SocketAddr,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clients {
    pub tls: bool,
    pub allow_plaintext: bool,
    #[serde(deserialize_with = "names")]
    pub names: Vec<String>,
    #[serde(deserialize_with = "drain")]
    pub drain_ms: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    pub snapshot_after_bytes: u64,
}

impl Default for Storage {
    fn default() -> Self {
        Self { snapshot_after_bytes: DEFAULT_SNAPSHOT_AFTER }
    }
}

/// Parses a value, then lets `check` refuse it or turn it into another.
fn checked<'de, D: Deserializer<'de>, T: Deserialize<'de>, U>(
    deserializer: D,
    check: impl FnOnce(T) -> Result<U, String>,
) -> Result<U, D::Error> {
    check(T::deserialize(deserializer)?).map_err(de::Error::custom)
}

fn promise<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let check = |ms| SiloConfig::check_promise(Duration::from_millis(ms)).map(|()| ms);
    checked(deserializer, |ms| check(ms).map_err(|fault| fault.to_string()))
}

fn members<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[String; 3], D::Error> {
    checked(deserializer, check_members)
}

fn socket<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    checked(deserializer, |text: String| check_socket(text.trim()))
}

fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    checked(deserializer, check_names)
}

fn drain<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    checked(deserializer, check_drain)
}

fn check_members(members: Vec<String>) -> Result<[String; 3], String> {
    let members = members.iter().map(|member| member.trim().to_owned()).collect::<Vec<_>>();
    if let Some(bad) = members.iter().find(|member| host_of(member).is_none()) {
        return Err(format!(
            "{bad:?} is not like \"db1:7399\", \"10.0.0.1:7399\" or \"[fd00::1]:7399\""
        ));
    }
    match <[String; 3]>::try_from(members) {
        Ok([a, b, c]) if a == b || a == c || b == c => Err("two members have one address".into()),
        Ok(members) => Ok(members),
        Err(other) => Err(format!("a cluster has exactly three silos, not {}", other.len())),
    }
}

fn check_socket(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| {
        format!("{text:?} is not an IP address with a port, like \"0.0.0.0:7379\" or \"[::]:7379\"")
    })
}

pub(super) fn check_names(names: Vec<String>) -> Result<Vec<String>, String> {
    match names.iter().find(|name| ServerName::try_from(name.as_str()).is_err()) {
        Some(bad) => Err(format!("{bad:?} is not a host name or an IP address, with no port")),
        None => Ok(names),
    }
}

fn check_drain(ms: u64) -> Result<u64, String> {
    (ms <= MAX_DRAIN_MS).then_some(ms).ok_or(format!("a drain lasts at most {MAX_DRAIN_MS} ms"))
}

/// The host of a valid `host:port`, without brackets.
pub(super) fn host_of(member: &str) -> Option<&str> {
    let (host, port) = member.rsplit_once(':')?;
    port.parse::<std::num::NonZeroU16>().ok()?;
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok().then_some(ip),
        None => (!host.contains(':') && ServerName::try_from(host).is_ok()).then_some(host),
    }
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error| format!("{text:?} is not valid: {error}"))
}

fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

impl Settings {
    /// Takes values from variables such as `TRILEASE_LISTEN_REDIS`. Lists are separated by commas.
    pub fn override_from_environment(&mut self) -> Result<(), Fault> {
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let setting = name.strip_prefix("TRILEASE_").and_then(|rest| rest.split_once('_'));
            if let Some(setting) = setting {
                self.set(setting, value.trim())
                    .map_err(|cause| Fault::Config(format!("the variable {name}: {cause}")))?;
            }
        }
        Ok(())
    }

    fn set(&mut self, setting: (&str, &str), text: &str) -> Result<(), String> {
        let (listen, clients) = (&mut self.listen, &mut self.clients);
        match setting {
            ("CLUSTER", "MEMBERS") => self.cluster.members = check_members(list(text))?,
            ("LISTEN", "REDIS") => listen.redis = check_socket(text)?,
            ("LISTEN", "HTTP") => listen.http = check_socket(text)?,
            ("LISTEN", "QUIC") => listen.quic = check_socket(text)?,
            ("CLIENTS", "TLS") => clients.tls = parse(text)?,
            ("CLIENTS", "ALLOW_PLAINTEXT") => clients.allow_plaintext = parse(text)?,
            ("CLIENTS", "NAMES") => clients.names = check_names(list(text))?,
            ("CLIENTS", "DRAIN_MS") => clients.drain_ms = check_drain(parse(text)?)?,
            ("STORAGE", "SNAPSHOT_AFTER_BYTES") => self.storage.snapshot_after_bytes = parse(text)?,
            ("LISTEN" | "CLIENTS" | "STORAGE", _) => return Err("it names no setting".into()),
            _ => {}
        }
        Ok(())
    }

    /// The first client port that is open beyond loopback.
    pub(crate) fn exposed(&self) -> Option<SocketAddr> {
        let beyond = |address: &SocketAddr| !address.ip().to_canonical().is_loopback();
        [self.listen.redis, self.listen.http].into_iter().find(beyond)
    }

    /// The file's text, with its comments.
    pub(super) fn render(&self) -> String {
        let Self { slot, cluster, listen: Listen { redis, http, quic }, clients, storage } = self;
        let Cluster { id, incarnation, promise_ms, members } = cluster;
        let Clients { tls, allow_plaintext, names, drain_ms } = clients;
        let [members, names] = [members.to_vec(), names.clone()].map(toml::Value::from);
        let snapshot_after_bytes = storage.snapshot_after_bytes;
        format!(
            r#"# Read when the silo starts. A variable such as TRILEASE_LISTEN_REDIS overrides a line from
# `members` on. Memory limit, eviction and auditing are not here: see `trilease policy`.

# Which of the three silos this is. Its certificate and its data name the same slot.
slot = {slot}

[cluster]
# These three are fixed for the life of the data, and equal on all silos.
id = "{id}"
incarnation = "{incarnation}"
# How long a promise lasts. A dead silo holds up writes for 1.25 times this.
promise_ms = {promise_ms}
# Where peers reach each silo's QUIC port, by slot. It may differ from what that silo binds.
members = {members}

[listen]
redis = "{redis}"
http = "{http}"
# UDP, and for the two peers only.
quic = "{quic}"

[clients]
# Both client ports speak TLS, with server.pem and secrets/server.key.
tls = {tls}
# Beyond loopback a silo refuses to run without TLS, unless something else protects the traffic.
allow_plaintext = {allow_plaintext}
# What clients call this silo besides the members' hosts, such as a load balancer's name.
names = {names}
# After SIGTERM, /readyz fails for this long while clients are still served.
drain_ms = {drain_ms}

[storage]
# A snapshot is taken once the log has grown by this much, and by the last snapshot's size.
snapshot_after_bytes = {snapshot_after_bytes}
"#
        )
    }
}
