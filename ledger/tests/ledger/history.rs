//! Key history, the projection that the silos keep.

use trilease_ledger::*;

use crate::rig::{NOW, Rig, admin, code, id_of};

impl Rig {
    fn audit_key(&mut self, key: &str, change: &str) {
        let (stream, by) = (key_stream(0, key.as_bytes()), "quentin".into());
        self.run(Command::Audit(Audit { stream, change: change.into(), by, detail: None }))
            .unwrap();
    }

    fn history(&self, key: &str, paging: Query) -> Result<Page<Entry>, Error> {
        self.read(|reader| reader.history(key_stream(0, key.as_bytes()), paging, NOW))
    }

    fn tally(&self, key: &str) -> String {
        let summary =
            self.read(|reader| reader.key_summary(&key_stream(0, key.as_bytes()))).unwrap();
        let kinds = summary.changes.iter().map(|kind| format!(", {} {}", kind.count, kind.change));
        format!("{}{}", summary.status, kinds.collect::<String>())
    }

    fn projection(&self) -> ProjectionState {
        self.read(|reader| reader.projection(KeyHistory::ID)).unwrap()
    }

    fn rebuild(&mut self, generation: u64) -> Result<ProjectionState, Refusal> {
        let (projection, generation) = (KeyHistory::ID.into(), Count(generation));
        match self.ask(admin(), Request::Rebuild { projection, generation })? {
            Outcome::Projection(state) => Ok(*state),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn history_equals_a_replay_from_genesis_across_epochs_and_a_crash() {
    let mut rig = Rig::new();
    rig.audit_key("a", "write");
    rig.audit_key("ab", "write");
    rig.rotate();
    rig.ledger.flush().unwrap();
    let mut rig = Rig::on(rig.disk.after_crash());
    rig.audit_key("a", "write");
    rig.audit_key("a", "delete");
    assert_eq!(rig.tally("a"), "ACTIVE, 1 delete, 2 write");
    let query = Query {
        tenant: Some(AUDIT_TENANT.into()),
        stream: Some("key:a".into()),
        ..Query::default()
    };
    let records = rig.read(|reader| reader.records(&query, NOW)).unwrap();
    assert_eq!((records.items.len(), rig.history("a", Query::default()).unwrap()), (3, records));

    let mut replay = rig.view(KeyHistory, Some(AUDIT_TENANT));
    rig.catch_up(&mut replay);
    assert_eq!(replay.standing().checkpoints(), rig.projection().checkpoints);
}

#[test]
fn a_rebuild_goes_on_through_changes_and_a_crash_and_ends_with_the_same_state() {
    let mut rig = Rig::new();
    (0..=limits::MAX_FEED).for_each(|number| rig.audit_key(&format!("k{}", number % 7), "write"));
    let first = Query { limit: Some(1), ..Query::default() };
    let cursor = rig.history("k0", first).unwrap().cursor;
    let next = Query { cursor, limit: Some(500), ..Query::default() };
    assert_eq!(code(rig.rebuild(3)), Code::StaleEpoch);
    let halfway = rig.rebuild(2).unwrap();
    assert_eq!((halfway.generation, halfway.rebuilt_records), (Count(1), Some(Count(1000))));

    rig.audit_key("k0", "expire");
    assert_eq!(rig.history("k0", next.clone()).unwrap().items.len(), 142);
    rig.ledger.flush().unwrap();
    let mut rig = Rig::on(rig.disk.after_crash());
    let (old, new) = (rig.projection(), rig.rebuild(2).unwrap());
    assert_eq!((new.generation, new.matched_previous), (Count(2), Some(true)));
    assert_eq!(new.state_digest, old.state_digest);
    assert_eq!(new.checkpoints.0[0].prior_checkpoint_digest, Some(old.checkpoints.0[0].digest()));
    assert_eq!(code(rig.history("k0", next)), Code::Cursor);
    assert_eq!(rig.rebuild(2).unwrap().generation, Count(2), "a repeated step starts nothing");

    // The third generation has the table of the first, which must be empty by then.
    rig.rebuild(3).unwrap();
    rig.ledger.flush().unwrap();
    assert_eq!(rig.rebuild(3).unwrap().matched_previous, Some(true));
    assert_eq!(rig.tally("k0"), "ACTIVE, 1 expire, 143 write");
}

#[test]
fn erasing_a_change_makes_history_non_reproducible_and_other_erasures_do_not() {
    let mut rig = Rig::new();
    let other = id_of(&rig.fill("orders", 1)[0]);
    rig.audit_key("a", "write");
    rig.ledger.flush().unwrap();
    rig.erase(other).unwrap();
    assert_eq!(rig.tally("a"), "ACTIVE, 1 write");

    assert!(rig.disk.holds("quentin"));
    rig.erase(id_of(&rig.history("a", Query::default()).unwrap().items[0].receipt)).unwrap();
    rig.ledger.flush().unwrap();
    assert!(!rig.disk.holds("quentin"));
    assert_eq!(rig.tally("a"), "NON_REPRODUCIBLE_BY_POLICY, 1 write");
    assert_eq!(rig.rebuild(2).unwrap().matched_previous, Some(false));
    assert_eq!(rig.tally("a"), "NON_REPRODUCIBLE_BY_POLICY, 1 erased");
    assert!(rig.history("a", Query::default()).unwrap().items[0].tombstone.is_some());
}

#[test]
fn a_copy_from_format_1_gains_its_history() {
    let mut ahead = Rig::new();
    ahead.audit_key("a", "write");
    let (mut dump, behind) = (ahead.ledger.dump().unwrap(), Rig::new());
    // Format 1 had the first seven tables, and each is one piece here.
    (0..7).for_each(|_| behind.ledger.stage(&dump.next_piece().unwrap().unwrap()).unwrap());
    behind.ledger.adopt_staged().unwrap();
    assert_eq!(behind.tally("a"), "ACTIVE, 1 write");
    assert_eq!(behind.projection(), ahead.projection());
}
