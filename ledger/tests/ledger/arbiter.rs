//! O8, rule by rule.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trilease_ledger::arbiter::SequencePolicy::{MonotonicSuperseding, StrictContiguous};
use trilease_ledger::arbiter::*;
use trilease_ledger::{Canonical, Code, Count, Digest, Signer, Time};

const LEASE_TICKS: u64 = LEASE_SECONDS * 10;

fn armed() -> Arbiter {
    let mut arbiter = Arbiter::new(10);
    reboot(&mut arbiter, "first", None);
    arbiter
}

fn reboot(arbiter: &mut Arbiter, boot: &str, witness: Option<Anchor>) {
    let anchor = arbiter.boot("gate", boot, witness);
    arbiter.persisted(anchor);
}

/// An id that starts with `set` is of the superseding function.
fn policy(id: &str) -> SequencePolicy {
    if id.starts_with("set") { MonotonicSuperseding } else { StrictContiguous }
}

fn order(lease: &Lease, target: &str) -> Command {
    Command::seal(lease.command("door", policy(&lease.command_id), target, "open"))
}

fn prepare(arbiter: &mut Arbiter, controller: &str, id: &str) -> Command {
    order(&arbiter.lease(controller, id, Retention::Long).unwrap(), "north")
}

fn altered(command: &Command, alter: impl FnOnce(&mut CommandBody)) -> Command {
    let mut body = command.body.clone();
    alter(&mut body);
    Command::seal(body)
}

/// Whether the command acted, or why it was rejected.
fn submit(arbiter: &mut Arbiter, command: &Command) -> Result<bool, Reason> {
    match arbiter.submit(command, policy(&command.command_id)) {
        Verdict::Admitted(_) => Ok(true),
        Verdict::Duplicate(it) | Verdict::Rejected(it) => {
            it.admission_reason_codes.first().map_or(Ok(false), |reason| Err(*reason))
        }
    }
}

fn run(arbiter: &mut Arbiter, controller: &str, id: &str) -> Result<bool, Reason> {
    let lease = arbiter.lease(controller, id, Retention::Long)?;
    submit(arbiter, &order(&lease, "north"))
}

#[test]
fn a_boot_takes_a_new_id_and_epoch_and_arms_only_once_that_is_persisted() {
    let mut arbiter = armed();
    let (before, old) = (arbiter.clock().clone(), prepare(&mut arbiter, "a", "1"));
    let overtaken = arbiter.boot("gate", "second", None);
    let anchor = arbiter.boot("gate", "third", None);
    assert_eq!(arbiter.clock().authority_epoch.0, before.authority_epoch.0 + 2);
    assert_ne!(arbiter.clock().arbiter_boot_id, before.arbiter_boot_id);
    arbiter.persisted(overtaken);
    assert_eq!(run(&mut arbiter, "b", "1"), Err(Reason::Unarmed));
    arbiter.persisted(anchor);
    assert_eq!(submit(&mut arbiter, &old), Err(Reason::StaleEpoch));
    assert_eq!(run(&mut arbiter, "a", "1"), Ok(true));
    // The first attempt arrives once more. It neither acts nor fences.
    assert_eq!(submit(&mut arbiter, &old), Err(Reason::NoLease));
    assert_eq!(run(&mut arbiter, "a", "2"), Ok(true));
}

#[test]
fn a_state_behind_its_witness_latches_safe_until_an_operator_releases_it() {
    let mut arbiter = armed();
    let mut copy = arbiter.clone();
    assert_eq!(run(&mut arbiter, "a", "1"), Ok(true));
    let witness = arbiter.anchor();
    reboot(&mut arbiter, "second", Some(witness));
    assert_eq!(arbiter.mode(), Mode::Armed);

    let mut fork = copy.clone();
    assert_eq!(run(&mut fork, "b", "1"), Ok(true));
    reboot(&mut fork, "second", Some(witness));
    assert_eq!(fork.mode(), Mode::Safe);

    reboot(&mut copy, "second", Some(witness));
    reboot(&mut copy, "third", None);
    assert_eq!(run(&mut copy, "a", "1"), Err(Reason::Safe));
    copy.release_safe();
    copy.persisted(copy.anchor());
    assert_eq!(run(&mut copy, "a", "1"), Err(Reason::Unarmed));
    reboot(&mut copy, "fourth", None);
    assert_eq!(run(&mut copy, "c", "1"), Ok(true));
}

