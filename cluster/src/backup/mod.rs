//! Backups: the keys, the policy and the ledger at one index, and a new incarnation made from them.

mod file;

use std::io::{self, Read, Write};

use openraft::StoredMembership;
use openraft::vote::leader_id_std::CommittedLeaderId;
use serde::{Deserialize, Serialize};
use trilease_ledger::{Command, Dump, Keyring, Ledger, Stamp, Time};
use trilease_wire::Slot;
use uuid::Uuid;

use crate::disk::{Identity, Log, Snapshots};
use crate::host::{Disk, Host, Lane};
use crate::raft::{self, LogId, Membership, SnapshotMeta};
use crate::state::{FrozenState, State};
use crate::{Fault, Silo, SiloConfig};

/// What a backup says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The cluster, which is also the ledger's id.
    pub cluster: Uuid,
    /// The life of the cluster that it was taken from.
    pub incarnation: Uuid,
    /// How long that cluster's promises last.
    pub promise_ms: u64,
    /// The last entry that it holds.
    pub index: u64,
    /// No entry that it holds has a later term.
    pub term: u64,
    /// When it was taken, in Unix milliseconds.
    pub taken_at_ms: i64,
    /// How many keys it holds.
    pub keys: u64,
    /// The public key of the ledger's first epoch.
    pub ledger_key: String,
}

impl Manifest {
    /// Reads a whole backup, and gives its manifest if every byte is as it was written.
    pub fn verify(input: impl Read) -> io::Result<Self> {
        let (mut reader, manifest) = file::Reader::begin(input)?;
        while reader.piece()?.is_some() {}
        reader.finish().map(|()| manifest)
    }

    /// Whether this is the secret that the backup's ledger was signed under.
    pub fn fits_ledger_secret(&self, secret: &[u8; 32]) -> bool {
        first_key(&Keyring::new(self.cluster, secret)) == self.ledger_key
    }
}

pub(crate) fn first_key(keyring: &Keyring) -> String {
    keyring.store_key(1).public_key().to_string()
}

/// A silo's state at one index. It shares its memory with the live state until that changes.
pub struct Backup {
    manifest: Manifest,
    state: FrozenState,
    ledger: Dump,
}

impl Backup {
    /// Writes it out. This blocks, so give it a thread of its own.
    pub fn write(mut self, out: impl Write) -> io::Result<()> {
        let mut writer = file::Writer::begin(out, &self.manifest)?;
        self.state.write(&mut writer)?;
        writer.frame(&[])?;
        while let Some(piece) = self.ledger.next_piece().map_err(io::Error::other)? {
            writer.frame(&piece)?;
        }
        writer.finish()
    }
}

impl Silo {
    /// A backup that holds every write which was acknowledged before this call.
    pub async fn backup(&self) -> io::Result<Backup> {
        let replica = self.replica();
        self.admit().await.map_err(io::Error::other)?;
        let (index, keys, state, ledger) = {
            // Entries reach the ledger's lane under the write lock, so the dump is of this index too.
            let state = replica.state.read();
            let keys = state.keyspace.usage().keys.iter().sum::<usize>() as u64;
            (state.applied, keys, state.freeze(), replica.ledger.dump())
        };
        let ledger = ledger.await?;
        self.reveal(index).await.map_err(io::Error::other)?;
        let manifest = Manifest {
            cluster: replica.cluster,
            incarnation: replica.binding.incarnation,
            promise_ms: replica.freshness.term.duration().as_millis() as u64,
            index,
            term: replica.log.durable().term,
            taken_at_ms: replica.host.wall_ms(),
            keys,
            ledger_key: replica.ledger.first_key(),
        };
        Ok(Backup { manifest, state, ledger })
    }

    /// As [`Silo::create`], with a backup's data. All three silos must be given the same backup and
    /// the same `now_ms`, and a configuration with its cluster id, its ledger secret and a new
    /// incarnation. Every chain of the ledger is bridged to a new epoch.
    pub async fn create_restored(
        host: &Host,
        config: &SiloConfig,
        backup: impl Read + Send + 'static,
        now_ms: i64,
    ) -> Result<(), Fault> {
        config.check()?;
        let identity = Identity::new(config, raft::founder(config.slot), host.new_id());
        let (machine, config) = (host.clone(), config.clone());
        let create = move |disk: &dyn Disk| {
            let _lock = disk.lock()?;
            if !disk.list()?.is_empty() {
                return Err(Fault::NotEmpty);
            }
            restore(&machine, &config, backup, now_ms)?;
            // Last, so that a directory with an identity is complete.
            Ok(identity.save(disk)?)
        };
        host.on_disk(Lane::Snapshot, move |disk| Ok(create(disk))).await?
    }
}

fn restore(host: &Host, config: &SiloConfig, backup: impl Read, now_ms: i64) -> io::Result<()> {
    let disk = &*host.disk;
    let (mut reader, manifest) = file::Reader::begin(backup)?;
    if manifest.cluster != config.cluster
        || manifest.incarnation == config.incarnation
        || !manifest.fits_ledger_secret(&config.ledger_secret)
    {
        return Err(io::Error::other("the configuration is not for a new life of this backup"));
    }
    // The restore is the first entry of the new incarnation.
    let (term, index) = (manifest.term.saturating_add(1), manifest.index.saturating_add(1));
    let entry = LogId::new(CommittedLeaderId::new(term), index);

    let version = reader.version;
    let mut state = State::load(&mut reader, index, version)?;
    state.begin_incarnation();
    let founders = Membership::new_with_defaults(vec![Slot::ALL.map(raft::founder).into()], []);
    let last_membership = StoredMembership::new(Some(entry), founders);
    let meta = SnapshotMeta { last_log_id: Some(entry), last_membership };
    Snapshots::create(disk, &meta, state.freeze())?;
    drop(state);

    let ledger = crate::ledger::open_files(host, config)?;
    while let Some(piece) = reader.piece()? {
        ledger.stage(&piece).map_err(io::Error::other)?;
    }
    reader.finish()?;
    let detail = serde_json::json!({
        "incarnation": config.incarnation,
        "fromIncarnation": manifest.incarnation,
        "fromLogIndex": manifest.index.to_string(),
    });
    let stamp = Stamp { index, term, time: Time(now_ms.max(0).unsigned_abs()) };
    bridge(&ledger, stamp, detail.to_string()).map_err(io::Error::other)?;
    Log::create_after(host, disk, entry)
}

fn bridge(
    ledger: &Ledger,
    stamp: Stamp,
    detail: String,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    ledger.adopt_staged()?;
    let outcome = ledger.apply(stamp, [Command::Restored { detail }])?.pop();
    outcome.ok_or("the backup's ledger is ahead of its keys")??;
    Ok(ledger.flush()?)
}
