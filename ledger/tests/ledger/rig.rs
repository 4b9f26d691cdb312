//! A ledger on a disk that can lose what was not synced, fed one log entry at a time.

use std::sync::Arc;

use trilease_ledger::*;
use uuid::Uuid;

pub use crate::disk::Disk;

pub const NOW: Time = Time(1_800_000_000_000);

pub fn keyring() -> Arc<Keyring> {
    Arc::new(Keyring::new(Uuid::from_u128(0x7121_1ea5e), &[7; 32]))
}

pub fn store_key(epoch: u64) -> PublicKey {
    keyring().store_key(epoch).public_key()
}

pub fn admin() -> TokenDigest {
    keyring().first_token().digest()
}

pub fn id_of(receipt: &Receipt) -> Uuid {
    receipt.record_id.parse().unwrap()
}

pub fn code<T: std::fmt::Debug>(result: Result<T, impl Into<Error>>) -> Code {
    match result.map_err(Into::into) {
        Err(Error::Refused(refusal)) => refusal.code,
        other => panic!("not refused: {other:?}"),
    }
}

pub struct Rig {
    pub ledger: Ledger,
    pub disk: Disk,
    pub log: Vec<(Stamp, Command)>,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(Disk::default())
    }

    pub fn on(disk: Disk) -> Self {
        Self { ledger: Ledger::open(disk.clone(), keyring()).unwrap(), disk, log: Vec::new() }
    }

    pub fn run(&mut self, command: Command) -> Result<Outcome, Refusal> {
        let index = self.ledger.progress().applied + 1;
        let stamp = Stamp { index, term: 3, time: Time(NOW.0 + index) };
        // By way of the log's encoding, as in a silo.
        let command: Command =
            postcard::from_bytes(&postcard::to_stdvec(&command).unwrap()).unwrap();
        self.log.push((stamp, command.clone()));
        self.ledger.apply(stamp, [command]).unwrap().remove(0)
    }

    pub fn ask(&mut self, token: TokenDigest, request: Request) -> Result<Outcome, Refusal> {
        self.run(Command::Request { token, received_at: NOW, request })
    }

    pub fn append_all(
        &mut self,
        token: TokenDigest,
        records: Vec<Append>,
    ) -> Result<Vec<Admission>, Refusal> {
        match self.ask(token, Request::Append(records))? {
            Outcome::Appended(admissions) => Ok(admissions),
            other => panic!("{other:?}"),
        }
    }

    pub fn append(&mut self, record: Append) -> Result<Admission, Refusal> {
        Ok(self.append_all(admin(), vec![record])?.remove(0))
    }

    /// Adds so many records to a stream of the default tenant.
    pub fn fill(&mut self, stream: &str, count: u64) -> Vec<Receipt> {
        let head = self.read(|reader| reader.stream(None, stream)).unwrap().stream_sequence.0;
        let record =
            |at| Append::new(format!("{stream}-{at}"), stream, at, &*format!("record {at}"));
        let admissions = self.append_all(admin(), (head..head + count).map(record).collect());
        admissions.unwrap().into_iter().map(|admission| admission.receipt).collect()
    }

    pub fn checkpoint(&mut self) -> SignedCheckpoint {
        self.run(Command::CheckpointAll).unwrap();
        self.read(|reader| reader.checkpoint(&ShardName::default())).unwrap()
    }

    pub fn rotate(&mut self) {
        self.ask(admin(), Request::RotateStoreKey).unwrap();
    }

    pub fn set_tenant(&mut self, tenant: &str, settings: TenantSettings) {
        self.ask(admin(), Request::SetTenant { tenant: tenant.into(), settings }).unwrap();
    }

    pub fn token(&mut self, tenant: &str, principal: &str, role: Role) -> TokenDigest {
        let digest = TokenDigest::of(&format!("token {}", self.log.len()));
        let grant = Grant { tenant_id: tenant.into(), principal_id: principal.into(), role };
        self.ask(admin(), Request::IssueToken { grant, digest }).unwrap();
        digest
    }

    pub fn read<T>(&self, read: impl FnOnce(&Reader<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.ledger.read(&admin(), read).1
    }

    pub fn heads(&self) -> Vec<ShardHead> {
        self.read(|reader| Ok(reader.tenant(None)?.heads)).unwrap()
    }

    pub fn export(&self, name: &ShardName) -> String {
        let mut export = self.read(|reader| reader.export(name)).unwrap();
        let mut text = Vec::new();
        while !export.is_finished() {
            text.extend(self.read(|reader| reader.export_piece(&mut export)).unwrap());
        }
        String::from_utf8(text).unwrap()
    }
}

/// Three records, a checkpoint, one more, then an empty epoch, then an epoch of two.
pub fn three_epochs() -> Rig {
    let mut rig = Rig::new();
    rig.fill("orders", 3);
    rig.checkpoint();
    rig.fill("prices/€", 1);
    rig.rotate();
    rig.rotate();
    rig.fill("orders", 2);
    rig.checkpoint();
    rig
}
