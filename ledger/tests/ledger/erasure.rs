//! Erasing a record's content (O6).

use trilease_ledger::*;
use uuid::Uuid;

use crate::rig::{Disk, Rig, admin, code, id_of, store_key, three_epochs};

const SECRET: &str = "Ann lives at 7 Quince Lane";

impl Rig {
    pub fn erase(&mut self, record: Uuid) -> Result<Erasure, Refusal> {
        match self.ask(admin(), Request::Erase { record, reason: "asked".into() })? {
            Outcome::Erased(erasure) => Ok(*erasure),
            other => panic!("{other:?}"),
        }
    }

    /// Appends the secret among neighbours, over several commits, so that its row is moved about.
    fn bury(&mut self) -> Uuid {
        self.fill("orders", 3);
        let id = id_of(&self.append(secret()).unwrap().receipt);
        for _ in 0..3 {
            self.ledger.flush().unwrap();
            self.fill("orders", 3);
        }
        assert!(self.disk.holds(SECRET));
        id
    }
}

fn secret() -> Append {
    Append::new("k", "people", 0, SECRET)
}

#[test]
fn an_erasure_leaves_a_tombstone_and_a_receipt_and_the_chain_still_verifies() {
    let mut rig = three_epochs();
    let before = rig.read(|reader| reader.records(&Query::default(), Time(0))).unwrap().items;
    let (id, saved) = (id_of(&before[1].receipt), rig.checkpoint());
    assert_eq!(code(rig.read(|reader| reader.erasure(id))), Code::NotFound);
    let erasure = rig.erase(id).unwrap();
    erasure.tombstone.verify(&store_key(1)).unwrap();
    erasure.receipt.verify(&store_key(3)).unwrap();
    let receipt = &erasure.receipt.erasure;
    assert_eq!(receipt.tombstone_digest, erasure.tombstone.tombstone.tombstone_digest);
    assert_eq!(receipt.receipt_digest, before[1].receipt.receipt_digest);
    assert_eq!(receipt.erased_by, "default/admin");

    rig.ledger.flush().unwrap();
    let mut rig = Rig::on(rig.disk.after_crash());
    let tombstone = Some(erasure.tombstone.clone());
    let emptied = Entry { content: Content::default(), tombstone, ..before[1].clone() };
    assert_eq!(rig.read(|reader| reader.record(id)).unwrap(), emptied);
    rig.read(|reader| reader.inclusion(id, None)).unwrap().verify(&store_key(1)).unwrap();
    let export = rig.export(&ShardName::default());
    let verified = verify(export.as_bytes(), store_key(1), Some(&saved)).unwrap();
    assert_eq!((verified.entries, verified.erased), (6, 1));

    assert_eq!(rig.erase(id).unwrap(), erasure);
    let (tenant, stream) = (Some(AUDIT_TENANT.into()), Some(ERASURE_STREAM.into()));
    let query = Query { tenant, stream, ..Query::default() };
    let [recorded] = &rig.read(|reader| reader.records(&query, Time(0))).unwrap().items[..] else {
        panic!("one erasure has one record");
    };
    let content: AuditContent = serde_json::from_slice(&recorded.content.0).unwrap();
    assert_eq!(content.detail, serde_json::to_value(receipt).ok());
    assert_eq!(code(rig.erase(id_of(&recorded.receipt))), Code::Forbidden);
}

#[test]
fn only_an_administrator_erases_and_only_with_a_reason() {
    let mut rig = Rig::new();
    let (record, writer) = (rig.bury(), rig.token(DEFAULT_TENANT, "ann", Role::Writer));
    let erase = |reason: &str| Request::Erase { record, reason: reason.into() };
    assert_eq!(code(rig.ask(writer, erase("mine"))), Code::Forbidden);
    assert_eq!(code(rig.ask(admin(), erase(""))), Code::Invalid);
    assert_eq!(code(rig.erase(Uuid::nil())), Code::NotFound);
    assert_eq!(rig.read(|reader| reader.record(record)).unwrap().content, SECRET.into());
}

