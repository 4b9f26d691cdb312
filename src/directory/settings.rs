//! `trilease.toml`.

use std::net::SocketAddr;

use serde::{Deserialize, Deserializer, de};
use trilease_wire::Slot;
use uuid::Uuid;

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
    /// How it uses its disk.
    pub storage: Storage,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub id: Uuid,
    pub incarnation: Uuid,
    pub promise_ms: u64,
    #[serde(deserialize_with = "three")]
    pub members: [String; 3],
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    pub redis: SocketAddr,
    pub http: SocketAddr,
    pub quic: SocketAddr,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    pub snapshot_after_bytes: u64,
}

fn three<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[String; 3], D::Error> {
    Vec::deserialize(deserializer)?.try_into().map_err(|members: Vec<String>| {
        de::Error::custom(format!("a cluster has exactly three silos, not {}", members.len()))
    })
}

impl Settings {
    /// The file's text, with its comments.
    pub(super) fn render(&self) -> String {
        let Self { slot, cluster, listen: Listen { redis, http, quic }, storage } = self;
        let Cluster { id, incarnation, promise_ms, members } = cluster;
        let members = toml::Value::from(members.to_vec());
        let snapshot_after_bytes = storage.snapshot_after_bytes;
        format!(
            r#"# Which of the three silos this is. Its certificate and its data name the same slot.
slot = {slot}

[cluster]
# These three are fixed for the life of the data, and equal on all silos.
id = "{id}"
incarnation = "{incarnation}"
# How long a promise lasts. A dead silo holds up writes for 1.25 times this.
promise_ms = {promise_ms}
# Where each silo's QUIC port is reached, by slot.
members = {members}

[listen]
redis = "{redis}"
http = "{http}"
quic = "{quic}"

[storage]
# A snapshot is taken once the log has grown by this much, and by the last snapshot's size.
snapshot_after_bytes = {snapshot_after_bytes}
"#
        )
    }
}
