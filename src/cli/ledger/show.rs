//! `trilease ledger show` and `history`.

use std::ffi::OsString;
use std::io::{self, Write};

use trilease_ledger::{AUDIT_TENANT, AuditContent, Entry, Order, Query, key_stream};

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
    /// Prints a line for each record, and says whether there was any.
    fn print(
        &self,
        client: &Client,
        query: Query,
        line: impl Fn(&Entry) -> anyhow::Result<String>,
    ) -> anyhow::Result<bool> {
        let order = if self.newest { Order::Newest } else { Order::Oldest };
        let mut any = false;
        client.each(&with("/records", &Query { order, ..query })?, self.limit, |entry| {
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
            Ok(io::stdout().write_all(&entry.content.0)?)
        } else {
            print(&entry)
        };
    }
    let query =
        Query { tenant: args.tenant, stream: args.stream, shard: args.shard, ..Query::default() };
    let any =
        args.listing.print(client, query, |Entry { receipt, content, principal_id, .. }| {
            let text = String::from_utf8_lossy(&content.0);
            let preview: String = text.chars().take(PREVIEW).collect();
            Ok(format!(
                "{}  {}  {} #{}  by {}  {preview:?}{}",
                receipt.committed_at,
                receipt.record_id,
                receipt.stream_id.escape_debug(),
                receipt.stream_sequence,
                principal_id.escape_debug(),
                if preview.len() < text.len() { "..." } else { "" },
            ))
        })?;
    if !any {
        eprintln!("No records.");
    }
    Ok(())
}

pub fn history(client: &Client, args: History) -> anyhow::Result<()> {
    let stream = Some(key_stream(args.db, args.key.as_encoded_bytes()));
    let query = Query { tenant: Some(AUDIT_TENANT.into()), stream, ..Query::default() };
    let any = args.listing.print(client, query, |Entry { receipt, content, .. }| {
        let AuditContent { change, by, .. } = serde_json::from_slice(&content.0)?;
        Ok(format!(
            "{}  {change:<6}  by {}  {}",
            receipt.committed_at,
            by.escape_debug(),
            receipt.record_id
        ))
    })?;
    if !any {
        eprintln!(
            "No changes are recorded. Keys are audited from `trilease policy set --audit PREFIX` on."
        );
    }
    Ok(())
}
