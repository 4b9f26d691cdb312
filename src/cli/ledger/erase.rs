//! `trilease ledger erase`.

use trilease_ledger::Erasure;
use ureq::http::Method;

use super::client::{Client, named};
use super::print;

/// Destroy a record's content on every silo, and print the signed erasure receipt and tombstone.
///
/// This cannot be undone. The record's receipt stays, and exports still verify.
#[derive(clap::Args)]
pub struct Args {
    /// The record's id.
    record: String,
    /// Why. It stays in the tombstone for good, so it must not repeat the content.
    #[arg(long)]
    reason: String,
}

pub fn run(client: &Client, Args { record, reason }: Args) -> anyhow::Result<()> {
    let path = format!("{}/erasure", named("/records", &record));
    print(&client.send::<Erasure>(Method::POST, &path, &serde_json::json!({ "reason": reason }))?)
}
