//! A three-node cache cluster whose reads are local and never stale.
//!
//! This library keeps a [`Cache`] of the application's own values inside its process. Once
//! [`invalidate`](Cache::invalidate) returns, no instance serves the old value.
//!
//! A process joins in one of two ways, and the cache is the same in both:
//!
//! - [`Attach`] connects any number of processes to a running cluster, through its Redis ports.
//! - `Silo::start` makes the process one of the three silos. It needs the `silo` feature, which is
//!   on by default. With `default-features = false` the library has no Raft, storage or HTTP.
//!
//! ```
//! use std::convert::Infallible;
//!
//! use trilease::{Attach, Silo};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let silos = Silo::start_local(&directory).await?;
//! let attached = Attach::to(silos.each_ref().map(Silo::address)).connect().await?;
//!
//! // Two instances of one cache, here in one process.
//! let [here, there] = [attached.cache("prices"), silos[0].cache("prices")].map(|cache| {
//!     cache.tags(|(shop, _): &(u32, String), _: &u64| vec![format!("shop {shop}")]).build()
//! });
//! let tea = (7, "tea".to_owned());
//! let price = |cents| move || async move { Ok::<_, Infallible>(cents) };
//! assert_eq!(here.get_or_load(&tea, price(250)).await?, 250);
//!
//! // While the write runs, no instance caches the key.
//! there.update(&tea, || async { /* commit to the database */ }).await?;
//! assert_eq!(here.get_or_load(&tea, price(300)).await?, 300);
//!
//! there.invalidate_tag("shop 7").await?;
//! assert_eq!(here.get(&tea).await?, None);
//! # Ok(()) }
//! ```

// The command is built from these. They are no part of the library's interface.
#[cfg(feature = "silo")]
#[doc(hidden)]
pub mod directory;
#[cfg(feature = "silo")]
#[doc(hidden)]
pub mod local;
#[cfg(feature = "silo")]
#[doc(hidden)]
pub mod node;

#[cfg(feature = "silo")]
pub mod ledger;

#[cfg(feature = "silo")]
mod effects;
#[cfg(feature = "silo")]
mod embedded;
#[cfg(feature = "silo")]
mod keys;

pub use trilease_cache::link::{Platform, Stream};
pub use trilease_cache::{
    Attach, AttachError, Attached, Cache, CacheBuilder, CacheKey, Error, Stats, UpdateError,
};
#[cfg(feature = "silo")]
pub use {
    directory::SetupError,
    embedded::Silo,
    keys::{Keys, KeysError},
    trilease_cluster::{Eviction, OperatorError, Policy, PolicyChange},
    trilease_cluster::{Fault, Permit, PermitChange, Revision, Unavailable},
};
