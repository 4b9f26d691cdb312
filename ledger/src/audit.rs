//! The records in which the cluster says what it did, and for whom.

use serde::{Deserialize, Serialize};

use crate::limits::MAX_NAME;
use crate::{Count, Digest};

/// The stream of changes to the cluster's policy.
pub const POLICY_STREAM: &str = "policy";
/// The stream of the arbiter's decisions on operator commands.
pub const COMMAND_STREAM: &str = "commands";
/// The stream of changes to tenants, tokens and keys.
pub const ADMINISTRATION_STREAM: &str = "administration";
/// The stream of erasure receipts.
pub const ERASURE_STREAM: &str = "erasures";

/// A change to record in the audit tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    /// The stream: [`key_stream`] or [`POLICY_STREAM`].
    pub stream: String,
    /// What happened, in a word.
    pub change: String,
    /// Who made it happen.
    pub by: String,
    /// What else is worth knowing, as JSON text.
    pub detail: Option<String>,
}

/// The JSON content of a record in the audit tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditContent {
    /// What happened, in a word.
    pub change: String,
    /// Who made it happen.
    pub by: String,
    /// The log entry that holds both the change and this record.
    pub log_index: Count,
    /// What else is worth knowing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<serde_json::Value>,
}

/// The stream that holds a key's history: `key:` and the key, or, if the key is not text or is too
/// long for a name, `key#` and its SHA-256. A database other than 0 puts its number after `key`.
pub fn key_stream(database: u8, key: &[u8]) -> String {
    let kind = if database == 0 { "key".into() } else { format!("key{database}") };
    match str::from_utf8(key) {
        Ok(text) if kind.len() + 1 + text.len() <= MAX_NAME => format!("{kind}:{text}"),
        _ => format!("{kind}#{}", Digest::of(key)),
    }
}

/// Whether [`key_stream`] gives names like this one.
pub(crate) fn is_key_stream(name: &str) -> bool {
    let rest = name.strip_prefix("key").unwrap_or_default();
    rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with([':', '#'])
}