#[test]
fn a_retry_gets_its_first_receipt_and_does_not_bring_the_content_back() {
    let mut rig = Rig::new();
    let id = rig.bury();
    let [other, same] = [0, 1].map(|at| rig.log[at].1.clone());
    assert!(!rig.ledger.may_repeat_erased(&same));
    rig.erase(id).unwrap();
    assert!(rig.ledger.may_repeat_erased(&same) && !rig.ledger.may_repeat_erased(&other));
    assert!(rig.append(secret()).unwrap().replayed);
    let progress = rig.ledger.progress();
    assert_eq!(progress.last_erasure, progress.applied, "the log holds the content again");
    assert_eq!(code(rig.append(Append::new("k", "people", 0, ""))), Code::Equivocation);
    rig.ledger.flush().unwrap();
    assert!(!rig.disk.holds(SECRET));
    assert!(Rig::on(rig.disk.after_crash()).ledger.progress().last_erasure >= progress.applied);
}

#[test]
fn the_bytes_leave_every_file_wherever_the_power_fails() {
    for changes in 0.. {
        let mut rig = Rig::new();
        let id = rig.bury();
        rig.erase(id).unwrap();
        rig.disk.fail_after(changes);
        let flushed = rig.ledger.flush();
        for disk in [rig.disk.after_crash(), Disk::of(rig.disk.files())] {
            let again = Rig::on(disk);
            assert!(again.ledger.patrol(usize::MAX).unwrap());
            for (stamp, command) in &rig.log {
                again.ledger.apply(*stamp, [command.clone()]).unwrap();
            }
            again.ledger.flush().unwrap();
            assert!(!again.disk.after_crash().holds(SECRET), "after {changes} changes");
        }
        if flushed.is_ok() {
            return assert!(changes > 5 && !rig.disk.after_crash().holds(SECRET));
        }
    }
}

#[test]
fn a_copy_under_way_stays_whole_and_a_later_one_erases_its_receiver() {
    let mut ahead = Rig::new();
    let id = ahead.bury();
    let copy = |mut dump: Dump, onto: &Rig| {
        while let Some(piece) = dump.next_piece().unwrap() {
            onto.ledger.stage(&piece).unwrap();
        }
    };
    let (earlier, behind) = (ahead.ledger.dump().unwrap(), Rig::new());
    ahead.erase(id).unwrap();
    ahead.ledger.flush().unwrap();
    assert!(!ahead.disk.holds(SECRET));
    copy(earlier, &behind);
    behind.ledger.adopt_staged().unwrap();
    assert_eq!(behind.read(|reader| reader.record(id)).unwrap().content, SECRET.into());

    // A transfer that broke off must not keep the bytes either.
    let broken = Rig::new();
    copy(behind.ledger.dump().unwrap(), &broken);
    assert!(broken.disk.holds(SECRET));
    for (stamp, command) in &ahead.log {
        broken.ledger.apply(*stamp, [command.clone()]).unwrap();
    }
    broken.ledger.flush().unwrap();
    assert!(!broken.disk.holds(SECRET));

    copy(ahead.ledger.dump().unwrap(), &behind);
    behind.ledger.adopt_staged().unwrap();
    assert!(!behind.disk.after_crash().holds(SECRET));
    assert!(behind.read(|reader| reader.erasure(id)).is_ok());
}

#[test]
fn a_migration_leaves_no_second_copy_of_a_content() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster/tests/formats/v1/silo0/ledger");
    let disk = Disk::of([(LEDGER_FILE.into(), std::fs::read(path).unwrap())]);
    let old = std::sync::Arc::new(Keyring::new(Uuid::from_u128(1), &[4; 32]));
    let token = old.first_token().digest();
    let mut rig = Rig { ledger: Ledger::open(disk.clone(), old).unwrap(), disk, log: Vec::new() };
    let list = |reader: &Reader<'_>| reader.records(&Query::default(), Time(0));
    let content = "\x07".repeat(100);
    for entry in rig.ledger.read(&token, list).1.unwrap().items {
        assert!(rig.disk.holds(&content));
        let record = id_of(&entry.receipt);
        rig.ask(token, Request::Erase { record, reason: "old".into() }).unwrap();
        rig.ledger.flush().unwrap();
    }
    assert!(!rig.disk.holds(&content));
}
