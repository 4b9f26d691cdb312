//! `trilease ledger append`.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::json;
use trilease_cluster::Appended;
use trilease_cluster::host::Host;
use trilease_ledger::limits::MAX_CONTENT;
use trilease_ledger::{APPEND_FAMILY, Append, Code, Count, Receipt, StreamHead};
use ureq::http::Method;

use super::client::{Client, Problem, with};

/// How often other writers may get in first before this one gives up.
const MAX_RACES: usize = 100;

/// Append a record to a stream, and print its signed receipt.
#[derive(clap::Args)]
pub struct Args {
    /// The stream. The first append creates it.
    stream: String,
    /// The content [default: standard input].
    text: Option<String>,
    /// Take the content from a file, byte for byte.
    #[arg(long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The idempotency key: running the same command again gives the first receipt [default: random].
    #[arg(long, visible_alias = "key", value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Append only if the stream is at this sequence [default: wherever it is].
    #[arg(long, value_name = "SEQUENCE")]
    expect: Option<u64>,
    /// The content's media type [default: application/octet-stream].
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Why the record is made [default: record].
    #[arg(long)]
    purpose: Option<String>,
    /// A fencing token: the stream then refuses lower ones.
    #[arg(long, default_value_t = 1, value_name = "EPOCH")]
    writer_epoch: u64,
}

pub fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let content = match (args.text, &args.file) {
        (Some(text), _) => text.into_bytes(),
        (None, Some(path)) => {
            read(File::open(path).with_context(|| format!("cannot open {}", path.display()))?)?
        }
        (None, None) => read(io::stdin())?,
    };
    let key = args.idempotency_key.unwrap_or_else(|| Host::system(".").new_id().to_string());
    let mut record = Append::new(key, args.stream, 0, content);
    record.content_type = args.content_type.unwrap_or(record.content_type);
    record.requested_purpose = args.purpose.unwrap_or(record.requested_purpose);
    record.writer_epoch = Count(args.writer_epoch);

    let mut races = if args.expect.is_some() { 0 } else { MAX_RACES };
    loop {
        record.expected_stream_sequence =
            args.expect.map_or_else(|| position(client, &record), |at| Ok(Count(at)))?;
        let error = match client.send::<Appended>(Method::POST, "/records", &record) {
            Ok(appended) => return super::print(&appended),
            Err(error) => error,
        };
        match error.downcast_ref::<Problem>().map(|problem| problem.code.as_str()) {
            Some(code) if races > 0 && code == Code::StreamSequence.to_string() => races -= 1,
            None | Some("TRL-UNKNOWN") => {
                let key = &record.idempotency_key;
                return Err(error.context(format!(
                    "the outcome is unknown; repeat the command with --key {key:?}"
                )));
            }
            Some(_) => return Err(error),
        }
    }
}

/// The sequence to expect. A repeat must expect what the first attempt did, or it is another request.
fn position(client: &Client, record: &Append) -> anyhow::Result<Count> {
    #[derive(Deserialize)]
    struct Resolution {
        receipt: Option<Receipt>,
    }
    // The head first: if the earlier attempt lands after this, the key is then found.
    let head: StreamHead = client.get(&with("/stream-head", &[("stream", &record.stream_id)])?)?;
    let ask = json!({ "operationFamily": APPEND_FAMILY, "idempotencyKey": record.idempotency_key });
    let Resolution { receipt } = client.send(Method::POST, "/idempotency:resolve", &ask)?;
    Ok(receipt
        .map_or(head.stream_sequence, |first| Count(first.stream_sequence.0.saturating_sub(1))))
}

fn read(input: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    input
        .take(MAX_CONTENT as u64 + 1)
        .read_to_end(&mut content)
        .context("cannot read the content")?;
    ensure!(content.len() <= MAX_CONTENT, "the content is over {MAX_CONTENT} bytes");
    Ok(content)
}
