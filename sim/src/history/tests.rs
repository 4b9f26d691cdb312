use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

fn done(answer: impl Into<Option<Value>>) -> Outcome {
    Outcome::Done(vec![answer.into()])
}

/// A history of operations on one key, none overlapping another.
fn serial(operations: impl IntoIterator<Item = (Access, Outcome)>) -> History {
    let history = History::default();
    for (access, outcome) in operations {
        history.finish(history.call(0, vec![Step::new("k", access)]), outcome);
    }
    history
}

#[test]
fn a_stale_read_is_named_as_the_culprit() {
    let history = serial([
        (Access::Set(1), done(None)),
        (Access::Set(2), done(None)),
        (Access::Get, done(1)),
        (Access::Get, done(2)),
    ]);
    let violation = history.check().unwrap_err();
    assert_eq!(violation.culprit.outcome, done(1));
    assert_eq!(violation.context.len(), 2);
}

#[test]
fn a_read_beside_a_write_sees_either_value_but_never_goes_back() {
    for (first, second, legal) in
        [(None, None, true), (None, Some(1), true), (Some(1), None, false)]
    {
        let history = History::default();
        let write = history.call(0, vec![Step::set("k", 1)]);
        history.finish(history.call(1, vec![Step::get("k")]), done(first));
        history.finish(history.call(2, vec![Step::get("k")]), done(second));
        history.finish(write, done(None));
        assert_eq!(history.check().is_ok(), legal);
    }
}

#[test]
fn an_unknown_write_happens_late_or_never_but_not_early_or_twice() {
    let unknown = || (Access::Set(1), Outcome::Unknown);
    let read = |value: Option<Value>| (Access::Get, done(value));
    assert!(serial([unknown(), read(None)]).check().is_ok());
    assert!(serial([unknown(), read(None), read(Some(1))]).check().is_ok());
    assert!(serial([read(Some(1)), unknown()]).check().is_err());
    let twice = [unknown(), read(Some(1)), (Access::Delete, done(None)), read(Some(1))];
    assert!(serial(twice).check().is_err());
}

#[test]
fn a_refused_write_has_no_effect() {
    assert!(serial([(Access::Set(1), Outcome::Refused), (Access::Get, done(1))]).check().is_err());
}

#[test]
fn an_increment_is_neither_lost_nor_doubled() {
    for (total, legal) in [(0, false), (1, true), (61, true), (62, false)] {
        let unknowns = std::iter::repeat_n((Access::Increment, Outcome::Unknown), 60);
        let operations = [(Access::Increment, done(1))].into_iter().chain(unknowns);
        let history = serial(operations.chain([(Access::Get, done(total))]));
        assert_eq!(history.check().is_ok(), legal, "{total}");
    }
}

#[test]
fn a_read_of_two_keys_sees_all_of_a_write_or_none() {
    for (seen, legal) in
        [([None, None], true), ([Some(1), Some(1)], true), ([Some(1), None], false)]
    {
        let history = History::default();
        history.call(0, vec![Step::set("a", 1), Step::set("b", 1)]);
        let read = history.call(1, vec![Step::get("a"), Step::get("b")]);
        history.finish(read, Outcome::Done(seen.to_vec()));
        assert_eq!(history.check().is_ok(), legal);
    }
}

#[test]
fn a_pipeline_takes_effect_in_order() {
    for (reader, legal) in [(0, false), (1, true)] {
        let history = History::default();
        let write = history.call(0, vec![Step::set("k", 1)]);
        let read = history.call(reader, vec![Step::get("k")]);
        history.finish(write, done(None));
        history.finish(read, done(None));
        assert_eq!(history.check().is_ok(), legal);
    }
}

/// Tries every order of every subset that holds all the answered operations.
fn explainable(pending: &[Operation], held: Option<Value>) -> bool {
    let answered = || pending.iter().filter(|op| op.outcome != Outcome::Unknown);
    let Some(deadline) = answered().filter_map(|op| op.returned).min() else { return true };
    pending.iter().enumerate().filter(|(_, op)| op.called < deadline).any(|(index, op)| {
        let (next, answer) = match op.steps[0].access {
            Access::Get => (held, held),
            Access::Set(value) => (Some(value), None),
            Access::Swap(value) => (Some(value), held),
            Access::Delete => (None, None),
            Access::Take => (None, held),
            Access::Increment => (Some(held.unwrap_or(0) + 1), Some(held.unwrap_or(0) + 1)),
            Access::Replace { old, new } if old == held => (Some(new), Some(1)),
            Access::Replace { .. } => (held, Some(0)),
        };
        let rest = [&pending[..index], &pending[index + 1..]].concat();
        (op.outcome == Outcome::Unknown || op.outcome == done(answer)) && explainable(&rest, next)
    })
}

#[test]
fn the_shortcuts_agree_with_trying_every_order() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut verdicts = [0; 2];
    for _ in 0..4000 {
        let history = History::default();
        let mut open = Vec::new();
        for client in 0..6 {
            let (new, old) = (rng.random_range(1..4), Some(rng.random_range(0..3)));
            let old = old.filter(|value| *value > 0);
            let (access, answer) = match rng.random_range(0..12) {
                0..3 => (Access::Get, old),
                3..6 => (Access::Set(new), None),
                6..8 => (Access::Swap(new), old),
                8 => (Access::Delete, None),
                9 => (Access::Take, old),
                10 => (Access::Increment, Some(new)),
                _ => (Access::Replace { old, new }, Some(rng.random_range(0..2))),
            };
            open.push((history.call(client, vec![Step::new("k", access)]), answer));
            while !open.is_empty() && rng.random_bool(0.5) {
                let (call, answer) = open.swap_remove(rng.random_range(0..open.len()));
                history.finish(call, done(answer));
            }
        }
        let legal = explainable(&history.operations(), None);
        assert_eq!(history.check().is_ok(), legal, "{:#?}", history.operations());
        verdicts[usize::from(legal)] += 1;
    }
    assert!(verdicts.iter().all(|count| *count > 500), "{verdicts:?}");
}
