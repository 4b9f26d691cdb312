//! The permit: are these exact three processes ready, under one policy, with sound clocks?
//!
//! A [`Coordinator`] runs rounds, and each silo's [`Receiver`] answers them and holds the lease.
//! `docs/permit.md` maps each rule to its code and its test.

mod call;
mod coordinator;
mod fanout;
mod guard;
mod hinter;
mod inbound;
mod receiver;
mod registry;
mod replay;
mod situation;
mod state;

pub use call::{Call, Context};
pub use coordinator::{ACTIVATION_SPACING, Action, Coordinator, DRAIN, REVOKE, RoundEnd};
pub use guard::Sample;
pub use hinter::Hinter;
pub use inbound::Inbound;
pub use receiver::Receiver;
pub use registry::{Task, TaskRegistry};
pub use situation::{Peer, Situation};
pub use state::{Absence, PermitState, Tenure};