#[test]
fn a_command_from_a_forgotten_boot_latches_safe_and_the_next_epoch_passes_it() {
    let mut arbiter = armed();
    let (done, held) = (prepare(&mut arbiter, "a", "1"), prepare(&mut arbiter, "a", "2"));
    assert_eq!(submit(&mut arbiter, &done), Ok(true));
    let mut copy = arbiter.clone();
    ["second", "third"].into_iter().for_each(|boot| reboot(&mut arbiter, boot, None));
    let later = prepare(&mut arbiter, "b", "1");

    let foreign = altered(&later, |body| body.authority_clock_ref.arbiter_id.push('x'));
    assert_eq!((submit(&mut copy, &foreign), copy.mode()), (Err(Reason::NoLease), Mode::Armed));
    assert_eq!((submit(&mut copy, &later), copy.mode()), (Err(Reason::Safe), Mode::Safe));
    assert_eq!(submit(&mut copy, &held), Err(Reason::Safe));
    assert_eq!(submit(&mut copy, &done), Ok(false));
    copy.release_safe();
    reboot(&mut copy, "fourth", None);
    assert_eq!(copy.clock().authority_epoch, Count(4));
    assert_eq!((submit(&mut copy, &later), copy.mode()), (Err(Reason::NoLease), Mode::Armed));
}

#[test]
fn a_lease_ends_at_its_tick_and_no_command_reaches_outside_it() {
    let mut arbiter = armed();
    arbiter.advance(5);
    let [first, second] = ["1", "2"].map(|id| prepare(&mut arbiter, "a", id));
    let alterations: [(fn(&mut CommandBody), _); 8] = [
        (|body| body.expires_tick.0 += 1, Reason::NoLease),
        (|body| body.issued_tick.0 -= 1, Reason::NoLease),
        (|body| body.command_sequence.0 += 5, Reason::NoLease),
        (|body| body.authority_epoch.0 += 1, Reason::NoLease),
        (|body| body.controller_boot_id.push('x'), Reason::NoLease),
        (|body| body.expires_tick = body.issued_tick, Reason::Expired),
        (|body| body.issued_tick.0 += 1, Reason::Malformed),
        (|body| body.profile.push('x'), Reason::Malformed),
    ];
    for (alter, reason) in alterations {
        assert_eq!(submit(&mut arbiter.clone(), &altered(&first, alter)), Err(reason));
    }
    let forged = Command { command_digest: Digest([1; 32]), ..first.clone() };
    assert_eq!(submit(&mut arbiter, &forged), Err(Reason::Malformed));
    arbiter.advance(LEASE_TICKS - 1);
    assert_eq!(submit(&mut arbiter, &first), Ok(true));
    arbiter.advance(1);
    assert_eq!(submit(&mut arbiter, &second), Err(Reason::Expired));
    assert_eq!(run(&mut arbiter, "a", "2"), Ok(true));
}

#[test]
fn an_exact_duplicate_gets_the_original_disposition_and_does_not_act() {
    let mut arbiter = armed();
    let command = prepare(&mut arbiter, "a", "1");
    let Verdict::Admitted(execution) = arbiter.submit(&command, StrictContiguous) else { panic!() };
    let done = arbiter.finish(execution, Ending::Completed, Vec::new());
    arbiter.advance(2 * LEASE_TICKS);
    let mut stored: Arbiter =
        postcard::from_bytes(&postcard::to_stdvec(&arbiter).unwrap()).unwrap();
    reboot(&mut stored, "second", None);
    assert_eq!(prepare(&mut stored, "a", "1"), command);
    assert_eq!(stored.submit(&command, StrictContiguous), Verdict::Duplicate(done));
}

