//! Trilease's coherent in-process cache, and its link to a cluster.
//!
//! Applications use it through the `trilease` crate, which has the examples. A [`Cache`] holds the
//! application's own values; only invalidations travel. [`Attach`] joins any process to a running
//! cluster, and [`link`] is what a silo needs to hold caches itself and to serve attached ones.

mod attach;
mod builder;
mod cache;
mod error;
pub mod link;
mod stats;
mod store;

pub use attach::{Attach, Attached};
pub use builder::CacheBuilder;
pub use cache::{Cache, CacheKey};
pub use error::{AttachError, Error, UpdateError};
pub use stats::Stats;
