//! Views over several shards (O6).

use std::cmp::Ordering;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trilease_ledger::*;

use crate::rig::{Rig, code, id_of};

/// Joins contents under one key, so that its value shows the order.
#[derive(Clone, Copy)]
struct Joined(Contract);

impl Projection for Joined {
    type Value = String;

    fn descriptor(&self) -> Descriptor {
        let code_digest = Digest::of(b"joined");
        Descriptor { id: "joined".into(), version: Count(1), code_digest, contract: self.0 }
    }

    fn needs_content(&self, record: &Record) -> bool {
        record.stream_id != "ignored"
    }

    fn map(
        &self,
        receipt: &Receipt,
        content: Option<&[u8]>,
    ) -> Result<Vec<(Vec<u8>, String)>, String> {
        let text = str::from_utf8(content.unwrap_or(b"?")).map_err(|error| error.to_string())?;
        Ok(vec![(receipt.stream_id.clone().into(), text.into()), (b"all".into(), text.into())])
    }

    fn combine(&self, held: String, next: String) -> String {
        let mut letters: Vec<_> = held.chars().chain(next.chars()).collect();
        // A `!` makes the merge depend on the order.
        if self.0 == Contract::Merge && !letters.contains(&'!') {
            letters.sort_unstable();
        }
        letters.into_iter().collect()
    }

    fn reduce(&self, lower: String, next: String) -> String {
        format!("{lower}|{next}")
    }
}

const PER_SHARD: Joined = Joined(Contract::PerShard);

impl Rig {
    pub fn view<P: Projection>(&self, projection: P, tenant: Option<&str>) -> View<P> {
        View::new(projection, self.read(|reader| Ok(reader.source(tenant)?)).unwrap())
    }

    pub fn catch_up(&self, view: &mut View<impl Projection>) {
        let feed = self.read(|reader| reader.feed(view.standing())).unwrap();
        assert!(feed.is_complete());
        view.feed(&feed).unwrap();
    }

    fn say(&mut self, stream: &str, text: impl Into<Content>) -> Receipt {
        let head = self.read(|reader| reader.stream(None, stream)).unwrap().stream_sequence.0;
        self.append(Append::new(format!("{stream}{head}"), stream, head, text)).unwrap().receipt
    }

    /// Each shard's inputs, by way of its export.
    fn inputs(&mut self) -> [Vec<Input>; 2] {
        self.run(Command::CheckpointAll).unwrap();
        [0, 1].map(|shard| {
            let export = self.export(&ShardName { tenant: None, shard });
            export
                .lines()
                .filter_map(|line| Input::of(serde_json::from_str(line).unwrap()))
                .collect()
        })
    }
}

/// Shard 0 has `zy`, a bridge, and `x`. Shard 1 has `ABC`, a bridge, and `D`.
fn two_shards() -> Rig {
    let mut rig = Rig::new();
    rig.set_tenant(DEFAULT_TENANT, TenantSettings { shards: 2, ..TenantSettings::default() });
    let shard_of = |name: &String| rig.read(|r| r.stream(None, name)).unwrap().logical_shard_id;
    let [lower, upper] = ["0", "1"]
        .map(|shard| (0..).map(|n| format!("s{n}")).find(|s| shard_of(s) == shard).unwrap());
    for letter in "ABCzy-Dx".chars() {
        match letter {
            '-' => rig.rotate(),
            'a'.. => drop(rig.say(&lower, &*letter.to_string())),
            _ => drop(rig.say(&upper, &*letter.to_string())),
        }
    }
    rig
}

fn all(view: &View<Joined>) -> String {
    view.get(b"all").unwrap().unwrap_or_default()
}

#[test]
fn each_contract_gives_one_state_under_any_delivery_and_either_recovery() {
    let mut rig = two_shards();
    let inputs = rig.inputs().concat();
    let config = ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Default::default()
    };
    for (contract, expected) in [
        (Contract::PerShard, "zyx|ABCD"),
        (Contract::Merge, "ABCDxyz"),
        (Contract::Canonical, "zAyBCxD"),
    ] {
        let mut genesis = rig.view(Joined(contract), None);
        rig.catch_up(&mut genesis);
        assert_eq!((all(&genesis), genesis.keys().count()), (expected.into(), 3));
        let deliveries = prop::collection::vec((0..inputs.len(), any::<bool>()), 0..60);
        proptest!(config.clone(), |(deliveries in deliveries)| {
            let mut view = rig.view(Joined(contract), None);
            for (at, restart) in deliveries {
                view.apply(&inputs[at]).unwrap();
                if restart {
                    view = View::restore(Joined(contract), &view.snapshot()).unwrap();
                }
            }
            rig.catch_up(&mut view);
            prop_assert_eq!(all(&view), expected);
            prop_assert_eq!(view.standing().checkpoints(), genesis.standing().checkpoints());
        });
    }
}

