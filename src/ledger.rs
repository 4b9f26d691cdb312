//! The ledger: appends with receipts that anyone can verify.
//!
//! ```
//! use trilease::ledger::{Append, Token};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let [here, there, _third] = trilease::Silo::start_local(&directory).await?;
//! let token = std::fs::read_to_string(directory.path().join("silo0/secrets/admin.token"))?;
//! let [here, there] = [&here, &there].map(|silo| silo.ledger(&Token::from(token.as_str())));
//!
//! let order = Append::new("order-1", "orders", 0, "one coffee");
//! let first = here.append(order.clone()).await?;
//! first.signed.verify(&here.info().await?.store_keys[0])?;
//!
//! // A retry, through any silo, gets the first receipt.
//! assert_eq!(there.append(order).await?.signed, first.signed);
//! # Ok(()) }
//! ```
//!
//! A [`Projection`] derives state from the records, and a [`View`] holds that state:
//!
//! ```
//! use trilease::ledger::{Additions, Append, Contract, Count, Descriptor, Digest};
//! use trilease::ledger::{Projection, Receipt, Token, View};
//!
//! /// The bytes of content in each stream.
//! struct Sizes;
//!
//! impl Projection for Sizes {
//!     type Value = usize;
//!
//!     fn descriptor(&self) -> Descriptor {
//!         let (id, code_digest) = ("sizes".into(), Digest::of(b"sizes 1"));
//!         Descriptor { id, version: Count(1), code_digest, contract: Contract::Merge }
//!     }
//!
//!     fn map(&self, at: &Receipt, content: Option<&[u8]>) -> Result<Additions<usize>, String> {
//!         Ok(vec![(at.stream_id.clone().into(), content.map_or(0, <[u8]>::len))])
//!     }
//!
//!     fn combine(&self, held: usize, next: usize) -> usize {
//!         held + next
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! # let silos = trilease::Silo::start_local(&directory).await?;
//! # let token = std::fs::read_to_string(directory.path().join("silo0/secrets/admin.token"))?;
//! # let ledger = silos[0].ledger(&Token::from(token.as_str()));
//! let mut view = View::new(Sizes, ledger.source(None).await?);
//! ledger.append(Append::new("order-1", "orders", 0, "tea")).await?;
//! ledger.catch_up(&mut view).await?;
//!
//! let mut view = View::restore(Sizes, &view.snapshot())?;
//! ledger.append(Append::new("order-2", "orders", 1, "cake")).await?;
//! ledger.catch_up(&mut view).await?;
//! assert_eq!(view.get(b"orders")?, Some(7));
//! # Ok(()) }
//! ```

pub use trilease_cluster::{Appended, CatchUpError, IssuedToken, LedgerError, LedgerSession};
pub use trilease_ledger::*;
