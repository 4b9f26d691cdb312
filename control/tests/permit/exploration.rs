//! Every order in which two overlapping coordinators' requests can reach one receiver, any number
//! of times, as time passes and the actor fails.

use std::collections::BTreeSet;
use std::time::Duration;

use stateright::{Checker, Model, Property};
use trilease_control::clock::Moment;
use trilease_control::permit::{PermitState, Receiver, Sample};
use trilease_wire::*;

use crate::bench::*;

/// Time moves in steps that land on both of the receiver's edges, 10 s and 15 s.
const STEP: Duration = Duration::from_secs(5);
const LAST_STEP: u32 = 3;

/// The leader's round, and a deposed leader's.
const ORIGINS: [Slot; 2] = [A, C];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    receiver: Receiver,
    step: u32,
    /// By round: the proof that the receiver gave, and when.
    proofs: [Option<(Signed<ReadyProof>, Moment)>; 2],
    revoked: [bool; 2],
    /// The round that was last accepted.
    accepted: Option<usize>,
    /// What the last action was answered, and any rule that it broke.
    said: Option<String>,
    broken: BTreeSet<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Prepare(usize),
    /// A round, and which of two separately stamped copies.
    Grant(usize, u64),
    /// The round whose challenge it names, and the round whose grant.
    Revoke(usize, usize),
    Wait,
    WideSample,
    ActorFails,
}

struct Exploration {
    /// How many different requests may arrive, of the seven there are.
    requests: usize,
}

fn round_of(index: usize) -> Round {
    round(ORIGINS[index], index as u64 + 1)
}

impl State {
    fn sample(&self) -> Sample {
        sample(STEP * self.step)
    }

    fn require(&mut self, holds: bool, rule: &'static str) {
        if !holds {
            self.broken.insert(rule);
        }
    }

    fn prepare(&mut self, index: usize) -> String {
        let request = KEY.sign(prepare(round_of(index), stamp(0, Duration::ZERO))).unwrap();
        let outcome = self.receiver.handle_prepare(&request, self.sample(), id(1), &KEY);
        if let PrepareOutcome::Ready(proof) = outcome {
            let grows = self.proofs.iter().flatten().all(|old| old.0.sequence < proof.sequence);
            self.require(grows, "sequences grow");
            self.require(self.proofs[index].is_none(), "a request takes effect once");
            self.proofs[index] = Some((proof, self.sample().after));
        }
        outcome.status().to_string()
    }

    fn grant(&mut self, index: usize, copy: u64) -> Option<String> {
        let (proof, prepared_at) = self.proofs[index]?;
        let request = grant(proof, binding(C, 1), stamp(1 + copy, Duration::ZERO));
        let outcome = self.receiver.handle_grant(&KEY.sign(request).unwrap(), self.sample());
        if let GrantOutcome::Accepted { .. } = outcome {
            let latest = self.proofs.iter().flatten().all(|it| it.0.sequence <= proof.sequence);
            self.require(latest, "only the latest challenge is granted");
            self.require(self.accepted != Some(index), "a challenge is granted once");
            self.require(!self.revoked[index], "no grant after its acknowledged revoke");
            self.require(self.sample().after - prepared_at < 2 * STEP, "prepare age");
            self.accepted = Some(index);
        }
        Some(outcome.status().to_string())
    }

    fn revoke(&mut self, index: usize, granted: usize) -> String {
        let stamp = stamp(3 + granted as u64, Duration::ZERO);
        let request = KEY.sign(revoke(round_of(index), round_of(granted), stamp)).unwrap();
        let before = self.receiver.permit();
        let outcome = self.receiver.handle_revoke(&request, self.sample());
        let RevokeOutcome::Revoked(effect) = outcome else { return outcome.status().to_string() };
        self.revoked[index] |= effect != RevokeEffect::LeaseWithdrawn;
        self.revoked[granted] |= effect != RevokeEffect::PendingRemoved;
        let exact = self.accepted == Some(granted) || self.receiver.permit() == before;
        self.require(exact, "a revoke spares the lease of another grant");
        format!("{effect:?}")
    }

    fn permit_is_grounded(&self) -> bool {
        let PermitState::Held { until, .. } = self.receiver.permit() else { return true };
        self.accepted.is_some_and(|index| {
            let prepared_at = self.proofs[index].unwrap().1;
            !self.revoked[index] && until == prepared_at + 3 * STEP && self.sample().after < until
        })
    }
}

impl Model for Exploration {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let mut receiver = receiver(B);
        receiver.handle_tick(sample(Duration::ZERO));
        let (proofs, revoked, accepted, said, broken) = Default::default();
        vec![State { receiver, step: 0, proofs, revoked, accepted, said, broken }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend([Prepare(0), Prepare(1), Grant(0, 0), Grant(0, 1), Grant(1, 0)]);
        actions.extend([Revoke(0, 0), Revoke(1, 0), WideSample, ActorFails]);
        actions.extend((state.step < LAST_STEP).then_some(Wait));
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = State { said: None, ..state.clone() };
        match action {
            Action::Prepare(index) => next.said = Some(next.prepare(index)),
            Action::Grant(index, copy) => next.said = Some(next.grant(index, copy)?),
            Action::Revoke(index, granted) => next.said = Some(next.revoke(index, granted)),
            Action::Wait => {
                next.step += 1;
                next.receiver.handle_tick(next.sample());
            }
            Action::WideSample => {
                let sample = next.sample();
                next.receiver.handle_tick(Sample { after: sample.after + STEP, ..sample });
            }
            Action::ActorFails => next.receiver.handle_failure(),
        }
        // A step that changed nothing, such as a replay, leads nowhere new.
        (next.receiver != state.receiver || next.step != state.step || !next.broken.is_empty())
            .then_some(next)
    }

    fn within_boundary(&self, state: &State) -> bool {
        state.receiver.nonces().iter().sum::<usize>() <= self.requests
    }

    fn properties(&self) -> Vec<Property<Self>> {
        macro_rules! reaches {
            ($answer:literal) => {
                Property::sometimes($answer, |_, it: &State| it.said.as_deref() == Some($answer))
            };
        }
        vec![
            Property::always("no rule is broken", |_, it: &State| it.broken.is_empty()),
            Property::always("a permit is grounded", |_, it: &State| it.permit_is_grounded()),
            reaches!("Busy"),
            reaches!("AcceptedActive"),
            reaches!("StaleChallenge"),
            reaches!("PendingRemoved"),
            reaches!("LeaseWithdrawn"),
            reaches!("Both"),
        ]
    }
}

#[test]
fn no_order_of_four_requests_breaks_a_receivers_rules() {
    Exploration { requests: 4 }.checker().spawn_dfs().join().assert_properties();
}

#[test]
#[ignore = "explores a million states, which takes minutes"]
fn no_order_of_seven_requests_breaks_a_receivers_rules() {
    Exploration { requests: 7 }.checker().spawn_dfs().join().assert_properties();
}
