use std::time::Duration;

use trilease_control::clock::Moment;
use trilease_control::permit::{Absence, Inbound, Peer, PermitState, Receiver, Sample, Situation};
use trilease_wire::Status::*;
use trilease_wire::*;

use crate::bench::{self, *};

const NANO: Duration = Duration::from_nanos(1);

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// B's receiver, with clocks that the test moves.
struct Silo {
    receiver: Receiver,
    now: Duration,
    wall_ahead: Duration,
    wall_behind: Duration,
    width: Duration,
    nonces: u64,
}

impl Silo {
    fn new() -> Self {
        let mut receiver = receiver(B);
        receiver.handle_tick(sample(Duration::ZERO));
        let [now, wall_ahead, wall_behind, width] = [Duration::ZERO; 4];
        Self { receiver, now, wall_ahead, wall_behind, width, nonces: 0 }
    }

    /// With the permit of round 1, prepared at time zero.
    fn with_permit() -> Self {
        let mut silo = Self::new();
        let proof = silo.prove(1);
        assert_eq!(silo.grant(proof), AcceptedActive);
        silo
    }

    fn sample(&self) -> Sample {
        let middle = sample(self.now + self.width / 2);
        Sample {
            before: Moment::ZERO + self.now,
            wall: middle.wall + self.wall_ahead - self.wall_behind,
            after: Moment::ZERO + self.now + self.width,
        }
    }

    fn stamp(&mut self) -> Stamp {
        self.nonces += 1;
        stamp(self.nonces, self.now)
    }

    fn change(&mut self, change: impl FnOnce(&mut Situation)) {
        let mut situation = situation(B);
        change(&mut situation);
        self.receiver.handle_situation(situation);
    }

    fn send_prepare(&mut self, request: PrepareRequest) -> PrepareOutcome {
        let request = KEY.sign(request).unwrap();
        self.receiver.handle_prepare(&request, self.sample(), request.stamp.nonce, &KEY)
    }

    fn prepare(&mut self, round: Round) -> PrepareOutcome {
        let stamp = self.stamp();
        self.send_prepare(prepare(round, stamp))
    }

    fn prove(&mut self, number: u64) -> Signed<ReadyProof> {
        match self.prepare(round(A, number)) {
            PrepareOutcome::Ready(proof) => proof,
            refused => panic!("{refused:?}"),
        }
    }

    fn send_grant(&mut self, request: GrantRequest) -> Status {
        self.receiver.handle_grant(&KEY.sign(request).unwrap(), self.sample()).status()
    }

    fn grant(&mut self, proof: Signed<ReadyProof>) -> Status {
        let stamp = self.stamp();
        self.send_grant(grant(proof, binding(C, 1), stamp))
    }

    fn send_revoke(&mut self, request: RevokeRequest) -> RevokeOutcome {
        self.receiver.handle_revoke(&KEY.sign(request).unwrap(), self.sample())
    }

    fn revoke(&mut self, number: u64, granted: u64) -> RevokeOutcome {
        let stamp = self.stamp();
        self.send_revoke(revoke(round(A, number), round(A, granted), stamp))
    }

    fn hint(&mut self, sender: Binding, stamp: Stamp) -> Status {
        let hint = KEY.sign(RefreshHint { terms: TERMS, sender, seen: Seen::Nothing, stamp });
        let screened = self.receiver.screen_hint(&hint.unwrap(), self.sample());
        screened.map_or_else(|it| RefreshOutcome::Refused(it).status(), |()| HintAcknowledged)
    }

    /// The statuses of a prepare, a grant, a revoke and a hint from A, each with a stamp of `stamp`.
    fn all_four(&mut self, mut stamp: impl FnMut(&mut Self) -> Stamp) -> [Status; 4] {
        let stamps = [(); 4].map(|()| stamp(self));
        let never_given = Self::new().prove(99);
        [
            self.send_prepare(prepare(round(A, 98), stamps[0])).status(),
            self.send_grant(grant(never_given, binding(C, 1), stamps[1])),
            self.send_revoke(revoke(round(A, 99), round(A, 99), stamps[2])).status(),
            self.hint(binding(A, 1), stamps[3]),
        ]
    }

    fn absence(&mut self) -> Option<Absence> {
        self.receiver.handle_tick(self.sample());
        match self.receiver.permit() {
            PermitState::Held { .. } => None,
            PermitState::Absent(why) => Some(why),
        }
    }
}

