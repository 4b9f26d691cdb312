//! The two hashes that say what a cohort agrees on. `docs/wire.md` freezes their preimages.

use sha2::{Digest as _, Sha256};
use uuid::Uuid;

use crate::Digest;
use crate::codec::{Sink, alias};

/// The hash of what is fixed when a cluster is created.
pub fn scope_hash(cluster: Uuid, promise_ms: u64) -> Digest {
    let fields: [&[u8]; 2] = [cluster.as_bytes(), &promise_ms.to_le_bytes()];
    hash_object("keyload-cache-scope-v1", alias!("scope"), &fields)
}

/// The hash of a policy. The audited prefixes count in the order given.
pub fn policy_hash(
    memory_limit: u64,
    evict: bool,
    audited: &[impl AsRef<[u8]>],
    local_reads: bool,
) -> Digest {
    let mut prefixes = Vec::new();
    prefixes.write_length(audited.len());
    for prefix in audited {
        prefixes.write_delimited(prefix.as_ref());
    }
    let fields: [&[u8]; 4] =
        [&memory_limit.to_le_bytes(), &[evict.into()], &prefixes, &[local_reads.into()]];
    hash_object("keyload-cache-policy-v1", alias!("policy"), &fields)
}

fn hash_object(purpose: &str, alias: &str, fields: &[&[u8]]) -> Digest {
    let mut hash = Sha256::new();
    hash.write_delimited(purpose.as_bytes());
    hash.write_delimited(alias.as_bytes());
    for (id, value) in (0u16..).zip(fields) {
        hash.write(&id.to_le_bytes());
        hash.write(value);
    }
    Digest::from_bytes(hash.finalize().into())
}
