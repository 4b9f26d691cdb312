//! What a silo is told at its start.

use std::net::SocketAddr;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use trilease_wire::{Digest, Slot};
use uuid::Uuid;
use zeroize::Zeroizing;

use crate::Fault;

/// How long a promise lasts unless the cluster is founded otherwise.
pub const DEFAULT_PROMISE: Duration = Duration::from_millis(500);

/// Shorter promises lapse in ordinary scheduling delays. With longer ones, a stuck silo would hold
/// up writes past their deadline.
const PROMISE_RANGE: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(2);

/// The default for [`SiloConfig::snapshot_after`]: about a second of replay at a restart.
pub const DEFAULT_SNAPSHOT_AFTER: u64 = 64 << 20;

/// One silo's configuration and secrets. [`Founding`](crate::Founding) makes the first three.
#[derive(Clone)]
pub struct SiloConfig {
    /// Which of the three this is.
    pub slot: Slot,
    /// The cluster's id, part of its scope.
    pub cluster: Uuid,
    /// Which life of the cluster's data this is.
    pub incarnation: Uuid,
    /// `D`, how long a promise lasts. Part of the scope, so fixed when the cluster is founded.
    pub promise: Duration,
    /// Where each silo's QUIC port is reached, as `host:port`, by slot.
    pub members: [String; 3],
    /// Where this silo's QUIC port is bound.
    pub listen: SocketAddr,
    /// A snapshot is taken once the log has grown by this many bytes, and by the last snapshot's size.
    pub snapshot_after: u64,
    /// Authenticates control messages.
    pub peer_key: Zeroizing<[u8; 32]>,
    /// Keys the hash of the keyspace, so that no client can choose keys that collide.
    pub hash_seed: Zeroizing<u64>,
    /// The ledger's keys derive from this.
    pub ledger_secret: Zeroizing<[u8; 32]>,
    /// The cluster's own certificate authority.
    pub authority: CertificateDer<'static>,
    /// This silo's certificate, which names its slot.
    pub certificate: CertificateDer<'static>,
    /// The certificate's private key, as PKCS #8.
    pub private_key: Zeroizing<Vec<u8>>,
}

impl SiloConfig {
    /// The hash of what was fixed when the cluster was founded.
    pub fn scope(&self) -> Digest {
        trilease_wire::scope_hash(self.cluster, self.promise.as_millis() as u64)
    }

    pub(crate) fn key(&self) -> PrivatePkcs8KeyDer<'static> {
        self.private_key.to_vec().into()
    }

    /// Refuses a duration that promises cannot have.
    pub fn check_promise(promise: Duration) -> Result<(), Fault> {
        let (shortest, longest) = PROMISE_RANGE.into_inner();
        let refusal =
            format!("a promise must last from {shortest:?} to {longest:?}, not {promise:?}");
        PROMISE_RANGE.contains(&promise).then_some(()).ok_or(Fault::Config(refusal))
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        let [a, b, c] = &self.members;
        if a == b || a == c || b == c {
            return Err(Fault::Config("the three members need three different addresses".into()));
        }
        Self::check_promise(self.promise)?;
        if self.incarnation.is_nil() {
            return Err(Fault::Config("the incarnation must not be all zeros".into()));
        }
        Ok(())
    }
}
