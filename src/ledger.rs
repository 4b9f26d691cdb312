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

pub use trilease_cluster::{Appended, CatchUpError, IssuedToken, LedgerError, LedgerSession};
pub use trilease_ledger::*;
