//! Hands a history to porcupine in a form that it can search quickly.
//!
//! Each operation of unknown outcome would double the search. So one whose value was seen gets a
//! deadline, one that left no trace is dropped, and identical ones are tried in one order only.

use std::collections::BTreeMap;

use porcupine_rs::Model;

use super::{Access, Operation, Outcome, Value, Violation};

/// Reads, and writes, shown beside a culprit: enough to hold the one that it contradicts.
const CONTEXT: usize = 8;
/// Later than every call and return.
const END: i64 = i64::MAX - 2;

pub(super) fn check(operations: &[Operation]) -> Result<(), Box<Violation>> {
    for group in groups(operations) {
        if !linearizable(&group, END) {
            return Err(Box::new(first_violation(&group)));
        }
    }
    Ok(())
}

/// Splits operations into groups that share no key.
fn groups(operations: &[Operation]) -> Vec<Vec<&Operation>> {
    fn root<'a>(parents: &BTreeMap<&'a str, &'a str>, mut key: &'a str) -> &'a str {
        while let Some(parent) = parents.get(key) {
            key = parent;
        }
        key
    }
    let mut parents = BTreeMap::new();
    for pair in operations.iter().flat_map(|operation| operation.steps.windows(2)) {
        let (a, b) = (root(&parents, &pair[0].key), root(&parents, &pair[1].key));
        if a != b {
            parents.insert(a.max(b), a.min(b));
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for operation in operations {
        if let Some(step) = operation.steps.first() {
            groups.entry(root(&parents, &step.key)).or_default().push(operation);
        }
    }
    groups.into_values().collect()
}

fn first_violation(group: &[&Operation]) -> Violation {
    let mut returns: Vec<_> =
        group.iter().filter_map(|op| Some((op.returned?.order, *op))).collect();
    returns.sort_by_key(|(order, _)| *order);
    let (cut, culprit) = returns[returns.partition_point(|(order, _)| linearizable(group, *order))];
    let latest = |reads: bool| {
        let before = group.iter().rev().filter(|op| op.called.order < cut);
        before.filter(move |op| op.called != culprit.called && op.is_read() == reads).take(CONTEXT)
    };
    let mut context: Vec<_> = latest(true).chain(latest(false)).map(|op| (*op).clone()).collect();
    context.sort_by_key(|op| op.called);
    Violation { culprit: culprit.clone(), context }
}

/// Whether the group was linearizable as it stood at the point `cut`.
fn linearizable(group: &[&Operation], cut: i64) -> bool {
    let mut keys = BTreeMap::new();
    let mut entries = Vec::new();
    for operation in group.iter().filter(|operation| operation.called.order <= cut) {
        let returned = operation.returned.map(|mark| mark.order).filter(|order| *order <= cut);
        let (answers, return_time) = match (&operation.outcome, returned) {
            (Outcome::Refused, Some(_)) => continue,
            (Outcome::Done(answers), Some(order)) => (Some(answers.clone()), order),
            _ => (None, END + 2),
        };
        let steps = operation.steps.iter().map(|step| {
            let next = keys.len();
            (*keys.entry(&step.key).or_insert(next), step.access)
        });
        entries.push(Entry {
            client_id: Some(operation.client),
            call_time: operation.called.order,
            return_time,
            op: Event::Operation(Attempt { steps: steps.collect(), answers, turn: None }),
            metadata: None,
        });
    }
    settle_unknowns(&mut entries, keys.len());
    assign_turns(&mut entries);
    let (call_time, return_time) = (END, END + 1);
    entries.push(Entry { client_id: None, call_time, return_time, op: Event::End, metadata: None });
    porcupine_rs::check_operations(&entries)
}

/// What a history shows of one key.
#[derive(Clone, Default)]
struct Evidence {
    /// Some step depends on the key's value without showing it.
    opaque: bool,
    writers: BTreeMap<Value, usize>,
    /// The earliest return of an operation that saw each value.
    seen: BTreeMap<Value, i64>,
}

fn gather(entries: &[Entry], keys: usize) -> Vec<Evidence> {
    let mut evidence = vec![Evidence::default(); keys];
    for entry in entries {
        let Event::Operation(attempt) = &entry.op else { continue };
        for (position, (key, access)) in attempt.steps.iter().enumerate() {
            let evidence = &mut evidence[*key];
            evidence.opaque |= matches!(access, Access::Increment | Access::Replace { .. });
            if let Access::Set(value) | Access::Swap(value) = access {
                *evidence.writers.entry(*value).or_default() += 1;
            }
            let answer = attempt.answers.as_ref().and_then(|answers| *answers.get(position)?);
            if let (Access::Get | Access::Swap(_) | Access::Take, Some(value)) = (access, answer) {
                let first = evidence.seen.entry(value).or_insert(entry.return_time);
                *first = entry.return_time.min(*first);
            }
        }
    }
    evidence
}

fn settle_unknowns(entries: &mut Vec<Entry>, keys: usize) {
    let evidence = gather(entries, keys);
    entries.retain_mut(|entry| {
        let Event::Operation(Attempt { steps, answers: None, .. }) = &entry.op else { return true };
        let mut matters = false;
        for (key, access) in steps {
            let evidence = &evidence[*key];
            match access {
                Access::Get => {}
                Access::Set(value) | Access::Swap(value) if !evidence.opaque => {
                    let Some(seen) = evidence.seen.get(value) else { continue };
                    matters = true;
                    if evidence.writers[value] == 1 && *seen > entry.call_time {
                        entry.return_time = entry.return_time.min(*seen);
                    }
                }
                _ => matters = true,
            }
        }
        matters
    });
}

/// Chains the answered operations of each pipeline, and identical unknown operations.
fn assign_turns(entries: &mut [Entry]) {
    let mut chains: Vec<Vec<usize>> = Vec::new();
    let mut twins = BTreeMap::<_, Vec<usize>>::new();
    let mut pipelines = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        let Event::Operation(attempt) = &entry.op else { continue };
        if attempt.answers.is_some() {
            let (chain, busy_until) = pipelines.entry(entry.client_id).or_insert((0, i64::MIN));
            if entry.call_time > *busy_until {
                *chain = chains.len();
                chains.push(Vec::new());
            }
            *busy_until = entry.return_time.max(*busy_until);
            chains[*chain].push(index);
        } else if entry.return_time > END {
            twins.entry(attempt.steps.clone()).or_default().push(index);
        }
    }
    for (chain, members) in
        chains.into_iter().chain(twins.into_values()).filter(|it| it.len() > 1).enumerate()
    {
        for (position, index) in members.iter().enumerate() {
            if let Event::Operation(attempt) = &mut entries[*index].op {
                attempt.turn = Some(Turn { chain, position, last: position + 1 == members.len() });
            }
        }
    }
}

