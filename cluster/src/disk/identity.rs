//! The `identity` file: whose data this is, its starts, and the starts that it has seen of its peers.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use trilease_wire::Slot;
use uuid::Uuid;

use super::sealed::{self, Format};
use super::{in_file, read_value, write_value};
use crate::host::{Disk, Host, Lane};
use crate::raft::RaftId;
use crate::{Fault, Refusal, SiloConfig};

const NAME: &str = "identity";
const DRAFT: &str = "identity.draft";
const FORMAT: Format = Format { tag: *b"TRILIDEN", version: 1 };

/// A peer that was down through more starts than this cannot tell them from a rollback's.
const STARTS_KEPT: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    cluster: Uuid,
    incarnation: Uuid,
    promise_ms: u64,
    slot: Slot,
    pub member: RaftId,
    pub node: Uuid,
    /// The latest starts, oldest first.
    pub starts: Vec<Start>,
    /// By slot.
    pub witnessed: [Option<Witness>; 3],
    /// Members whose slot another has taken.
    pub replaced: Vec<RaftId>,
    /// Kept so that no number of restarts gets a refused silo back in.
    pub refused: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Start {
    pub generation: u32,
    pub runtime: Uuid,
}

/// The last runtime that was admitted in a peer's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Witness {
    pub member: RaftId,
    pub node: Uuid,
    pub start: Start,
}

impl Identity {
    pub fn new(config: &SiloConfig, member: RaftId, node: Uuid) -> Self {
        Self {
            cluster: config.cluster,
            incarnation: config.incarnation,
            promise_ms: config.promise.as_millis() as u64,
            slot: config.slot,
            member,
            node,
            starts: Vec::new(),
            witnessed: [None; 3],
            replaced: Vec::new(),
            refused: None,
        }
    }

    /// Reads the file, and checks that it belongs with `config` and may take part.
    pub fn load(disk: &dyn Disk, config: &SiloConfig) -> Result<Self, Fault> {
        if !sealed::exists(disk, NAME)? {
            return Err(Fault::Refused(Refusal::Wiped));
        }
        let read = || read_value::<Self>(&mut FORMAT.read(&*disk.open(NAME)?)?.1);
        let identity = read().map_err(|error| in_file(NAME, error))?;
        let mismatch = if (identity.cluster, identity.incarnation)
            != (config.cluster, config.incarnation)
        {
            "another cluster or incarnation".to_owned()
        } else if identity.slot != config.slot {
            format!("slot {}", identity.slot)
        } else if u128::from(identity.promise_ms) != config.promise.as_millis() {
            format!("a cluster whose promises last {} ms, which cannot change", identity.promise_ms)
        } else {
            return identity.refused.map_or(Ok(identity), |refusal| Err(Fault::Refused(refusal)));
        };
        Err(Fault::Config(format!(
            "the data directory does not fit the configuration: it belongs to {mismatch}"
        )))
    }

    /// Counts a new start.
    pub fn start(&mut self, runtime: Uuid) -> Start {
        let generation = self.starts.last().map_or(1, |last| last.generation + 1);
        self.starts.drain(..self.starts.len().saturating_sub(STARTS_KEPT - 1));
        self.starts.push(Start { generation, runtime });
        Start { generation, runtime }
    }

    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        let save = || {
            FORMAT.write(&*sealed::create(disk, DRAFT)?, |out| write_value(out, self))?;
            sealed::publish(disk, DRAFT, NAME)
        };
        save().map_err(|error| in_file(NAME, error))
    }
}

/// The identity of a running silo.
pub(crate) struct IdentityFile {
    host: Host,
    current: Arc<Mutex<Identity>>,
}

impl IdentityFile {
    pub fn new(host: Host, identity: Identity) -> Self {
        Self { host, current: Arc::new(Mutex::new(identity)) }
    }

    pub fn with<T>(&self, access: impl FnOnce(&mut Identity) -> T) -> T {
        access(&mut self.current.lock())
    }

    /// Makes all changes so far durable.
    pub async fn save(&self) -> io::Result<()> {
        let current = Arc::clone(&self.current);
        let save = move |disk: &dyn Disk| {
            let identity = current.lock().clone();
            identity.save(disk)
        };
        self.host.on_disk(Lane::Transfer, save).await
    }
}