const UNHINDERED: [Status; 4] = [Ready, StaleChallenge, StaleChallenge, HintAcknowledged];

fn held(until_ms: u64, revision: u64, continuous: bool) -> PermitState {
    PermitState::Held { until: Moment::ZERO + ms(until_ms), revision, continuous }
}

#[test]
fn a_challenge_can_be_granted_for_under_10_s() {
    for (age, status) in [(ms(10_000) - NANO, AcceptedActive), (ms(10_000), StaleChallenge)] {
        let mut silo = Silo::new();
        let proof = silo.prove(1);
        silo.now = age;
        assert_eq!(silo.grant(proof), status);
    }
}

#[test]
fn a_lease_lasts_under_15_s_from_its_prepare_however_late_the_grant() {
    let mut silo = Silo::new();
    let proof = silo.prove(1);
    silo.now = ms(9_000);
    silo.grant(proof);
    assert_eq!(silo.receiver.permit(), held(15_000, 1, false));
    silo.now = ms(15_000) - NANO;
    assert_eq!(silo.absence(), None);
    silo.now = ms(15_000);
    assert_eq!(silo.absence(), Some(Absence::Expired));
}

#[test]
fn a_renewal_is_continuous_only_if_accepted_before_the_lease_ends() {
    for (at, continuous) in [(ms(15_000) - NANO, true), (ms(15_000), false)] {
        let mut silo = Silo::with_permit();
        silo.now = ms(14_000);
        let proof = silo.prove(2);
        silo.now = at;
        silo.grant(proof);
        assert_eq!(silo.receiver.permit(), held(29_000, 2, continuous));
    }
}

#[test]
fn only_the_latest_challenge_can_be_granted_and_only_once() {
    let mut silo = Silo::new();
    let (first, second) = (silo.prove(1), silo.prove(1));
    assert_eq!([first.sequence.get(), second.sequence.get()], [1, 2]);
    assert_eq!(silo.grant(first), StaleChallenge);
    assert_eq!(silo.grant(second), AcceptedActive);
    assert_eq!(silo.grant(second), StaleChallenge);
}

#[test]
fn with_local_reads_off_a_grant_is_accepted_cold() {
    let mut silo = Silo::new();
    silo.change(|situation| situation.local_reads = false);
    let proof = silo.prove(1);
    assert_eq!(silo.grant(proof), AcceptedCold);
    assert_eq!(silo.absence(), Some(Absence::LocalReadsOff));
}

#[test]
fn a_permit_does_not_come_back_when_local_reads_do() {
    let mut silo = Silo::with_permit();
    silo.change(|situation| situation.local_reads = false);
    silo.change(|_| {});
    assert_eq!(silo.absence(), Some(Absence::Expired));
    let proof = silo.prove(2);
    assert_eq!(silo.grant(proof), AcceptedActive);
    assert!(matches!(silo.receiver.permit(), PermitState::Held { continuous: false, .. }));
}

#[test]
fn a_revoke_takes_exactly_the_round_and_the_grant_that_it_names() {
    use RevokeEffect::*;
    for (named, outcome, absence, later_grant) in [
        ((3, 3), RevokeOutcome::Refused(RevokeRefusal::StaleChallenge), None, AcceptedActive),
        ((2, 2), RevokeOutcome::Revoked(PendingRemoved), None, StaleChallenge),
        ((1, 1), RevokeOutcome::Revoked(LeaseWithdrawn), Some(Absence::Revoked), AcceptedActive),
        ((2, 1), RevokeOutcome::Revoked(Both), Some(Absence::Revoked), StaleChallenge),
    ] {
        let mut silo = Silo::with_permit();
        let proof = silo.prove(2);
        assert_eq!(silo.revoke(named.0, named.1), outcome);
        assert_eq!(silo.absence(), absence);
        assert_eq!(silo.grant(proof), later_grant);
    }
}

