//! What the log's files hold, and where.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::segment::{Change, damaged};
use crate::disk::stored::{StoredLogId, StoredVote};

/// Records share a run until it is this long. A read takes whole runs, and each costs some memory.
const RUN_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Index {
    pub vote: Option<StoredVote>,
    pub purged: Option<StoredLogId>,
    /// The last entry, or else `purged`.
    pub last: Option<StoredLogId>,
    runs: VecDeque<Run>,
    /// Whether the last run may grow. One that holds removed entries may not.
    open: bool,
}

/// Neighbouring records of one segment.
#[derive(Clone)]
pub(super) struct Run {
    pub segment: u64,
    pub bytes: Range<u64>,
    /// Any other entries in those records have been removed.
    pub entries: Range<u64>,
}

fn after(id: Option<StoredLogId>) -> u64 {
    id.map_or(0, |id| id.index.saturating_add(1))
}

impl Index {
    /// Takes in a record. A truncation must be its last change.
    pub fn note(&mut self, segment: u64, bytes: Range<u64>, changes: &[Change]) {
        for change in changes {
            match change {
                Change::Vote(vote) => self.vote = Some(*vote),
                Change::Follows(id) => self.last = Some(*id),
                Change::Append(entry) => {
                    self.add(segment, bytes.clone(), entry.id.index);
                    self.last = Some(entry.id);
                }
                Change::Truncate(last) => {
                    let end = after(*last);
                    while self.runs.pop_back_if(|run| run.entries.start >= end).is_some() {}
                    if let Some(run) = self.runs.back_mut() {
                        run.entries.end = run.entries.end.min(end);
                    }
                    (self.last, self.open) = (*last, false);
                }
                Change::Purge(id) => {
                    let start = after(Some(*id));
                    while self.runs.pop_front_if(|run| run.entries.end <= start).is_some() {}
                    self.last = self.last.filter(|last| last.index > id.index).or(Some(*id));
                    self.purged = Some(*id);
                }
            }
        }
    }

    fn add(&mut self, segment: u64, bytes: Range<u64>, index: u64) {
        let end = index.saturating_add(1);
        let joins = |run: &&mut Run| {
            let short = run.bytes.end == bytes.end || bytes.end - run.bytes.start <= RUN_BYTES;
            self.open && run.entries.end == index && short
        };
        match self.runs.back_mut().filter(|run| run.segment == segment).filter(joins) {
            Some(run) => (run.bytes.end, run.entries.end) = (bytes.end, end),
            None => self.runs.push_back(Run { segment, bytes, entries: index..end }),
        }
        self.open = true;
    }

    /// Fails unless every entry from the purged ones to the last is there.
    pub fn check_whole(&self) -> io::Result<()> {
        let mut next = after(self.purged);
        for run in &self.runs {
            if run.entries.start > next {
                break;
            }
            next = run.entries.end;
        }
        if next == after(self.last) {
            return Ok(());
        }
        Err(damaged(&format!("entry {next} is missing")))
    }

    pub fn run_with(&self, index: u64) -> Option<&Run> {
        let position = self.runs.partition_point(|run| run.entries.end <= index);
        self.runs.get(position).filter(|run| run.entries.contains(&index))
    }

    /// The first segment that holds a live entry.
    pub fn first_segment(&self) -> Option<u64> {
        self.runs.front().map(|run| run.segment)
    }

    /// What a segment opens with, so that it needs no earlier one for anything but entries.
    pub fn opening(&self) -> Vec<Change> {
        let (vote, purged) = (self.vote.map(Change::Vote), self.purged.map(Change::Purge));
        [vote, purged, self.last.map(Change::Follows)].into_iter().flatten().collect()
    }
}
