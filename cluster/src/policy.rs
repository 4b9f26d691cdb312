//! The settings that all three silos share, and that change through the log.

use serde::{Deserialize, Serialize};
use trilease_keyspace::Limits;
use trilease_wire::Digest;

/// Every write is compared with each audited prefix, so they stay few and short.
const MAX_AUDITED_PREFIXES: usize = 64;
const MAX_PREFIX_BYTES: usize = 256;

/// The cluster's policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Grows by one with each change.
    pub revision: u64,
    /// How many bytes the keys may take on each silo.
    pub memory_limit: u64,
    /// What happens at the memory limit.
    pub eviction: Eviction,
    /// Changes to keys with these prefixes are recorded in the ledger.
    pub audited: Vec<String>,
    /// Whether a silo may turn hot.
    pub local_reads: bool,
}

/// What happens at the memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Eviction {
    /// Writes that need memory are refused.
    Refuse,
    /// The keys used least recently are removed.
    Lru,
}

/// A change of policy. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyChange {
    /// See [`Policy::memory_limit`].
    pub memory_limit: Option<u64>,
    /// See [`Policy::eviction`].
    pub eviction: Option<Eviction>,
    /// See [`Policy::audited`].
    pub audited: Option<Vec<String>>,
    /// See [`Policy::local_reads`].
    pub local_reads: Option<bool>,
}

impl Policy {
    /// The policy before the first change. Every replay of a log starts from it, so it is part of
    /// the stored format.
    pub(crate) fn first() -> Self {
        Self {
            revision: 1,
            memory_limit: 4 << 30,
            eviction: Eviction::Refuse,
            audited: Vec::new(),
            local_reads: true,
        }
    }

    pub(crate) fn apply(&mut self, change: &PolicyChange) {
        self.revision += 1;
        self.memory_limit = change.memory_limit.unwrap_or(self.memory_limit);
        self.eviction = change.eviction.unwrap_or(self.eviction);
        self.local_reads = change.local_reads.unwrap_or(self.local_reads);
        if let Some(audited) = &change.audited {
            self.audited.clone_from(audited);
            self.audited.sort();
            self.audited.dedup();
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits { memory: self.memory_limit, evict: self.eviction == Eviction::Lru }
    }

    pub(crate) fn hash(&self) -> Digest {
        let Limits { memory, evict } = self.limits();
        trilease_wire::policy_hash(memory, evict, &self.audited, self.local_reads)
    }
}

impl PolicyChange {
    pub(crate) fn check(&self) -> Result<(), String> {
        let audited = self.audited.as_deref().unwrap_or_default();
        let fault = if *self == Self::default() {
            "the change names no setting".to_owned()
        } else if self.memory_limit == Some(0) {
            "the memory limit must be above zero".to_owned()
        } else if audited.len() > MAX_AUDITED_PREFIXES {
            format!("at most {MAX_AUDITED_PREFIXES} prefixes can be audited")
        } else if audited.iter().any(|prefix| prefix.len() > MAX_PREFIX_BYTES) {
            format!("an audited prefix has at most {MAX_PREFIX_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(fault)
    }
}
