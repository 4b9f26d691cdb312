//! The deterministic state machine: the same commands and stamps give the same receipts.

mod actions;
mod admin;
mod append;
mod dispatch;
mod durable;
mod duty;
mod erase;
mod history;
mod publish;
mod reconcile;
mod seal;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::durable::Disk;
pub use self::durable::Pressure;
pub(crate) use self::history::check_projection_id;
use crate::dispatch::Actor;
use crate::row::{Position, Row, Shard};
use crate::store::{Files, Store, Table, Volume};
use crate::{Command, Directory, Error, Keyring, Outcome, Reader, Receipt, Record, Refusal};
use crate::{Request, Stamp, StorageError, Time, TokenDigest};

/// The version of every row's layout, which both formats of the file share. It leads the catalog.
const FORMAT: u8 = 1;

/// One silo's copy of the ledger. Every method may wait for the disk.
pub struct Ledger {
    // Before the disk, so that its read transactions end first.
    state: RwLock<State>,
    /// Held for a whole write, and taken before `state`.
    disk: Mutex<Disk>,
}

/// How far a ledger has come, with all that a silo needs to know without waiting for it.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The index of the last entry that had commands for the ledger.
    pub applied: u64,
    /// Tenants and tokens at that index.
    pub directory: Arc<Directory>,
    /// Whether some shard has grown since its last checkpoint.
    pub needs_checkpoint: bool,
    /// The log up to this index may hold content that has been erased. 0 if none has.
    pub last_erasure: u64,
}

pub(crate) struct State {
    pub keyring: Arc<Keyring>,
    pub catalog: Catalog,
    pub store: Store,
    /// The index up to which the file is complete, once it holds a catalog.
    written: Option<u64>,
    last_erasure: u64,
    /// Set by a failure half way through an entry, after which memory is not to be trusted.
    broken: Option<StorageError>,
}

/// The part of the state that does not grow with the number of records.
#[derive(Serialize, Deserialize)]
pub(crate) struct Catalog {
    ledger_id: String,
    /// The entry that is being applied, or was last.
    pub stamp: Stamp,
    pub directory: Arc<Directory>,
    pub shards: Vec<Shard>,
    /// When each store key after the first came into use.
    pub rotations: Vec<Time>,
    streams: u64,
    audits: u64,
}

impl Catalog {
    pub fn key_epoch(&self) -> u64 {
        self.rotations.len() as u64 + 1
    }

    fn decode(bytes: &[u8], keyring: &Keyring) -> Result<Self, StorageError> {
        let (format, rest) = postcard::take_from_bytes::<u8>(bytes)?;
        if format != FORMAT {
            return Err(StorageError(format!("format {format} is not this version's, {FORMAT}")));
        }
        let catalog: Self = postcard::from_bytes(rest)?;
        if catalog.ledger_id != keyring.ledger_id {
            return Err(StorageError(format!("the data is of ledger {}", catalog.ledger_id)));
        }
        Ok(catalog)
    }
}

impl Ledger {
    /// Opens the ledger in `files`, or starts one if there is none. A file of format 1 is migrated.
    pub fn open(files: impl Files, keyring: Arc<Keyring>) -> Result<Self, StorageError> {
        let volume = Volume::open(&files)?;
        let state = RwLock::new(State::load(&volume, keyring)?);
        let ledger = Self { state, disk: Mutex::new(Disk::new(Box::new(files), volume)) };
        ledger.complete_history(&mut ledger.disk.lock())?;
        Ok(ledger)
    }