#[test]
fn a_request_that_names_another_silo_or_run_is_rejected() {
    let mut silo = Silo::with_permit();
    let proof = silo.prove(2);
    let [s1, s2, s3, s4, s5, s6] = [(); 6].map(|()| silo.stamp());
    let other_run = PrepareRequest { address: binding(B, 2).address, ..prepare(round(A, 3), s1) };
    assert_eq!(silo.send_prepare(other_run).status(), Rejected);
    let other_slot = PrepareRequest { target: C, ..prepare(round(A, 3), s2) };
    assert_eq!(silo.send_prepare(other_slot).status(), Rejected);
    assert_eq!(silo.send_grant(grant(proof, binding(C, 2), s3)), Rejected);
    let for_c = GrantRequest { target: C, ..grant(proof, binding(C, 1), s4) };
    assert_eq!(silo.send_grant(for_c), Rejected);
    let other_run = RevokeRequest { target: binding(B, 2), ..revoke(round(A, 2), round(A, 1), s5) };
    assert_eq!(silo.send_revoke(other_run).status(), Rejected);
    assert_eq!(silo.hint(binding(C, 2), s6), Rejected);
    assert_eq!(silo.absence(), None);
    assert_eq!(silo.grant(proof), AcceptedActive);
}

#[test]
fn a_silo_restarted_at_the_same_address_takes_no_grant_of_its_last_run() {
    let old_proof = Silo::new().prove(1);
    let mut silo = Silo::new();
    let new_run = Binding { runtime_id: id(77), ..binding(B, 1) };
    silo.receiver = Receiver::new(new_run, SCOPE, situation(B));
    silo.prove(1);
    assert_eq!(silo.grant(old_proof), Rejected);
}

#[test]
fn a_silo_is_ready_only_when_started_and_linked_to_both_peers() {
    let not_ready = [NotReady, NotReady, StaleChallenge, NotReady];
    let mut silo = Silo::new();
    silo.change(|situation| situation.started = false);
    assert_eq!(silo.all_four(Silo::stamp), not_ready);
    silo.change(|situation| situation.peers[2] = None);
    assert_eq!(silo.all_four(Silo::stamp), not_ready);
    silo.change(|_| ());
    assert_eq!(silo.all_four(Silo::stamp), UNHINDERED);
}

#[test]
fn another_policy_hash_or_revision_withdraws_the_permit_and_mismatches() {
    let changes: [fn(&mut Situation); 2] =
        [|it| it.policy_revision = 2, |it| it.policy_hash = Digest::from_bytes([3; 32])];
    for change in changes {
        let mut silo = Silo::with_permit();
        silo.change(change);
        assert_eq!(silo.absence(), Some(Absence::PolicyChanged));
        assert_eq!(silo.all_four(Silo::stamp), [PolicyMismatch; 4]);
    }
}

#[test]
fn a_lost_link_keeps_the_permit_and_a_restarted_peer_ends_it() {
    let mut silo = Silo::with_permit();
    silo.change(|situation| situation.peers[2] = None);
    assert_eq!(silo.absence(), None);
    silo.change(|it| {
        it.peers[2] = Some(Peer { binding: binding(C, 2), started: false, draining: false })
    });
    assert_eq!(silo.absence(), Some(Absence::CohortChanged));
}

#[test]
fn only_the_leader_replaces_the_leaders_challenge() {
    let mut silo = Silo::new();
    assert_eq!(silo.prepare(round(C, 1)).status(), Ready);
    let proof = silo.prove(2);
    assert_eq!(silo.prepare(round(C, 3)).status(), Busy);
    assert_eq!(silo.grant(proof), AcceptedActive);
    assert_eq!(silo.prepare(round(C, 4)).status(), Ready);
}

#[test]
fn a_stop_or_a_drain_withdraws_and_closes() {
    let ends: [fn(&mut Silo); 2] =
        [|silo| silo.receiver.handle_stop(), |silo| silo.change(|it| it.draining = true)];
    for end in ends {
        let mut silo = Silo::with_permit();
        end(&mut silo);
        assert_eq!(silo.receiver.permit(), PermitState::Absent(Absence::Stopped));
        assert_eq!(silo.all_four(Silo::stamp), [Closed; 4]);
    }
}

#[test]
fn a_sample_wider_than_100_ms_is_cold_until_the_next_round() {
    let mut silo = Silo::with_permit();
    silo.width = ms(100);
    assert_eq!(silo.absence(), None);
    silo.width += NANO;
    assert_eq!(silo.absence(), Some(Absence::WideSample));
    assert_eq!(silo.all_four(Silo::stamp), [NotReady, NotReady, Rejected, NotReady]);
    silo.width = Duration::ZERO;
    let proof = silo.prove(2);
    silo.grant(proof);
    assert_eq!(silo.receiver.permit(), held(15_000, 2, false));
}