type Entry = porcupine_rs::Operation<Store>;

#[derive(Clone, Debug)]
enum Event {
    Operation(Attempt),
    /// Follows every return. An unknown operation placed after it never happened.
    End,
}

#[derive(Clone, Debug)]
struct Attempt {
    steps: Vec<(usize, Access)>,
    answers: Option<Vec<Option<Value>>>,
    turn: Option<Turn>,
}

/// A place in a chain of operations that may only take effect in order.
#[derive(Clone, Copy, Debug)]
struct Turn {
    chain: usize,
    position: usize,
    last: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Store {
    /// By key, with no absent key at the end, so that equal stores compare equal.
    values: Vec<Option<Value>>,
    /// The next position of each chain that is under way.
    turns: BTreeMap<usize, usize>,
    ended: bool,
}

impl Store {
    fn attempt(&mut self, attempt: &Attempt) -> bool {
        if let Some(Turn { chain, position, last }) = attempt.turn {
            if self.turns.remove(&chain).unwrap_or(0) != position {
                return false;
            }
            if !last {
                self.turns.insert(chain, position + 1);
            }
        }
        attempt.steps.iter().enumerate().all(|(position, (key, access))| {
            let answer = self.access(*key, *access);
            matches!(access, Access::Set(_) | Access::Delete)
                || attempt.answers.as_ref().is_none_or(|told| told.get(position) == Some(&answer))
        })
    }

    fn access(&mut self, key: usize, access: Access) -> Option<Value> {
        let held = self.values.get(key).copied().flatten();
        let sum = Some(held.unwrap_or(0).wrapping_add(1));
        let (next, answer) = match access {
            Access::Get => return held,
            Access::Set(value) | Access::Swap(value) => (Some(value), held),
            Access::Delete | Access::Take => (None, held),
            Access::Increment => (sum, sum),
            Access::Replace { old, new } if held == old => (Some(new), Some(1)),
            Access::Replace { .. } => return Some(0),
        };
        self.values.resize(self.values.len().max(key + 1), None);
        self.values[key] = next;
        while self.values.pop_if(|value| value.is_none()).is_some() {}
        answer
    }
}

impl Model for Store {
    type State = Self;
    type Op = Event;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(state: &Self, event: &Event) -> (bool, Self) {
        match event {
            Event::Operation(attempt) if !state.ended => {
                let mut next = state.clone();
                (next.attempt(attempt), next)
            }
            _ => (true, Self { ended: true, ..Self::default() }),
        }
    }
}