#[test]
fn the_same_id_or_sequence_with_another_digest_fences_the_controller() {
    let alterations: [fn(&mut CommandBody); 3] = [
        |body| body.setpoint_or_action.push('!'),
        |body| body.command_id.push('!'),
        |body| body.command_sequence.0 += 1,
    ];
    for alter in alterations {
        let mut arbiter = armed();
        let [first, second] = ["1", "2"].map(|id| prepare(&mut arbiter, "a", id));
        assert_eq!(submit(&mut arbiter, &first), Ok(true));
        assert_eq!(submit(&mut arbiter, &altered(&first, alter)), Err(Reason::Equivocation));
        assert_eq!(submit(&mut arbiter, &second), Err(Reason::Fenced));
        reboot(&mut arbiter, "second", None);
        assert_eq!(run(&mut arbiter, "a", "3"), Err(Reason::Fenced));
        assert_eq!(run(&mut arbiter, "a", "1"), Ok(false));
        assert_eq!(run(&mut arbiter, "b", "1"), Ok(true));
    }
}

#[test]
fn a_strict_function_rejects_a_gap_and_that_rejection_stands() {
    let mut arbiter = armed();
    let [first, second] = ["1", "2"].map(|id| prepare(&mut arbiter, "a", id));
    let claiming = altered(&second, |body| body.sequence_policy = MonotonicSuperseding);
    assert_eq!(submit(&mut arbiter.clone(), &claiming), Err(Reason::WrongPolicy));
    assert_eq!(submit(&mut arbiter, &second), Err(Reason::Gap));
    assert_eq!(submit(&mut arbiter, &first), Ok(true));
    assert_eq!(submit(&mut arbiter, &second), Err(Reason::Gap));
    assert_eq!(run(&mut arbiter, "a", "2"), Ok(true));
}

#[test]
fn a_superseding_function_skips_a_gap_and_a_lower_sequence_is_stale() {
    let mut arbiter = armed();
    let [first, second] = ["set 1", "set 2"].map(|id| prepare(&mut arbiter, "a", id));
    assert_eq!(submit(&mut arbiter, &second), Ok(true));
    assert_eq!(submit(&mut arbiter, &first), Err(Reason::StaleSequence));
    assert_eq!(run(&mut arbiter, "a", "set 1"), Err(Reason::StaleSequence));
}

#[test]
fn a_controller_loses_what_a_newer_one_has_commanded() {
    let mut arbiter = armed();
    assert_eq!(run(&mut arbiter, "old", "set 1"), Ok(true));
    assert_eq!(run(&mut arbiter, "new", "set 1"), Ok(true));
    assert_eq!(run(&mut arbiter, "old", "set 2"), Err(Reason::Superseded));
    let elsewhere = order(&arbiter.lease("old", "set 3", Retention::Long).unwrap(), "south");
    assert_eq!(submit(&mut arbiter, &elsewhere), Ok(true));
}

#[test]
fn admission_and_execution_are_signed_apart() {
    let (mut arbiter, signer) = (armed(), Signer::writer(&[7; 32], "gate", 1));
    let command = prepare(&mut arbiter, "a", "1");
    let Verdict::Admitted(execution) = arbiter.submit(&command, StrictContiguous) else { panic!() };
    let executing = execution.disposition();
    assert_eq!(arbiter.submit(&command, StrictContiguous), Verdict::Duplicate(executing.clone()));
    assert_eq!(executing.execution_state, ExecutionState::Executing);
    arbiter.advance(3);
    let failed = arbiter.finish(execution.clone(), Ending::Failed, vec!["jammed".into()]);
    assert_eq!(arbiter.finish(execution, Ending::Completed, Vec::new()), failed);
    let expected = serde_json::json!({
        "commandId": "1", "commandDigest": command.body.reference_digest(),
        "admissionResult": "ADMITTED", "admissionReasonCodes": [], "admittedAtTick": "0",
        "executionState": "FAILED", "executionEvidenceRefs": ["jammed"], "finalAtTick": "3",
    });
    assert_eq!(serde_json::to_value(&failed.body).unwrap(), expected);

    let key = signer.public_key();
    assert_eq!(command.sign_at(&signer, Time(1)).verify(&key), Ok(()));
    let mut signed = failed.sign_at(&signer, Time(1));
    assert_eq!(signed.verify(&key), Ok(()));
    assert!(signed.verify(&Signer::writer(&[8; 32], "gate", 1).public_key()).is_err());
    signed.disposition.body.execution_state = ExecutionState::Completed;
    assert_eq!(signed.verify(&key).unwrap_err().code, Code::ProofTargetMismatch);
    signed.disposition = Disposition::seal(signed.disposition.body);
    assert_eq!(signed.verify(&key).unwrap_err().code, Code::ProofTargetMismatch);
}

