//! `trilease ledger show` and `history`.

use std::ffi::OsString;
use std::io::{self, Write};

use trilease_ledger::{AuditContent, Entry, KeySummary, Order, ProjectionStatus, Query};

use super::client::{Client, named, with};
use super::{print, say};

/// Characters of content that a listing shows.
const PREVIEW: usize = 60;

/// Show one record in full, or list a stream or a shard.
#[derive(clap::Args)]
pub struct Records {
    /// A record's id. Without one, lists records.
    #[arg(conflicts_with_all = ["stream", "shard", "tenant", "limit", "newest"])]
    record: Option<String>,
    /// Write only the record's content, byte for byte.
    #[arg(long, requires = "record")]
    content: bool,
    /// List this stream.
    #[arg(long, conflicts_with = "shard")]
    stream: Option<String>,
    /// List this shard [default: 0].
    #[arg(long)]
    shard: Option<u16>,
    /// The tenant [default: the token's own].
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

/// Say who changed an audited key, and when.
#[derive(clap::Args)]
pub struct History {
    /// The key.
    key: OsString,
    /// Its database.
    #[arg(long, default_value_t = 0)]
    db: u8,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
struct Listing {
    /// Begin with the newest.
    #[arg(long)]
    newest: bool,
    /// List at most so many.
    #[arg(long, short = 'n')]
    limit: Option<usize>,
    /// Print each record in full, as a line of JSON.
    #[arg(long)]
    json: bool,
}

impl Listing {
    fn order(&self) -> Order {
        if self.newest { Order::Newest } else { Order::Oldest }
    }

    /// Prints a line for each record, and says whether there was any.
    fn print(
        &self,
        client: &Client,
        path: &str,
        line: impl Fn(&Entry) -> anyhow::Result<String>,
    ) -> anyhow::Result<bool> {
        let mut any = false;
        client.each(path, self.limit, |entry| {
            any = true;
            say(if self.json { serde_json::to_string(&entry)? } else { line(&entry)? })
        })?;
        Ok(any)
    }
}

pub fn records(client: &Client, args: Records) -> anyhow::Result<()> {
    if let Some(id) = &args.record {
        let entry: Entry = client.get(&named("/records", id))?;
        return if args.content {
            if let Some(erased) = &entry.tombstone {
                anyhow::bail!("its content was erased at {}", erased.tombstone.erased_at);
            }
            Ok(io::stdout().write_all(&entry.content.0)?)
        } else {
            print(&entry)
        };
    }
    let Records { tenant, stream, shard, listing, .. } = args;
    let query = Query { tenant, stream, shard, order: listing.order(), ..Query::default() };
    let any = listing.print(client, &with("/records", &query)?, |entry| {
        let Entry { receipt, content, principal_id, tombstone, .. } = entry;
        let text = String::from_utf8_lossy(&content.0);
        let preview: String = text.chars().take(PREVIEW).collect();
        let shown = match tombstone {
            Some(erased) => format!("erased: {}", erased.tombstone.reason.escape_debug()),
            None if preview.len() < text.len() => format!("{preview:?}..."),
            None => format!("{preview:?}"),
        };
        Ok(format!(
            "{}  {}  {} #{}  by {}  {shown}",
            receipt.committed_at,
            receipt.record_id,
            receipt.stream_id.escape_debug(),
            receipt.stream_sequence,
            principal_id.escape_debug(),
        ))
    })?;
    if !any {
        eprintln!("No records.");
    }
    Ok(())
}

pub fn history(client: &Client, args: History) -> anyhow::Result<()> {
    let key = format!("keyHex={}&db={}", hex::encode(args.key.as_encoded_bytes()), args.db);
    let path = format!("{}&{key}", with("/history", &[("order", args.listing.order())])?);
    args.listing.print(client, &path, |Entry { receipt, content, tombstone, .. }| {
        if tombstone.is_some() {
            return Ok(format!("{}  erased  {}", receipt.committed_at, receipt.record_id));
        }
        let AuditContent { change, by, .. } = serde_json::from_slice(&content.0)?;
        Ok(format!(
            "{}  {change:<6}  by {}  {}",
            receipt.committed_at,
            by.escape_debug(),
            receipt.record_id
        ))
    })?;
    let KeySummary { status, changes } = client.get(&format!("/history/summary?{key}"))?;
    if status != ProjectionStatus::Active {
        eprintln!("Key history is {status}.");
    }
    let kinds: Vec<_> =
        changes.iter().map(|kind| format!("{} {}", kind.count, kind.change)).collect();
    if !kinds.is_empty() {
        eprintln!("In all: {}.", kinds.join(", "));
    } else {
        eprintln!(
            "No changes are recorded. Keys are audited from `trilease policy set --audit PREFIX` on."
        );
    }
    Ok(())
}
