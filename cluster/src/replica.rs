//! One running copy of the cluster's state, and the parts that Raft, the links and clients share.

use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use trilease_wire::{Binding, SiloAddress};
use uuid::Uuid;

use crate::cache::Hub;
use crate::cohort::Cohort;
use crate::command::Origin;
use crate::disk::{Identity, IdentityFile, Log, Snapshots, Start, Witness};
use crate::freshness::Freshness;
use crate::host::{Disk, Host, Lane};
use crate::ledger::LedgerLane;
use crate::log_time::LogTime;
use crate::mesh::{self, Hello, History, Mesh};
use crate::operator::Duties;
use crate::proposer::Proposals;
use crate::raft::{self, Growth, RaftId};
use crate::state::State;
use crate::{Fault, Policy, SiloConfig};

pub(crate) struct Replica {
    pub host: Host,
    pub cluster: Uuid,
    pub binding: Binding,
    pub origin: Origin,
    pub state: RwLock<State>,
    /// The last index that was announced.
    pub applied: watch::Sender<u64>,
    pub policy: watch::Sender<Policy>,
    pub duties: watch::Sender<Duties>,
    pub leader: watch::Sender<Option<Leader>>,
    pub freshness: Freshness,
    pub caches: Hub,
    pub time: LogTime,
    pub proposals: Proposals,
    pub cohort: Cohort,
    pub mesh: Mesh,
    pub log: Log,
    pub snapshots: Snapshots,
    pub growth: Growth,
    pub space: crate::space::Space,
    pub ledger: Arc<LedgerLane>,
    directory_lock: Mutex<Option<DirectoryLock>>,
}

type DirectoryLock = Box<dyn Send + Sync>;

/// The leader as far as this silo knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub member: RaftId,
    pub term: u64,
}

fn lock(disk: &dyn Disk) -> Result<DirectoryLock, Fault> {
    disk.lock().map_err(|error| match error.kind() {
        io::ErrorKind::ResourceBusy => Fault::Locked,
        io::ErrorKind::NotFound => Fault::Refused(crate::Refusal::Wiped),
        _ => error.into(),
    })
}

impl Replica {
    /// Writes the files of a new member into an empty directory.
    pub async fn create(host: &Host, config: &SiloConfig, member: RaftId) -> Result<(), Fault> {
        config.check()?;
        let identity = Identity::new(config, member, host.new_id());
        let (machine, config) = (host.clone(), config.clone());
        let create = move |disk: &dyn Disk| {
            let _lock = lock(disk)?;
            if !disk.list()?.is_empty() {
                return Err(Fault::NotEmpty);
            }
            Log::create(&machine, disk)?;
            LedgerLane::create(&machine, &config)?;
            // Last, so that a directory with an identity is complete.
            Ok(identity.save(disk)?)
        };
        host.on_disk(Lane::Snapshot, move |disk| Ok(create(disk))).await?
    }