#[test]
fn memory_is_bounded_and_what_is_forgotten_cannot_act() {
    let mut arbiter = armed();
    assert_eq!(run(&mut arbiter, "lasting", "set 1"), Ok(true));
    let brief = |arbiter: &mut Arbiter, number: usize| {
        let name = number.to_string();
        let target = if number == 0 { "north" } else { &name };
        let command = order(&arbiter.lease(&name, "1", Retention::Brief).unwrap(), target);
        assert_eq!(submit(arbiter, &command), Ok(true));
        command
    };
    let first = brief(&mut arbiter, 0);
    (1..9000).for_each(|number| drop(brief(&mut arbiter, number)));
    assert!(postcard::to_stdvec(&arbiter).unwrap().len() < 600_000);
    assert_eq!(submit(&mut arbiter, &first), Err(Reason::NoLease));
    assert_eq!(run(&mut arbiter, "lasting", "set 1"), Ok(false));
    assert_eq!(run(&mut arbiter, "lasting", "set 2"), Err(Reason::Superseded));

    let mut lease = |number: usize| arbiter.lease("long", &number.to_string(), Retention::Long);
    assert!((0..MAX_COMMANDS).all(|number| lease(number).is_ok()));
    assert_eq!(lease(MAX_COMMANDS), Err(Reason::TooManyCommands));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default()
    })]

    /// Any command ever made may arrive at any time, any number of times.
    #[test]
    fn no_schedule_lets_a_command_act_twice_or_out_of_order(
        schedule in prop::collection::vec((0..20_u8, any::<prop::sample::Index>()), 150),
    ) {
        let (mut arbiter, mut sent) = (armed(), Vec::new());
        let (mut acted, mut rejected) = (BTreeSet::new(), BTreeSet::new());
        let (mut sequences, mut ages, mut newest) = (BTreeMap::new(), Vec::new(), 0);
        for (number, (event, pick)) in schedule.into_iter().enumerate() {
            match event {
                0 => reboot(&mut arbiter, &number.to_string(), None),
                1 => arbiter.advance(LEASE_TICKS / 2),
                2..8 => {
                    let controller = (number / 40 + usize::from(event % 2)).to_string();
                    let id = ["1", "2", "set 3", "set 4"][pick.index(4)];
                    sent.push(prepare(&mut arbiter, &controller, id));
                    ages.push(controller);
                }
                _ if sent.is_empty() => {}
                _ => {
                    let oldest = if event < 16 { sent.len().saturating_sub(3) } else { 0 };
                    let command = pick.get(&sent[oldest..]);
                    let controller = command.controller_id.clone();
                    let name = (controller.clone(), command.command_id.clone());
                    let sequence = command.command_sequence.0;
                    match submit(&mut arbiter, command) {
                        Ok(true) => {
                            prop_assert!(acted.insert(name));
                            prop_assert!(!rejected.contains(&command.command_digest));
                            let age = ages.iter().position(|other| *other == controller).unwrap();
                            prop_assert!(age >= std::mem::replace(&mut newest, age));
                            let last = sequences.insert(controller, sequence).unwrap_or(0);
                            let skips = policy(&command.command_id) == MonotonicSuperseding;
                            prop_assert!(sequence == last + 1 || skips && sequence > last);
                        }
                        Ok(false) => prop_assert!(acted.contains(&name)),
                        Err(reason) => {
                            prop_assert_ne!(reason, Reason::Equivocation);
                            rejected.insert(command.command_digest);
                        }
                    }
                }
            }
        }
    }
}
