//! Trilease's keys, values, expiry, eviction and fill tickets.
//!
//! [`Keyspace`] is a state machine with no I/O and no clock. Writes reach it as a [`Batch`] from
//! the log, so every silo applies the same ones with the same [`Stamp`]. Reads run against a shared
//! reference through a [`Reader`]. Both write their replies in the Redis protocol.

mod apply;
mod args;
mod batch;
mod command;
mod database;
mod eviction;
mod expiry;
mod feed;
mod float;
mod glob;
mod history;
mod keyspace;
pub mod limits;
mod purge;
mod reader;
mod reply;
mod snapshot;
mod table;
mod writer;

pub use args::{Args, Request, Span, integer};
pub use batch::{Batch, Origin};
pub use command::fills::{Turn, fill_patience};
pub use command::{COMMANDS, Command, Kind, Local};
pub use database::Db;
pub use feed::{Change, ChangeKind};
pub use glob::glob_matches;
pub use history::Watch;
pub use keyspace::{Keyspace, Limits, Stamp, Usage};
pub use purge::Purged;
pub use reader::{Findings, Reader, Use};
pub use reply::{Protocol, Refusal, Reply};
pub use snapshot::{Frozen, LoadError};
