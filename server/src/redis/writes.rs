//! The write path: a connection's consecutive writes go through the log as one batch.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;
use trilease_cluster::{Operation, Unavailable};
use trilease_keyspace::limits::{MAX_REPLY, MAX_VALUE};
use trilease_keyspace::{Batch, Kind, Protocol, Reply, integer};

use super::Shared;
use super::inbox::{Inbox, Parsed};
use super::limits::BATCH_BYTES;
use super::session::Session;

/// A batch's replies are built in one go, so it asks for no more values than are sure to fit.
const BATCH_VALUES: usize = MAX_REPLY / MAX_VALUE - 1;
/// How far ahead a read looks for a write that it would otherwise hold up.
const LOOK_AHEAD: usize = 16;

/// The batch being gathered.
#[derive(Default)]
pub struct Writes {
    batch: Option<Batch>,
    /// Where each of the batch's replies belongs in the reply buffer. Requests that need no log,
    /// such as the queueing of a transaction, are answered in between.
    places: Vec<usize>,
    /// How many stored values the replies can hold.
    values: usize,
    /// Whether the batch reads keys that the client tracks.
    pub tracked: bool,
    /// Whether the last batch began with a transaction that ran.
    pub last_ran: bool,
}

impl Writes {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether a command of this size and with so many values in its reply may join.
    pub fn has_room(&self, size: usize, values: usize) -> bool {
        self.batch.as_ref().is_none_or(|batch| {
            batch.as_bytes().len() + size <= BATCH_BYTES
                && self.values.saturating_add(values) <= BATCH_VALUES
        })
    }
}

impl Shared {
    /// Sends a batch through the log, and gives its replies once they may be revealed.
    pub async fn write(&self, batch: Batch) -> Result<Vec<u8>, Unavailable> {
        let (operation, began) = (Operation::Keys(batch.into_bytes().into()), Instant::now());
        let outcome = async { self.silo.propose(operation).await?.await }.await;
        match outcome {
            Ok(_) => self.write_seconds.observe(began.elapsed().as_secs_f64()),
            Err(_) => _ = self.counters.failed_writes.fetch_add(1, Relaxed),
        }
        Ok(outcome?.reply)
    }
}

impl Session<'_> {
    /// Adds the next request to the batch, unless that is full.
    #[inline]
    pub fn add_write(&mut self, inbox: &mut Inbox) -> bool {
        let (request, waiting) = (&inbox.requests()[0], inbox.requests().len());
        let (Some(command), args) = (request.command, inbox.args(request)) else { return false };
        let values = command.values_in_reply(args).unwrap_or(usize::MAX);
        if !self.writes.has_room(request.size, values) {
            return false;
        }
        self.turns.note_write(self.settings.db, command, args);
        self.batch(request.size.saturating_mul(waiting).min(BATCH_BYTES).max(request.size), values)
            .push(command, args);
        self.end_command();
        inbox.consume(1);
        true
    }

    /// Puts a read that stands between two writes into their batch. Run by itself, it would wait
    /// for the first write, and the second would wait for it.
    #[inline]
    pub fn read_with_writes(&mut self, inbox: &mut Inbox) -> bool {
        if self.writes.batch.is_none() || self.tracker.is_some() {
            return false;
        }
        let kind = |request: &Parsed| request.command.map(|command| command.kind());
        let mut later = inbox.requests().iter().take(LOOK_AHEAD).map(kind);
        let joins = inbox.requests()[0].command.is_some_and(|read| !read.issues_tickets());
        joins
            && later.find(|kind| *kind != Some(Kind::Read)) == Some(Some(Kind::Write))
            && self.add_write(inbox)
    }

    /// The open batch, which the caller gives one more reply. A new one gets room for `size` bytes.
    #[inline]
    pub fn batch(&mut self, size: usize, values: usize) -> &mut Batch {
        self.writes.places.push(self.out.len());
        self.writes.values = self.writes.values.saturating_add(values);
        let open = self.writes.batch.take();
        let batch = open.unwrap_or_else(|| Batch::with_capacity(self.origin(), size));
        self.writes.batch.insert(batch)
    }

    /// Proposes the open batch, if there is one, and puts its replies in their places.
    #[inline]
    pub async fn commit(&mut self) {
        let Some(batch) = self.writes.batch.take() else { return };
        let outcome =
            if self.down { Err(Unavailable::ClusterDown) } else { self.server.write(batch).await };
        let replies = outcome.unwrap_or_else(|cause| {
            // Reads go on while the disk is full.
            self.down = cause != Unavailable::DiskFull;
            let mut error = Vec::new();
            Reply::new(&mut error, Protocol::Resp2).error(&cause.to_string().into());
            error.repeat(self.writes.len())
        });
        self.writes.last_ran = matches!(replies[..], [b'*', b'0'..=b'9', ..]);
        let first = self.writes.places[0];
        let between = if first < self.out.len() { self.out.split_off(first) } else { Vec::new() };
        // The client drops its own copy before it learns that its write is done.
        if let Some(tracker) = &self.tracker {
            tracker.deliver(&mut self.out);
        }
        let invalidations = first..self.out.len();
        let (mut replies, mut copied) = (replies.as_slice(), 0);
        for place in self.writes.places.drain(..).filter(|_| !between.is_empty()) {
            self.out.extend_from_slice(&between[copied..place - first]);
            copied = place - first;
            let reply;
            (reply, replies) = replies.split_at(first_reply_len(replies));
            self.out.extend_from_slice(reply);
        }
        self.out.extend_from_slice(replies);
        self.out.extend_from_slice(&between[copied..]);
        // A value that the batch read may be older than an invalidation that went before it.
        if std::mem::take(&mut self.writes.tracked) {
            self.out.extend_from_within(invalidations);
        }
        self.writes.values = 0;
    }
}

/// The length of the first of the keyspace's replies in `replies`.
fn first_reply_len(replies: &[u8]) -> usize {
    let (mut at, mut missing) = (0, 1);
    while missing > 0
        && let Some(line) =
            replies.get(at..).and_then(|rest| Some(&rest[..memchr::memchr(b'\r', rest)?]))
    {
        let count = line.get(1..).and_then(integer).and_then(|count| usize::try_from(count).ok());
        at += line.len() + 2;
        missing -= 1;
        match (line.first(), count) {
            (Some(b'$' | b'='), Some(len)) => at += len + 2,
            (Some(b'*' | b'~'), Some(len)) => missing += len,
            (Some(b'%'), Some(len)) => missing += len * 2,
            _ => {}
        }
    }
    at.min(replies.len())
}
