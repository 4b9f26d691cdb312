//! The schema: every object, field for field as it lies on the wire. The thirteenth type, the
//! digest, is a scalar of 32 bytes.
//!
//! A layout can hold mixes that the protocol forbids. The public types cannot, so a layout is valid
//! only if lifting it to a public type and lowering it again changes nothing.

use uuid::Uuid;

use crate::codec::{Malformed, Object, Put, Sink, Source, alias, objects, require};
use crate::status::{Effect, Role};
use crate::{Digest, Operation, Serial, SiloAddress, Slot, Status};

pub const VERSION: u8 = 1;

objects! {
    Binding = "physical-binding" {
        0 slot: Slot,
        1 node_id: Uuid [nonempty],
        2 incarnation: Uuid [nonempty],
        3 silo_address: SiloAddress,
        4 runtime_id: Uuid [nonempty],
        5 role: Role,
    }
    Header = "header" {
        0 version: u8 [known_version],
        1 operation: Operation,
        2 scope_hash: Digest [nonzero],
        3 policy_hash: Digest [nonzero],
        4 policy_revision: Serial,
        5 origin_slot: Slot,
        6 target_slot: Option<Slot>,
        7 coordinator_session_id: Uuid,
        8 round_nonce: Uuid,
        9 request_nonce: Uuid [nonempty],
        10 sent_unix_milliseconds: i64 [in_calendar],
    } [fits_operation]
    ReadyProof = "ready-proof" {
        0 version: u8 [known_version],
        1 scope_hash: Digest [nonzero],
        2 policy_hash: Digest [nonzero],
        3 policy_revision: Serial,
        4 origin_slot: Slot,
        5 coordinator_session_id: Uuid [nonempty],
        6 round_nonce: Uuid [nonempty],
        7 challenge_id: Uuid [nonempty],
        8 challenge_sequence: Serial,
        9 binding: Binding,
        10 status: Status,
        11 mac: Digest,
    }
    PrepareRequest = "prepare-request" {
        0 header: Header,
        1 expected_target_silo_address: SiloAddress,
        2 mac: Digest,
    }
    GrantRequest = "grant-request" {
        0 header: Header,
        1 grant_id: Uuid [nonempty],
        2 target_binding: Binding,
        3 slot0_proof: ReadyProof,
        4 slot1_proof: ReadyProof,
        5 slot2_proof: ReadyProof,
        6 mac: Digest,
    }
    RevokeRequest = "revoke-request" {
        0 header: Header,
        1 grant_id: Uuid [nonempty],
        2 target_binding: Binding,
        3 mac: Digest,
    }
    RefreshHint = "refresh-request" {
        0 header: Header,
        1 sender_binding: Binding,
        2 mac: Digest,
    }
    Correlation = "reply-correlation" {
        0 header: Header,
        1 signed_request_digest: Digest [nonzero],
    }
    PrepareReply = "prepare-reply" {
        0 correlation: Option<Correlation>,
        1 status: Status,
        2 proof: Option<ReadyProof>,
        3 mac: Digest,
    }
    GrantReply = "grant-reply" {
        0 correlation: Option<Correlation>,
        1 status: Status,
        2 grant_id: Uuid,
        3 accepted_binding: Option<Binding>,
        4 accepted_sequence: i64,
        5 mac: Digest,
    }
    RevokeReply = "revoke-reply" {
        0 correlation: Option<Correlation>,
        1 status: Status,
        2 grant_id: Uuid,
        3 effect: Effect,
        4 mac: Digest,
    }
    RefreshReceipt = "refresh-reply" {
        0 correlation: Option<Correlation>,
        1 status: Status,
        2 actual_coordinator_session_id: Uuid,
        3 current_round_nonce: Uuid,
        4 actual_coordinator_silo_address: Option<SiloAddress>,
        5 mac: Digest,
    }
}

pub const FLAT_PREPARE: PrepareReply =
    PrepareReply { correlation: None, status: Status::Rejected, proof: None, mac: Digest::ZERO };

pub const FLAT_GRANT: GrantReply = GrantReply {
    correlation: None,
    status: Status::Rejected,
    grant_id: Uuid::nil(),
    accepted_binding: None,
    accepted_sequence: 0,
    mac: Digest::ZERO,
};

pub const FLAT_REVOKE: RevokeReply = RevokeReply {
    correlation: None,
    status: Status::Rejected,
    grant_id: Uuid::nil(),
    effect: Effect::None,
    mac: Digest::ZERO,
};

pub const FLAT_REFRESH: RefreshReceipt = RefreshReceipt {
    correlation: None,
    status: Status::Rejected,
    actual_coordinator_session_id: Uuid::nil(),
    current_round_nonce: Uuid::nil(),
    actual_coordinator_silo_address: None,
    mac: Digest::ZERO,
};

pub fn nonempty(id: &Uuid) -> Result<(), Malformed> {
    require(!id.is_nil(), "must not be empty")
}

fn nonzero(digest: &Digest) -> Result<(), Malformed> {
    require(*digest != Digest::ZERO, "must not be all zero")
}

fn known_version(version: &u8) -> Result<(), Malformed> {
    require(*version == VERSION, "must be 1")
}

fn in_calendar(unix_ms: &i64) -> Result<(), Malformed> {
    let years_1_to_9999 = -62_135_596_800_000..=253_402_300_799_999;
    require(years_1_to_9999.contains(unix_ms), "must lie in the years 1 to 9999")
}

fn fits_operation(header: &Header) -> Result<(), Malformed> {
    let targeted = header.target_slot.is_some();
    let session = !header.coordinator_session_id.is_nil();
    let round = !header.round_nonce.is_nil();
    if header.operation == Operation::Refresh {
        require(!targeted, "a refresh header must have no target")?;
        require(session || !round, "a header that names a round must name its session")
    } else {
        require(targeted && session && round, "the header must name a target, session and round")
    }
}
