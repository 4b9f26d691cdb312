//! Raft's log: a tail in memory, in front of files that take every waiting change in one sync.

mod files;
mod index;
mod segment;
#[cfg(test)]
mod tests;
mod version1;

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::{io, mem};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::vote::RaftLeaderId;
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use self::files::Files;
use self::segment::Change;
use crate::Fault;
use crate::host::{Disk, Host, Lane};
use crate::raft::{Entry, LogId, Types, Vote, weight};

/// Synced entries kept in memory, for applying and for peers that are only a little behind.
const TAIL_BYTES: usize = 4 << 20;

/// Past this many bytes not yet synced, Raft waits for the disk.
const UNSYNCED_BYTES: usize = 128 << 20;

/// How much is read for one message to a peer, or one step of applying.
const READ_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Log(Arc<Shared>);

/// How far the log is synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Durable {
    /// The term of the vote.
    pub term: u64,
    pub index: u64,
}

impl Durable {
    fn of(index: &index::Index) -> Self {
        Self {
            term: index.vote.map_or(0, |vote| Vote::from(vote).leader_id.term()),
            index: index.last.map_or(0, |id| id.index),
        }
    }
}

struct Shared {
    host: Host,
    files: Files,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    vote: Option<Vote>,
    purged: Option<LogId>,
    last: Option<LogId>,
    /// The last entries, each with its weight. It includes all that are not yet synced.
    tail: VecDeque<(Entry, usize)>,
    tail_bytes: usize,
    durable: Durable,
    waiting: Batch,
    /// Whether a flush is queued or running. It goes on until nothing is waiting.
    flushing: bool,
}

#[derive(Default)]
struct Batch {
    changes: Vec<Change>,
    bytes: usize,
    seal: bool,
    callbacks: Vec<Callback>,
}

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

impl Log {
    pub fn create(host: &Host, disk: &dyn Disk) -> io::Result<()> {
        Files::create(disk, host.random(), &[])
    }

    /// An empty log that follows a snapshot which ends at `entry`.
    pub fn create_after(host: &Host, disk: &dyn Disk, entry: LogId) -> io::Result<()> {
        let vote = Vote::new(entry.leader_id.term, 0);
        Files::create(
            disk,
            host.random(),
            &[Change::Vote(vote.into()), Change::Purge(entry.into())],
        )
    }

    pub fn open(host: Host, disk: &dyn Disk) -> Result<Self, Fault> {
        let files = Files::open(disk, host.random())?;
        let memory = files.index(|index| Memory {
            vote: index.vote.map(Into::into),
            purged: index.purged.map(Into::into),
            last: index.last.map(Into::into),
            durable: Durable::of(index),
            ..Memory::default()
        });
        Ok(Self(Arc::new(Shared { host, files, memory: Mutex::new(memory) })))
    }

    pub fn durable(&self) -> Durable {
        self.0.memory.lock().durable
    }

    /// Closes the files, after the changes that are waiting.
    pub async fn close(&self) -> io::Result<()> {
        let shared = Arc::clone(&self.0);
        self.0.host.on_disk(Lane::Log, move |_| shared.files.close()).await
    }

    /// Ends the current file, and gives the last index in it. Once the log is purged that far, no
    /// file holds any entry that was appended before this call.
    pub async fn seal(&self) -> io::Result<u64> {
        self.commit(|memory| memory.waiting.seal = true).await?;
        Ok(self.durable().index)
    }

    /// The lowest index of any entry that a file still holds, be it purged or truncated.
    pub fn oldest_on_disk(&self) -> Option<u64> {
        self.0.files.oldest_on_disk()
    }

    /// Queues changes for the file. `callback` runs once they are synced.
    fn submit(&self, callback: Callback, change: impl FnOnce(&mut Memory)) {
        let mut memory = self.0.memory.lock();
        change(&mut memory);
        memory.waiting.callbacks.push(callback);
        if !mem::replace(&mut memory.flushing, true) {
            drop(memory);
            Arc::clone(&self.0).queue_flush();
        }
    }

    async fn commit(&self, change: impl FnOnce(&mut Memory)) -> io::Result<()> {
        let (done, synced) = oneshot::channel();
        self.submit(Box::new(|result| drop(done.send(result))), change);
        synced.await.map_err(io::Error::other)?
    }

