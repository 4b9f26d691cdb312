//! The real Trilease silo on a simulated network, disk and clock, and the checks that judge it.
//!
//! [`run()`] plays a [`Scenario`] and gives a [`Report`]. [`history`] stands alone, and also judges
//! the clients of real processes.

mod check;
mod coverage;
mod fault;
pub mod history;
mod journal;
mod machine;
mod network;
mod resp;
mod run;
pub mod scenario;
mod shrink;
mod supervisor;
mod time;
mod timeline;
mod workload;
mod world;

pub use coverage::Coverage;
pub use journal::{Failure, print_events};
pub use run::{Report, run};
pub use scenario::Scenario;
pub use shrink::shrink;
pub use timeline::Timeline;