#[test]
fn a_checkpoint_advances_only_over_a_contiguous_prefix() {
    let mut rig = two_shards();
    let ([lower, _], mut view) = (rig.inputs(), rig.view(PER_SHARD, None));
    let mut digests = Vec::new();
    for (at, delivery, state, status) in [
        (0, Uptake::Applied, "z", ProjectionStatus::Active),
        (0, Uptake::Duplicate, "z", ProjectionStatus::Active),
        (2, Uptake::Early, "z", ProjectionStatus::Degraded),
        (1, Uptake::Applied, "zy", ProjectionStatus::Degraded),
        (3, Uptake::Early, "zy", ProjectionStatus::Degraded),
        (2, Uptake::Applied, "zy", ProjectionStatus::Degraded),
        (3, Uptake::Applied, "zyx", ProjectionStatus::Active),
    ] {
        assert_eq!(view.apply(&lower[at]), Ok(delivery));
        assert_eq!((&*all(&view), view.standing().status()), (state, status));
        digests.push(view.standing().state_digest());
    }
    digests.dedup();
    assert_eq!(digests.len(), 3, "the digest changes with the state, and only with it");
}

#[test]
fn checkpoint_vectors_are_compared_shard_by_shard() {
    let mut rig = two_shards();
    let inputs = rig.inputs();
    let after = |counts: [usize; 2]| {
        let mut view = rig.view(PER_SHARD, None);
        for input in inputs.iter().zip(counts).flat_map(|(shard, count)| &shard[..count]) {
            view.apply(input).unwrap();
        }
        view.standing().checkpoints()
    };
    assert_eq!(after([1, 1]).compare(&after([1, 1])), Some(Ordering::Equal));
    assert_eq!(after([1, 1]).compare(&after([1, 2])), Some(Ordering::Less));
    assert_eq!(after([3, 1]).compare(&after([2, 0])), Some(Ordering::Greater));
    assert_eq!(after([4, 0]).compare(&after([0, 1])), None);
    let audit = rig.view(PER_SHARD, Some(AUDIT_TENANT)).standing().checkpoints();
    assert_eq!(after([0, 0]).compare(&audit), None);
}

#[test]
fn an_input_that_cannot_be_taken_fails_the_view_and_changes_nothing_else() {
    // With `!`, the record's first value is sound and its second is not.
    for (contract, content) in [(Contract::PerShard, vec![0xff]), (Contract::Merge, b"!".into())] {
        let mut rig = two_shards();
        let mut view = rig.view(Joined(contract), None);
        rig.catch_up(&mut view);
        let mut expected = view.standing().checkpoints();
        expected.0.iter_mut().for_each(|part| part.status = ProjectionStatus::Failed);
        rig.say("new", content);
        let feed = rig.read(|reader| reader.feed(view.standing())).unwrap();
        assert!(matches!(view.feed(&feed), Err(ProjectionError::Failed(_))));
        assert_eq!((view.standing().checkpoints(), view.get(b"new")), (expected, Ok(None)));
        assert!(view.apply(&rig.inputs()[0][0]).is_err());
    }
}

#[test]
fn a_view_takes_nothing_from_another_tenant_or_another_history() {
    let (mut rig, mut fork) = (two_shards(), Rig::new());
    let mut audit = rig.view(PER_SHARD, Some(AUDIT_TENANT));
    assert_eq!(audit.apply(&rig.inputs()[0][0]), Err(ProjectionError::Foreign));

    fork.say("s", "other");
    let mut view = fork.view(PER_SHARD, None);
    fork.catch_up(&mut view);
    assert!(matches!(view.apply(&rig.inputs()[0][1]), Err(ProjectionError::Failed(_))));

    let mut ahead = rig.view(PER_SHARD, None);
    rig.catch_up(&mut ahead);
    assert_eq!(code(fork.read(|reader| reader.feed(ahead.standing()))), Code::Invalid);
    let outsider = rig.token(AUDIT_TENANT, "eve", Role::Reader);
    assert_eq!(code(rig.ledger.read(&outsider, |r| r.feed(ahead.standing())).1), Code::Forbidden);
}

#[test]
fn a_snapshot_is_restored_only_whole_and_by_its_own_projection() {
    let rig = two_shards();
    let mut view = rig.view(PER_SHARD, None);
    rig.catch_up(&mut view);
    let snapshot = view.snapshot();
    assert!(View::restore(Joined(Contract::Merge), &snapshot).is_err());
    for at in 0..snapshot.len() {
        let mut changed = snapshot.clone();
        changed[at] ^= 1;
        assert!(View::restore(PER_SHARD, &changed).is_err());
        assert!(View::restore(PER_SHARD, &snapshot[..at]).is_err());
    }
}

#[test]
fn a_view_that_needed_erased_content_is_non_reproducible_in_both_recovery_modes() {
    let mut rig = two_shards();
    let [ignored, needed] = ["ignored", "needed"].map(|stream| id_of(&rig.say(stream, "s")));
    let mut view = rig.view(PER_SHARD, None);
    rig.catch_up(&mut view);
    let saved = view.snapshot();
    for (record, status) in
        [(ignored, ProjectionStatus::Active), (needed, ProjectionStatus::NonReproducibleByPolicy)]
    {
        rig.erase(record).unwrap();
        let mut views = [View::restore(PER_SHARD, &saved).unwrap(), rig.view(PER_SHARD, None)];
        views.iter_mut().for_each(|view| rig.catch_up(view));
        let [restored, replayed] = views.each_ref().map(View::standing);
        assert_eq!([restored.status(), replayed.status()], [status; 2]);
        let same = restored.state_digest() == replayed.state_digest();
        assert_eq!(same, status == ProjectionStatus::Active);
    }
}