    /// The start of `range`: one entry at least if there is one, and about `limit` bytes at most.
    async fn read(&self, range: Range<u64>, limit: usize) -> io::Result<Vec<Entry>> {
        let on_disk = {
            let memory = self.0.memory.lock();
            let after = |id: Option<LogId>| id.map_or(0, |id| id.index + 1);
            let (start, end) =
                (range.start.max(after(memory.purged)), range.end.min(after(memory.last)));
            let tail_start = after(memory.last) - memory.tail.len() as u64;
            if start >= end {
                return Ok(Vec::new());
            }
            if start >= tail_start {
                let mut bytes = 0;
                let wanted =
                    memory.tail.range((start - tail_start) as usize..(end - tail_start) as usize);
                let within = wanted.take_while(|(_, weight)| {
                    let room = bytes < limit;
                    bytes += weight;
                    room
                });
                return Ok(within.map(|(entry, _)| entry.clone()).collect());
            }
            start..end.min(tail_start)
        };
        let shared = Arc::clone(&self.0);
        self.0.host.on_disk(Lane::Transfer, move |_| shared.files.read(on_disk, limit)).await
    }

    /// All of `range`, read a little at a time.
    fn stream(&self, range: Range<u64>) -> impl Stream<Item = io::Result<Entry>> + use<> {
        let step = |(log, range): (Self, Range<u64>)| async move {
            let entries = log.read(range.clone(), READ_BYTES).await?;
            let rest = entries.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries).map(Ok), (log, rest))))
        };
        stream::try_unfold((self.clone(), range), step).try_flatten()
    }
}

impl Shared {
    fn queue_flush(self: Arc<Self>) {
        let disk = Arc::clone(&self.host.disk);
        disk.run(Lane::Log, Box::new(move || self.flush()));
    }

    fn flush(self: Arc<Self>) {
        let batch = mem::take(&mut self.memory.lock().waiting);
        let result = self.files.commit(&*self.host.disk, &batch.changes, batch.seal);
        if batch.seal || batch.changes.iter().any(|change| matches!(change, Change::Purge(_))) {
            let shared = Arc::clone(&self);
            // What cannot be deleted now is tried again after the next purge.
            let delete = move || drop(shared.files.delete_purged(&*shared.host.disk));
            self.host.disk.run(Lane::Transfer, Box::new(delete));
        }

        let durable = self.files.index(Durable::of);
        let mut memory = self.memory.lock();
        memory.durable = durable;
        memory.trim();
        memory.flushing = !memory.waiting.callbacks.is_empty();
        let again = memory.flushing;
        drop(memory);
        for callback in batch.callbacks {
            callback(
                result.as_ref().map(drop).map_err(|error| io::Error::other(error.to_string())),
            );
        }
        if again {
            self.queue_flush();
        }
    }
}

impl Memory {
    fn trim(&mut self) {
        let durable = self.durable.index;
        while self.tail_bytes > TAIL_BYTES
            && let Some((_, weight)) =
                self.tail.pop_front_if(|(entry, _)| entry.log_id.index <= durable)
        {
            self.tail_bytes -= weight;
        }
    }

    fn keep(&mut self, wanted: impl Fn(u64) -> bool) {
        self.tail.retain(|(entry, _)| wanted(entry.log_id.index));
        self.tail_bytes = self.tail.iter().map(|(_, weight)| weight).sum();
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(end) => start..end.saturating_add(1),
        Bound::Excluded(end) => start..*end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.stream(half_open(&range)).try_collect().await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.stream(half_open(&range))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.0.memory.lock();
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id: memory.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.commit(|memory| {
            memory.vote = Some(*vote);
            memory.waiting.changes.push(Change::Vote((*vote).into()));
        })
        .await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let mut unsynced = 0;
        self.submit(Box::new(|result| callback.io_completed(result)), |memory| {
            for entry in entries {
                let weight = weight(&entry);
                memory.last = Some(entry.log_id);
                memory.tail_bytes += weight;
                memory.waiting.bytes += weight;
                memory.waiting.changes.push(Change::Append((&entry).into()));
                memory.tail.push_back((entry, weight));
            }
            unsynced = memory.waiting.bytes;
        });
        if unsynced > UNSYNCED_BYTES { self.commit(|_| {}).await } else { Ok(()) }
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |id| id.index + 1);
        self.commit(|memory| {
            memory.last = last;
            memory.keep(|index| index < from);
            memory.waiting.changes.push(Change::Truncate(last.map(Into::into)));
        })
        .await
    }

    async fn purge(&mut self, purged: LogId) -> io::Result<()> {
        // The snapshot is already durable, so Raft need not wait. A failure here fails the next append.
        self.submit(Box::new(drop), |memory| {
            memory.purged = Some(purged);
            memory.last = memory.last.filter(|last| last.index > purged.index).or(Some(purged));
            memory.keep(|index| index > purged.index);
            memory.waiting.changes.push(Change::Purge(purged.into()));
        });
        Ok(())
    }
}
