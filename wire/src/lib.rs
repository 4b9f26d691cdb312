//! Trilease's signed control messages: types, canonical bytes, MACs and reply matching.
//!
//! A message passes through three types. A body such as [`GrantRequest`] is plain data.
//! [`Signed`] adds a MAC and a valid shape, and is what [`Message::decode`] yields.
//! [`Authenticated`] is made only by an [`Authenticator`], and is what the state machines take.
//!
//! This crate does no I/O and reads no clock.

mod address;
mod authenticator;
mod binding;
mod codec;
mod digest;
mod layout;
mod message;
mod preimage;
mod proof;
mod reply;
mod request;
mod round;
mod signed;
mod slot;
mod status;

pub use address::SiloAddress;
pub use authenticator::{Authenticated, Authenticator, BadKey, Unsignable};
pub use binding::Binding;
pub use codec::{MAX_MESSAGE_BYTES, Malformed};
pub use digest::Digest;
pub use message::Message;
pub use preimage::{policy_hash, scope_hash};
pub use proof::{Cohort, ReadyProof};
pub use reply::{
    GrantOutcome, GrantReply, PrepareOutcome, PrepareReply, RefreshOutcome, RefreshReceipt,
    RevokeOutcome, RevokeReply,
};
pub use request::{GrantRequest, PrepareRequest, RefreshHint, Request, RevokeRequest};
pub use round::{Round, Seen, Serial, Stamp, Terms};
pub use signed::{Body, Signed};
pub use slot::{Slot, UnknownSlot};
pub use status::{Operation, Refusal, RevokeEffect, RevokeRefusal, Status};