    /// Locks and loads the data directory, counts a new start, and binds the QUIC port.
    pub async fn open(host: &Host, config: &SiloConfig) -> Result<Arc<Self>, Fault> {
        config.check()?;
        let own = &config.members[config.slot.index()];
        let unresolved = |cause: &dyn std::fmt::Display| {
            Fault::Config(format!("cannot look up this silo's address `{own}`: {cause}"))
        };
        let addresses = mesh::resolve(host, own).await.map_err(|error| unresolved(&error))?;
        let address = *addresses.first().ok_or_else(|| unresolved(&"it has none"))?;

        let load = {
            let (host, config, runtime) = (host.clone(), config.clone(), host.new_id());
            move |disk: &dyn Disk| {
                let lock = lock(disk)?;
                let mut identity = Identity::load(disk, &config)?;
                let (snapshots, state) = Snapshots::open(host.clone(), disk)?;
                let required = state.as_ref().map_or(0, State::ledger_index);
                let ledger = LedgerLane::open(&host, &config, required)?;
                let log = Log::open(host, disk)?;
                let start = identity.start(runtime);
                identity.save(disk)?;
                Ok::<_, Fault>((lock, identity, start, log, snapshots, state, ledger))
            }
        };
        let (lock, identity, Start { generation, runtime }, log, snapshots, state, ledger) =
            host.on_disk(Lane::Snapshot, move |disk| Ok(load(disk))).await??;
        let state = state.unwrap_or_else(|| State::new(*config.hash_seed));
        let origin = Origin { member: identity.member, node: identity.node, generation, runtime };
        let binding = Binding {
            slot: config.slot,
            node_id: origin.node,
            incarnation: config.incarnation,
            address: SiloAddress::new(address, generation).map_err(|error| unresolved(&error))?,
            runtime_id: runtime,
        };
        let freshness = Freshness::new(host.clock.clone(), config.slot, runtime, config.promise);
        let gate = Arc::clone(&freshness.gate);
        let caches = Hub::new(host.clock.clone(), gate, freshness.term, state.caches());
        let replica = Self {
            host: host.clone(),
            cluster: config.cluster,
            binding,
            origin,
            applied: watch::Sender::new(0),
            policy: watch::Sender::new(state.policy().clone()),
            duties: watch::Sender::new(state.desk.duties()),
            state: RwLock::new(state),
            leader: watch::Sender::new(None),
            freshness,
            caches,
            time: LogTime::new(host.clone()),
            proposals: Proposals::new(origin),
            cohort: Cohort::new(host.clock.clone()),
            mesh: Mesh::bind(host, config, IdentityFile::new(host.clone(), identity))?,
            log,
            snapshots,
            growth: Growth::default(),
            space: Default::default(),
            ledger,
            directory_lock: Mutex::new(Some(lock)),
        };
        replica.announce();
        Ok(Arc::new(replica))
    }

    /// Rule 1: readers can already see the state, so now everyone else may hear how far it is.
    pub fn announce(&self) {
        let state = self.state.read();
        let (applied, deadline) = (state.applied, state.keyspace.next_deadline());
        if state.policy().revision != self.policy.borrow().revision {
            self.policy.send_replace(state.policy().clone());
        }
        if state.desk.duties() != *self.duties.borrow() {
            self.duties.send_replace(state.desk.duties());
        }
        drop(state);
        self.freshness.applied(applied);
        self.time.set_deadline(deadline);
        self.applied.send_replace(applied);
    }

    pub fn is_drained(&self) -> bool {
        self.duties.borrow().drained == Some(self.binding.slot)
    }

    /// Whether this silo hears the leader or, as the leader, a peer.
    pub fn hears_leader(&self) -> bool {
        let Some(leader) = *self.leader.borrow() else { return false };
        let (own, leader) = (self.binding.slot, raft::slot_of(leader.member));
        own.peers()
            .into_iter()
            .any(|peer| (leader == own || leader == peer) && self.cohort.hears(peer))
    }

    pub async fn apply_through(&self, index: u64) {
        drop(self.applied.subscribe().wait_for(|applied| *applied >= index).await);
    }

    /// The last index that is both committed and synced here, which no truncation can take back.
    pub fn settled(&self) -> u64 {
        let applied = *self.applied.borrow();
        applied.min(self.log.durable().index)
    }

    pub fn hello(&self) -> Hello {
        let Origin { member, node, generation, runtime } = self.origin;
        let mut durable = self.log.durable();
        // A crash can come between installing a snapshot and purging the log up to it.
        let snapshot = self.snapshots.current().and_then(|snapshot| snapshot.meta.last_log_id);
        durable.index = durable.index.max(snapshot.map_or(0, |id| id.index));
        let history = History {
            current: Witness { member, node, start: Start { generation, runtime } },
            starts: self.mesh.identity.with(|identity| identity.starts.clone()),
            durable,
        };
        let promise_ms = self.freshness.term.duration().as_millis() as u64;
        Hello { cluster: self.cluster, promise_ms, binding: self.binding, history }
    }

    /// Lets every disk job finish, then gives up the directory.
    pub async fn close(&self) {
        drop(self.log.close().await);
        self.ledger.close().await;
        for lane in [Lane::Snapshot, Lane::Transfer, Lane::Ledger, Lane::LedgerFiles] {
            drop(self.host.on_disk(lane, |_| Ok(())).await);
        }
        self.directory_lock.lock().take();
    }
}