    /// Applies the commands of one log entry, and returns the result of each. An entry that the
    /// ledger already holds, as when the log is replayed, gives no results.
    pub fn apply(
        &self,
        stamp: Stamp,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<Vec<Result<Outcome, Refusal>>, StorageError> {
        let mut state = self.state.write();
        state.check_sound()?;
        if stamp.index <= state.catalog.stamp.index {
            return Ok(Vec::new());
        }
        state.catalog.stamp = stamp;
        let audited = state.audit_head();
        // Stays set if this is left half way, even by a panic in the store.
        state.broken = Some(StorageError("an entry was applied in part".into()));
        let results = commands.into_iter().map(|command| match state.execute(command) {
            Ok(outcome) => Ok(Ok(outcome)),
            Err(Error::Refused(refusal)) => Ok(Err(refusal)),
            Err(Error::Storage(error)) => Err(error),
        });
        let results = results.collect::<Result<_, _>>().and_then(|results| {
            while state.audit_head() != audited && !state.advance_history()? {}
            Ok(results)
        });
        state.broken = results.as_ref().err().cloned();
        results
    }

    /// How far the ledger has come.
    pub fn progress(&self) -> Progress {
        let state = self.state.read();
        let catalog = &state.catalog;
        Progress {
            applied: catalog.stamp.index,
            directory: catalog.directory.clone(),
            needs_checkpoint: catalog.shards.iter().any(Shard::needs_checkpoint),
            last_erasure: state.last_erasure,
        }
    }

    /// Reads on behalf of a token. Also returns the index that the answer, or refusal, depends on.
    pub fn read<T>(
        &self,
        token: &TokenDigest,
        read: impl FnOnce(&Reader<'_>) -> Result<T, Error>,
    ) -> (u64, Result<T, Error>) {
        self.consult(|state| {
            read(&Reader::new(state, state.catalog.directory.authenticate(token)?))
        })
    }

    fn consult<T>(&self, read: impl FnOnce(&State) -> Result<T, Error>) -> (u64, Result<T, Error>) {
        let state = self.state.read();
        let answer = state.check_sound().map_err(Error::from).and_then(|()| read(&state));
        let index = state.catalog.stamp.index;
        drop(state);
        if let Err(Error::Storage(error)) = &answer
            && error.is_damage()
        {
            self.fail(error.clone());
        }
        (index, answer)
    }

    /// Ends all use of the ledger, and returns the first cause. After one failure redb names none.
    fn fail(&self, error: StorageError) -> StorageError {
        self.state.write().broken.get_or_insert(error).clone()
    }
}

impl State {
    fn load(volume: &Volume, keyring: Arc<Keyring>) -> Result<Self, StorageError> {
        let store = Store::new(volume.written()?);
        let stored = store.read(Table::Catalog, &[], |bytes| Catalog::decode(bytes, &keyring))?;
        let written = stored.as_ref().map(|catalog| catalog.stamp.index);
        let catalog = stored.unwrap_or_else(|| Catalog {
            ledger_id: keyring.ledger_id.clone(),
            stamp: Stamp::default(),
            directory: Arc::default(),
            shards: Vec::new(),
            rotations: Vec::new(),
            streams: 0,
            audits: 0,
        });
        let mut state = Self { keyring, catalog, store, written, last_erasure: 0, broken: None };
        state.last_erasure = state.stored_last_erasure()?;
        if written.is_none() {
            state.found()?;
        }
        Ok(state)
    }

    fn check_sound(&self) -> Result<(), StorageError> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    fn execute(&mut self, command: Command) -> Result<Outcome, Error> {
        let (token, received_at, request) = match command {
            Command::Request { token, received_at, request } => (token, received_at, request),
            Command::Audit(audit) => return self.audit(audit).map(|()| Outcome::Done),
            Command::Restored { detail } => return self.restored(detail),
            Command::Duty { epoch, duty } => return self.duty(epoch, duty),
            Command::Reconcile(reports) => return self.reconcile(reports),
            Command::CheckpointAll => {
                (0..self.catalog.shards.len()).try_for_each(|shard| self.checkpoint(shard))?;
                return Ok(Outcome::Done);
            }
        };
        let directory = self.catalog.directory.clone();
        let caller = directory.authorize(&token, &request)?;
        request.check()?;
        match request {
            Request::Append(records) => {
                let tenant = directory.tenant(caller, None)?;
                self.append(tenant, &caller.principal_id, records, received_at)
                    .map(Outcome::Appended)
            }
            Request::Checkpoint(name) => {
                let shard = directory.tenant(caller, name.tenant.as_deref())?.shard(name.shard)?;
                self.checkpoint(shard.into())?;
                let latest =
                    self.store.expect_json(Table::Checkpoints, self.last_checkpoint(shard)?);
                Ok(Outcome::Checkpoint(latest?))
            }
            Request::SetTenant { tenant, settings } => self.set_tenant(caller, &tenant, settings),
            Request::IssueToken { grant, digest } => self.issue_token(caller, grant, digest),
            Request::SetBroker(broker) => self.set_broker(caller, broker),
            Request::Dispatch(instruction) => self.instruct(Actor::of(caller)?, instruction),
            Request::RevokeToken { id } => self.revoke_token(caller, id),
            Request::SetWriterKey(key) => self.set_writer_key(caller, key),
            Request::RotateStoreKey => self.rotate_store_key(caller),
            Request::Erase { record, reason } => self.erase(caller, record, reason),
            Request::Rebuild { generation, .. } => self.rebuild_history(caller, generation),
        }
    }

    pub fn shard(&self, number: u16) -> &Shard {
        &self.catalog.shards[usize::from(number)]
    }

    pub fn last_checkpoint(&self, shard: u16) -> Result<Position, Refusal> {
        let none = || crate::Code::NotFound.because("the shard has no checkpointed record yet");
        self.shard(shard).checkpoint.map(|(at, _)| at).ok_or_else(none)
    }

    /// The record with this id, in whichever tenant.
    pub fn find(&self, id: Uuid) -> Result<Option<(Position, Row)>, StorageError> {
        for at in self.store.candidates(id)? {
            let row = self.row(at)?;
            if row.id == id {
                return Ok(Some((at, row)));
            }
        }
        Ok(None)
    }

    pub fn row(&self, at: Position) -> Result<Row, StorageError> {
        let mut row: Row = self.store.expect(Table::Records, &at.key())?;
        if row.append.content.0.is_empty() {
            row.erased = self.erased(at)?;
        }
        Ok(row)
    }

    /// How many records an epoch of a shard holds.
    pub fn epoch_length(&self, epoch: Position) -> Result<u64, StorageError> {
        let head = self.shard(epoch.shard()).head();
        if epoch.epoch() == head.epoch() {
            return Ok(head.sequence());
        }
        let bridge: crate::Bridge = self.store.expect_json(Table::Bridges, epoch.at(0))?;
        Ok(bridge.last_commit_sequence.0)
    }

    /// Rebuilds a stored record's receipt. A damaged row fails here, before anything signs it.
    pub fn rebuild(&self, at: Position, row: &Row) -> Result<(Record, Receipt), StorageError> {
        let chain = &self.shard(at.shard()).chain;
        let record = row.record(chain);
        let receipt = row.receipt(&self.keyring, chain, at, record.clone());
        if receipt.receipt_digest != row.receipt_digest {
            return Err(StorageError(format!("record {} does not match its receipt", row.id)));
        }
        Ok((record, receipt))
    }
}
