//! `trilease ledger follow`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{FutureExt, StreamExt, stream};
use sse_stream::{Sse, SseByteStream};
use trilease_ledger::LedgerInfo;
use trilease_ledger::events::{Consumer, Delivery, Place};
use ureq::http::Method;

use super::client::{Client, Problem, with};
use super::{Shard, say};

const RECONNECT_AFTER: Duration = Duration::from_secs(1);

/// Print a shard's events as they are admitted, one CloudEvent a line. It reconnects by itself.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    shard: Shard,
    /// Start after this EPOCH-SEQUENCE, or `now` [default: the shard's start].
    #[arg(long, value_name = "PLACE")]
    after: Option<String>,
    /// Keep the place of the last printed event in this file, and start there if it exists.
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    /// Append an envelope that contradicts itself to this file [default: standard error].
    #[arg(long, value_name = "FILE")]
    quarantine: Option<PathBuf>,
    /// End after this many events.
    #[arg(long)]
    limit: Option<u64>,
}

struct Follower {
    args: Args,
    ledger: String,
    tenant: String,
    /// `None` until the silo has said where `now` is.
    consumer: Option<Consumer>,
    printed: u64,
}

pub fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let saved = args.resume.as_deref().map(read_place).transpose()?.flatten();
    let start = match (saved, args.after.as_deref()) {
        (Some(place), _) => Some(place),
        (None, Some("now")) => None,
        (None, Some(place)) => Some(place.parse()?),
        (None, None) => Some(Place::START),
    };
    let LedgerInfo { ledger_id: ledger, caller, .. } = client.get("/ledger")?;
    let tenant = args.shard.tenant.clone().unwrap_or(caller.tenant_id);
    let consumer = start.map(|place| Consumer::new(&ledger, &tenant, args.shard.shard, place));
    let mut follower = Follower { args, ledger, tenant, consumer, printed: 0 };
    let mut lost = false;
    while !follower.is_done() {
        match client.open(Method::GET, &follower.path()?, Vec::new()) {
            Ok(body) => {
                lost = false;
                follower.read(body.into_reader())?;
            }
            Err(error) if error.downcast_ref().is_some_and(is_final) => return Err(error),
            Err(_) if lost => {}
            Err(error) => {
                lost = true;
                eprintln!("{error:#}; trying again each second");
            }
        }
        if !follower.is_done() {
            std::thread::sleep(RECONNECT_AFTER);
        }
    }
    Ok(())
}

fn is_final(problem: &Problem) -> bool {
    problem.code != "TRL-CLUSTERDOWN"
}

fn read_place(file: &Path) -> anyhow::Result<Option<Place>> {
    let read = || match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => anyhow::Ok(Some(text?.trim_start_matches('\u{feff}').parse()?)),
    };
    read().with_context(|| file.display().to_string())
}

impl Follower {
    fn is_done(&self) -> bool {
        self.args.limit.is_some_and(|limit| self.printed >= limit)
    }

    fn path(&self) -> anyhow::Result<String> {
        let after = self.consumer.as_ref().map_or("now".into(), |it| it.place().to_string());
        let shard = self.args.shard.shard.to_string();
        with("/events:follow", &[("tenant", &self.tenant), ("shard", &shard), ("after", &after)])
    }

    /// Takes frames until the connection ends.
    fn read(&mut self, mut body: impl Read) -> anyhow::Result<()> {
        let chunks = std::iter::from_fn(move || {
            let mut chunk = vec![0; 16 << 10];
            let length = body.read(&mut chunk).ok().filter(|length| *length > 0)?;
            chunk.truncate(length);
            Some(io::Result::Ok(io::Cursor::new(chunk)))
        });
        let mut frames = SseByteStream::new(stream::iter(chunks));
        while !self.is_done() {
            // The chunks block, so the stream is pending only when it gives up its turn.
            match frames.next().now_or_never() {
                Some(Some(frame)) => self.take(frame.context("the answer is no event stream")?)?,
                Some(None) => break,
                None => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, frame: Sse) -> anyhow::Result<()> {
        let Some(consumer) = &mut self.consumer else {
            let now = frame.id.context("the stream does not say where it starts")?.parse()?;
            let shard = self.args.shard.shard;
            self.consumer = Some(Consumer::new(&self.ledger, &self.tenant, shard, now));
            return self.save(now);
        };
        let Some(envelope) = frame.data else { return Ok(()) };
        let place = consumer.place();
        match consumer.receive(envelope.as_bytes()) {
            Delivery::Next(event) => {
                say(event.to_json())?;
                self.printed += 1;
                self.save(event.place())
            }
            Delivery::Duplicate => Ok(()),
            Delivery::Gap(next) => bail!("events are missing between {place} and {next}"),
            Delivery::Foreign => bail!("the event after {place} is of another ledger or shard"),
            Delivery::Quarantined(why) => {
                self.set_aside(&envelope)?;
                bail!("the envelope after {place} is quarantined: {why}")
            }
        }
    }

    fn save(&self, place: Place) -> anyhow::Result<()> {
        let Some(file) = &self.args.resume else { return Ok(()) };
        let draft = file.with_added_extension("draft");
        let replace =
            fs::write(&draft, format!("{place}\n")).and_then(|()| fs::rename(draft, file));
        replace.with_context(|| file.display().to_string())
    }

    fn set_aside(&self, envelope: &str) -> anyhow::Result<()> {
        let Some(file) = &self.args.quarantine else {
            return Ok(writeln!(io::stderr(), "{envelope:?}")?);
        };
        let append = File::options().create(true).append(true).open(file);
        append.and_then(|mut out| writeln!(out, "{envelope}")).context(file.display().to_string())
    }
}
