//! Gathers what one log entry gives the ledger: its own operations, and the changes to audit.

use bytes::Bytes;
use trilease_keyspace::{ChangeKind, Keyspace};
use trilease_ledger::{Audit, COMMAND_STREAM, POLICY_STREAM, key_stream};

use super::Work;
use crate::Policy;

/// Who expires and evicts keys.
const CLUSTER: &str = "trilease";

/// The ledger's part of the entry that is being applied, in the order it happened.
#[derive(Default)]
pub(crate) struct Intake {
    pub(super) work: Vec<Work>,
    pub(super) bytes: usize,
}

impl Intake {
    pub fn is_empty(&self) -> bool {
        self.work.is_empty()
    }

    pub fn operation(&mut self, bytes: &Bytes) {
        self.bytes += bytes.len();
        self.work.push(Work::Proposed(bytes.clone()));
    }

    /// Takes what the keyspace's last batch or tick did to audited keys.
    pub fn keys(&mut self, keyspace: &Keyspace) {
        for change in keyspace.audited_changes() {
            let (word, by) = match change.kind {
                ChangeKind::Written => ("write", change.who),
                ChangeKind::Deleted => ("delete", change.who),
                ChangeKind::Swept => ("flush", change.who),
                ChangeKind::Expired => ("expire", CLUSTER),
                ChangeKind::Evicted => ("evict", CLUSTER),
                ChangeKind::Flushed | ChangeKind::Voided => continue,
            };
            self.audit(key_stream(change.db.number(), change.key), word, by, None);
        }
    }

    pub fn policy(&mut self, policy: &Policy, by: &str) {
        self.audit(POLICY_STREAM.into(), "set-policy", by, serde_json::to_string(policy).ok());
    }

    pub fn command(&mut self, word: &str, by: &str, detail: &serde_json::Value) {
        self.audit(COMMAND_STREAM.into(), word, by, Some(detail.to_string()));
    }

    fn audit(&mut self, stream: String, change: &str, by: &str, detail: Option<String>) {
        self.bytes += size_of::<Work>() + stream.len() + by.len();
        self.bytes += detail.as_ref().map_or(0, String::len);
        self.work.push(Work::Audit(Audit { stream, change: change.into(), by: by.into(), detail }));
    }
}
