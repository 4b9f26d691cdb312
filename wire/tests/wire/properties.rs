use std::fmt::Debug;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use trilease_wire::*;
use uuid::{NonNilUuid, Uuid};

use crate::vectors::{VECTORS, authenticator};

fn id() -> impl Strategy<Value = Uuid> {
    (1..=u128::MAX).prop_map(Uuid::from_u128)
}

fn serial() -> impl Strategy<Value = Serial> {
    (1..=i64::MAX as u64).prop_map(|number| Serial::new(number).unwrap())
}

fn slot() -> impl Strategy<Value = Slot> {
    select(&Slot::ALL)
}

fn address() -> impl Strategy<Value = SiloAddress> {
    // Weighted towards the groups that change an address's spelling.
    let group = prop_oneof![6 => Just(0), 1 => Just(0xffff), 1 => Just(0x5efe), 2 => any::<u16>()];
    let v6 = (prop::array::uniform8(group), any::<u16>(), 0..3u32)
        .prop_map(|(groups, port, zone)| SocketAddrV6::new(Ipv6Addr::from(groups), port, 0, zone));
    (prop_oneof![any::<SocketAddr>(), v6.prop_map(SocketAddr::V6)], 0..1u32 << 31)
        .prop_map(|(socket, generation)| SiloAddress::new(socket, generation).unwrap())
}

prop_compose! {
    fn stamp()(nonce in id(), sent_unix_ms in -62_135_596_800_000..=253_402_300_799_999i64) -> Stamp {
        Stamp { nonce, sent_unix_ms }
    }
}

prop_compose! {
    fn cohort()(
        (policy, revision) in (any::<[u8; 32]>().prop_map(Digest::from_bytes), serial()),
        (origin, session, nonce, incarnation) in (slot(), id(), id(), id()),
        silos in prop::array::uniform3((id(), id(), id(), address(), serial())),
    ) -> Cohort {
        let terms = Terms { scope: VECTORS.scope, policy, revision };
        let round = Round { terms, origin, session, nonce };
        let proofs = Slot::ALL.map(|slot| {
            let (node_id, runtime_id, challenge, address, sequence) = silos[slot.index()];
            let binding = Binding { slot, node_id, incarnation, address, runtime_id };
            *authenticator().sign(ReadyProof { round, challenge, sequence, binding }).unwrap()
        });
        Cohort::new(proofs).unwrap()
    }
}

fn refusal() -> impl Strategy<Value = Refusal> {
    use Refusal::*;
    select(&[Busy, NotReady, PolicyMismatch, Replay, Rejected, Closed, Capacity])
}

fn authentic_bytes() -> impl Strategy<Value = &'static [u8]> {
    let authentic = VECTORS.messages.iter().filter(|vector| vector.authentic);
    select(authentic.map(|vector| &vector.bytes[..]).collect::<Vec<_>>())
}

fn exchange<Q: Request<Outcome: PartialEq + Debug>>(request: Q, outcomes: &[Q::Outcome]) {
    let authenticator = authenticator();
    let sent = authenticator.sign(request).unwrap();
    let received = Signed::<Q>::decode(&sent.encode()).unwrap();
    assert_eq!(authenticator.authenticate(received), Some(sent));
    for &outcome in outcomes {
        let reply = authenticator.sign(received.reply(outcome)).unwrap().encode();
        assert_eq!(authenticator.outcome(&sent, &reply), Some(outcome));
    }
}

/// Whatever decodes is canonical, and only the original is authentic.
fn assert_strict(original: &[u8], changed: &[u8]) {
    if let Ok(message) = Message::decode(changed) {
        assert_eq!(message.encode(), changed);
        assert_eq!(message.is_authentic(&authenticator()), changed == original);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(512)
    })]

    #[test]
    fn every_exchange_survives_the_wire(
        cohort in cohort(), target in slot(), stamp in stamp(), grant in id(),
        refusal in refusal(), active: bool,
    ) {
        let (round, proof) = (cohort.round(), *cohort.proof(target));
        let (binding, sequence, address) = (proof.binding, proof.sequence, proof.binding.address);
        exchange(
            PrepareRequest { round, target, address, stamp },
            &[PrepareOutcome::Ready(proof), PrepareOutcome::Refused(refusal)],
        );
        exchange(GrantRequest { cohort, target, grant, stamp }, &[
            GrantOutcome::Accepted { active, binding, sequence },
            GrantOutcome::StaleChallenge,
            GrantOutcome::Refused(refusal),
        ]);
        exchange(RevokeRequest { round, target: binding, grant, stamp }, &[
            RevokeOutcome::Revoked(RevokeEffect::Both),
            RevokeOutcome::Refused(RevokeRefusal::StaleChallenge),
        ]);
        let session = round.session;
        for seen in [Seen::Nothing, Seen::Session(session), Seen::Round { session, round: grant }] {
            let current = NonNilUuid::new(round.nonce).filter(|_| active);
            exchange(RefreshHint { terms: round.terms, sender: binding, seen, stamp }, &[
                RefreshOutcome::Acknowledged { session, round: current, address },
                RefreshOutcome::Refused(refusal),
            ]);
        }
    }

    #[test]
    fn an_address_reads_back_from_its_spelling(address in address()) {
        prop_assert_eq!(address.to_string().parse(), Ok(address));
    }

    #[test]
    fn a_spliced_message_is_never_authentic(
        original in authentic_bytes(), at: Index, cut in 0..8usize,
        paste in prop::collection::vec(any::<u8>(), 0..8),
    ) {
        let start = at.index(original.len());
        let mut changed = original.to_vec();
        changed.splice(start..(start + cut).min(original.len()), paste);
        assert_strict(original, &changed);
    }
}

#[test]
fn every_byte_of_every_message_is_covered_by_its_mac_or_its_framing() {
    for vector in VECTORS.messages.iter().filter(|vector| vector.authentic) {
        for at in 0..vector.bytes.len() {
            let mut changed = vector.bytes.clone();
            changed[at] ^= 1 << (at % 8);
            assert_strict(&vector.bytes, &changed);
            assert!(Message::decode(&vector.bytes[..at]).is_err());
        }
    }
}

#[test]
fn input_over_the_cap_is_refused_unread() {
    let error = |length| Message::decode(&vec![0; length]).unwrap_err().to_string();
    assert_eq!(error(MAX_MESSAGE_BYTES + 1), "larger than 64 KiB");
    assert_ne!(error(MAX_MESSAGE_BYTES), "larger than 64 KiB");
}