#[test]
fn drift_over_250_ms_either_way_closes_control_for_good() {
    let steps: [fn(&mut Silo, Duration); 2] =
        [|silo, by| silo.wall_ahead = by, |silo, by| silo.wall_behind = by];
    for step in steps {
        let mut silo = Silo::with_permit();
        // Drift is measured at the sample's midpoint.
        silo.width = ms(100);
        step(&mut silo, ms(250));
        assert_eq!(silo.absence(), None);
        step(&mut silo, ms(250) + NANO);
        assert_eq!(silo.absence(), Some(Absence::ClockGuardClosed));
        step(&mut silo, Duration::ZERO);
        assert_eq!(silo.all_four(Silo::stamp), [Closed; 4]);
    }
}

#[test]
fn nothing_moves_the_baseline() {
    let mut silo = Silo::with_permit();
    silo.wall_ahead = ms(200);
    silo.width = ms(500);
    assert_eq!(silo.absence(), Some(Absence::WideSample));
    silo.width = Duration::ZERO;
    silo.receiver.handle_failure();
    let proof = silo.prove(2);
    assert_eq!(silo.grant(proof), AcceptedActive);
    silo.wall_ahead = ms(251);
    assert_eq!(silo.absence(), Some(Absence::ClockGuardClosed));
}

#[test]
fn a_wide_first_sample_is_not_the_baseline() {
    let mut receiver = receiver(B);
    receiver.handle_tick(Sample { after: Moment::ZERO + ms(9_000), ..sample(ms(0)) });
    receiver.handle_tick(sample(ms(9_000)));
    assert!(!receiver.is_closed());
}

#[test]
fn a_request_is_fresh_within_30_s_either_way_inclusive() {
    let rejected = [Rejected; 4];
    for (off_ms, statuses) in
        [(-30_001, rejected), (-30_000, UNHINDERED), (30_000, UNHINDERED), (30_001, rejected)]
    {
        let skewed = |silo: &mut Silo| {
            let stamp = silo.stamp();
            Stamp { sent_unix_ms: stamp.sent_unix_ms + off_ms, ..stamp }
        };
        assert_eq!(Silo::new().all_four(skewed), statuses);
    }
}

#[test]
fn a_nonce_is_kept_for_61_s() {
    let mut silo = Silo::with_permit();
    let used = |silo: &mut Silo| stamp(1, silo.now);
    silo.now = ms(61_000) - NANO;
    assert_eq!(silo.all_four(used), [Replay; 4]);
    silo.now = ms(61_000);
    assert_eq!(silo.all_four(used), [Ready, Replay, Replay, Replay]);
}

#[test]
fn each_origin_has_128_nonces_and_no_live_one_is_evicted() {
    let mut silo = Silo::new();
    assert!((0..32).all(|_| silo.all_four(Silo::stamp) == UNHINDERED));
    assert_eq!(silo.all_four(Silo::stamp), [Capacity; 4]);
    assert_eq!(silo.hint(binding(A, 1), stamp(1, silo.now)), Replay);
    assert_eq!(silo.hint(binding(C, 1), stamp(1, silo.now)), HintAcknowledged);
    assert_eq!(silo.receiver.nonces(), [128, 0, 1]);
    silo.now = ms(61_000);
    assert_eq!(silo.all_four(Silo::stamp), UNHINDERED);
}

#[test]
fn only_an_authentic_request_from_its_own_origin_is_opened() {
    let request = prepare(round(A, 1), bench::stamp(1, ms(0)));
    let bytes = KEY.sign(request).unwrap().encode();
    assert!(Inbound::open(&KEY, A, &bytes).is_some());
    assert_eq!(Inbound::open(&KEY, C, &bytes), None);
    assert_eq!(Inbound::open(&KEY, A, &bytes[1..]), None);
    let foreign = Authenticator::new(&[8; 32], SCOPE).unwrap().sign(request).unwrap().encode();
    assert_eq!(Inbound::open(&KEY, A, &foreign), None);
    assert_eq!(Inbound::open(&KEY, A, &Silo::new().prove(1).encode()), None);
}
