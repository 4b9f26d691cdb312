//! The Trilease silo: actors, QUIC mesh, Raft and disk.
//!
//! A [`Founding`] makes three [`SiloConfig`]s, and each runs as a [`Silo`] on a [`host::Host`].
//! Reads go through [`Silo::admit`], and writes through [`Silo::propose`].

mod backup;
mod barrier;
mod cache;
mod cohort;
mod command;
mod config;
mod defragment;
mod disk;
pub mod effects;
mod error;
mod founding;
mod freshness;
pub mod host;
mod key_feed;
mod ledger;
mod links;
mod log_time;
mod mesh;
mod operator;
pub mod permit;
mod policy;
mod proposer;
mod raft;
mod read;
mod replica;
mod silo;
mod situation;
mod space;
mod state;
mod status;
mod tasks;
mod vitals;

pub use backup::{Backup, Manifest};
pub use cache::{Permit, PermitChange, Revision};
pub use command::Operation;
pub use config::{DEFAULT_PROMISE, DEFAULT_SNAPSHOT_AFTER, SiloConfig};
pub use error::{Fault, Refusal, Unavailable};
pub use founding::{Founding, Member};
pub use key_feed::KeyListener;
pub use ledger::{Appended, CatchUpError, IssuedToken, LedgerError, LedgerSession};
pub use operator::{Action, ArbiterStatus, Flush, OperatorError, Order, Outcome};
pub use policy::{Eviction, Policy, PolicyChange};
pub use proposer::{Applied, MAX_OPERATION_BYTES, Pending};
pub use read::{Pass, View};
pub use silo::Silo;
pub use status::{Cold, Condition, Status};
pub use vitals::Vitals;
