//! A fixed cluster, and the requests that a coordinator of it would send.

use std::sync::LazyLock;
use std::time::Duration;

use trilease_control::clock::Moment;
use trilease_control::permit::{Peer, Receiver, Sample, Situation};
use trilease_wire::*;
use uuid::Uuid;

pub const A: Slot = Slot::ALL[0];
pub const B: Slot = Slot::ALL[1];
pub const C: Slot = Slot::ALL[2];

pub const SCOPE: Digest = Digest::from_bytes([1; 32]);
pub const TERMS: Terms =
    Terms { scope: SCOPE, policy: Digest::from_bytes([2; 32]), revision: Serial::FIRST };

/// The wall time at which lease time is zero.
pub const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub static KEY: LazyLock<Authenticator> =
    LazyLock::new(|| Authenticator::new(&[7; 32], SCOPE).unwrap());

pub fn id(number: u64) -> Uuid {
    Uuid::from_u64_pair(1, number)
}

pub fn binding(slot: Slot, generation: u32) -> Binding {
    let number = slot.index() as u16;
    Binding {
        slot,
        node_id: id(number.into()),
        incarnation: id(9),
        address: SiloAddress::new(([127, 0, 0, 1], number).into(), generation).unwrap(),
        runtime_id: Uuid::from_u64_pair(generation.into(), number.into()),
    }
}

/// All three are linked and started, and A leads.
pub fn situation(own: Slot) -> Situation {
    let peer = |slot| Peer { binding: binding(slot, 1), started: true, draining: false };
    Situation {
        leader: Some(A),
        leadership: (own == A).then_some(1),
        policy_hash: TERMS.policy,
        policy_revision: 1,
        local_reads: true,
        started: true,
        draining: false,
        peers: Slot::ALL.map(|slot| (slot != own).then(|| peer(slot))),
    }
}

pub fn receiver(own: Slot) -> Receiver {
    Receiver::new(binding(own, 1), SCOPE, situation(own))
}

pub fn sample(since_start: Duration) -> Sample {
    let now = Moment::ZERO + since_start;
    Sample { before: now, wall: EPOCH + since_start, after: now }
}

pub fn stamp(nonce: u64, since_start: Duration) -> Stamp {
    Stamp { nonce: id(nonce), sent_unix_ms: (EPOCH + since_start).as_millis() as i64 }
}

pub fn round(origin: Slot, number: u64) -> Round {
    Round { terms: TERMS, origin, session: id(origin.index() as u64), nonce: id(number) }
}

/// A prepare for B.
pub fn prepare(round: Round, stamp: Stamp) -> PrepareRequest {
    PrepareRequest { round, target: B, address: binding(B, 1).address, stamp }
}

/// The grant that follows B's `proof`, with proofs from A and from `third`. Its id is its round's.
pub fn grant(proof: Signed<ReadyProof>, third: Binding, stamp: Stamp) -> GrantRequest {
    let of = |binding| *KEY.sign(ReadyProof { binding, ..*proof }).unwrap();
    let cohort = Cohort::new([of(binding(A, 1)), proof, of(third)]).unwrap();
    GrantRequest { cohort, target: B, grant: proof.round.nonce, stamp }
}

/// A revoke for B, of the challenge of `round` and the grant of `granted`.
pub fn revoke(round: Round, granted: Round, stamp: Stamp) -> RevokeRequest {
    RevokeRequest { round, target: binding(B, 1), grant: granted.nonce, stamp }
}
