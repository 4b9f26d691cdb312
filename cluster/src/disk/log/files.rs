//! The log's files. Everything here blocks.
//!
//! Changes are appended to `log`. From time to time it is sealed as `log.N`, and a sealed segment
//! is deleted once all its entries are purged.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::index::Index;
use super::segment::{Appender, Change, Header, Salt, damaged};
use super::version1;
use crate::disk::{in_file, sealed};
use crate::host::{Disk, File};
use crate::raft::Entry;
use crate::{Fault, Refusal};

const NAME: &str = "log";
const DRAFT: &str = "log.next";

/// A segment is sealed at this size, which bounds the space that purged entries keep.
const SEGMENT_BYTES: u64 = 16 << 20;

/// A record takes changes up to this size, which bounds the buffers that writing and reading need.
const RECORD_BYTES: usize = 2 << 20;

pub(super) struct Files {
    salt: Salt,
    /// `None` after a failure: what a later record followed would be unknown.
    appender: Mutex<Option<Appender>>,
    /// Never held while waiting for the disk.
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    index: Index,
    /// By number. The last is `log`.
    segments: BTreeMap<u64, Arc<dyn File>>,
    /// The lowest index that was appended to each.
    lowest: BTreeMap<u64, u64>,
}

impl Contents {
    fn note(&mut self, segment: u64, bytes: Range<u64>, changes: &[Change]) {
        for change in changes {
            if let Change::Append(entry) = change {
                let lowest = self.lowest.entry(segment).or_insert(u64::MAX);
                *lowest = entry.id.index.min(*lowest);
            }
        }
        self.index.note(segment, bytes, changes);
    }

    fn current(&self) -> u64 {
        self.segments.last_key_value().map_or(0, |(number, _)| *number)
    }

    fn name(&self, number: u64) -> String {
        if number == self.current() { NAME.into() } else { sealed_name(number) }
    }

    /// Takes in a segment's file, and gives its header and where its intact records end.
    fn replay(&mut self, file: Arc<dyn File>) -> io::Result<(Header, u64)> {
        let header = Header::read(&*file)?;
        if !self.segments.is_empty() && header.number != self.current() + 1 {
            return Err(damaged(&format!("it does not follow `{}`", sealed_name(self.current()))));
        }
        // A record's end is known only at the next one.
        let mut previous: Option<(u64, Vec<Change>)> = None;
        let mut note = |end, next| {
            if let Some((start, changes)) = std::mem::replace(&mut previous, next) {
                self.note(header.number, start..end, &changes);
            }
        };
        let end = header.replay(&*file, |start, changes| {
            note(start, Some((start, changes)));
            Ok(())
        })?;
        note(end, None);
        self.segments.insert(header.number, file);
        Ok((header, end))
    }
}

fn sealed_name(number: u64) -> String {
    format!("{NAME}.{number}")
}

/// Cuts changes into those of one record each.
fn records(changes: &[Change]) -> impl Iterator<Item = &[Change]> {
    let mut bytes = 0;
    changes.split_inclusive(move |change| {
        bytes += postcard::experimental::serialized_size(change).unwrap_or_default();
        let ends = bytes >= RECORD_BYTES || matches!(change, Change::Truncate(_));
        if ends {
            bytes = 0;
        }
        ends
    })
}

/// Writes a segment that has no name yet.
fn draft(
    disk: &dyn Disk,
    header: Header,
    changes: &[Change],
) -> io::Result<(Arc<dyn File>, Appender)> {
    let file = sealed::create(disk, DRAFT)?;
    let mut appender = Appender::create(Arc::clone(&file), header)?;
    if changes.is_empty() {
        appender.append(changes)?;
    }
    records(changes).try_for_each(|record| appender.append(record))?;
    disk.sync_directory()?;
    Ok((file, appender))
}

impl Files {
    /// Makes a log of these changes, in place of any that is a single file.
    pub fn create(disk: &dyn Disk, salt: Salt, changes: &[Change]) -> io::Result<()> {
        draft(disk, Header { number: 1, salt }, changes)
            .and_then(|(_, appender)| appender.close())
            .and_then(|()| sealed::publish(disk, DRAFT, NAME))
            .map_err(|error| in_file(NAME, error))
    }

    /// Checks every file. `salt` is used if the log has to be rewritten from format 1.
    pub fn open(disk: &dyn Disk, salt: Salt) -> Result<Self, Fault> {
        let names = disk.list()?;
        let number = |name: &String| name.strip_prefix("log.")?.parse::<u64>().ok();
        let mut numbers: Vec<_> = names.iter().filter_map(number).collect();
        numbers.sort_unstable();
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        if !has(NAME) && has(DRAFT) && !numbers.is_empty() {
            // A crash came between the two renames of a seal.
            sealed::publish(disk, DRAFT, NAME)?;
        } else if !has(NAME) || disk.open(NAME)?.size()? == 0 {
            return Err(Fault::Refused(Refusal::Wiped));
        }
        Self::upgrade(disk, salt).map_err(|error| in_file(NAME, error))?;

        // So can a crash leave one segment under both its names.
        let current = Header::read(&*disk.open(NAME)?).map_err(|error| in_file(NAME, error))?;
        let twin = numbers.pop_if(|number| *number == current.number);
        let mut contents = Contents::default();
        for name in numbers.into_iter().map(sealed_name) {
            let mut replay = || {
                let file = disk.open(&name)?;
                let whole = contents.replay(Arc::clone(&file))?.1 == file.size()?;
                whole.then_some(()).ok_or_else(|| damaged("its last record is broken"))
            };
            replay().map_err(|error| in_file(&name, error))?;
        }
        let mut resume = || {
            let file = disk.open(NAME)?;
            let (header, end) = contents.replay(Arc::clone(&file))?;
            contents.index.check_whole()?;
            twin.map_or(Ok(()), |number| disk.remove(&sealed_name(number)))?;
            sealed::remove_if_present(disk, DRAFT)?;
            disk.sync_directory()?;
            Appender::resume(file, header, end)
        };
        let appender = Mutex::new(Some(resume().map_err(|error| in_file(NAME, error))?));
        let files = Self { salt: current.salt, appender, contents: Mutex::new(contents) };
        files.delete_purged(disk)?;
        Ok(files)
    }

    fn upgrade(disk: &dyn Disk, salt: Salt) -> io::Result<()> {
        let (file, mut tag) = (disk.open(NAME)?, [0; 4]);
        if file.size()? >= tag.len() as u64 {
            file.read(0, &mut tag)?;
        }
        if tag != version1::TAG {
            return Ok(());
        }
        Self::create(disk, salt, &version1::read(file)?)
    }

    pub fn index<T>(&self, look: impl FnOnce(&Index) -> T) -> T {
        look(&self.contents.lock().index)
    }

    pub fn oldest_on_disk(&self) -> Option<u64> {
        self.contents.lock().lowest.values().min().copied()
    }

    /// Appends the changes and syncs them. With `seal`, later ones go to another segment.
    pub fn commit(&self, disk: &dyn Disk, changes: &[Change], seal: bool) -> io::Result<()> {
        let mut slot = self.appender.lock();
        let mut commit = || {
            let mut appender = slot.take().ok_or_else(|| io::Error::other("it is closed"))?;
            let number = self.contents.lock().current();
            let mut purged = false;
            for record in records(changes) {
                let start = appender.end();
                appender.append(record)?;
                self.contents.lock().note(number, start..appender.end(), record);
                purged |= record.iter().any(|change| matches!(change, Change::Purge(_)));
            }
            // A small log would otherwise keep all that it ever held.
            let holds_purged =
                purged && self.index(Index::first_segment).is_none_or(|first| first == number);
            if seal || holds_purged || appender.end() >= SEGMENT_BYTES {
                appender = self.seal(disk, appender, number)?;
            }
            *slot = Some(appender);
            io::Result::Ok(())
        };
        commit().map_err(|error| in_file(NAME, error))
    }

    fn seal(&self, disk: &dyn Disk, old: Appender, number: u64) -> io::Result<Appender> {
        old.close()?;
        let header = Header { number: number + 1, salt: self.salt };
        let (file, appender) = draft(disk, header, &self.index(Index::opening))?;
        sealed::publish(disk, NAME, &sealed_name(number))?;
        sealed::publish(disk, DRAFT, NAME)?;
        self.contents.lock().segments.insert(header.number, file);
        Ok(appender)
    }

    /// Deletes the sealed segments that hold no live entry, oldest first.
    pub fn delete_purged(&self, disk: &dyn Disk) -> io::Result<()> {
        let oldest = || {
            let contents = self.contents.lock();
            let kept = contents.index.first_segment().unwrap_or_else(|| contents.current());
            contents.segments.keys().next().copied().filter(|number| *number < kept)
        };
        while let Some(number) = oldest() {
            sealed::remove_if_present(disk, &sealed_name(number))?;
            disk.sync_directory()?;
            // Closing the file frees its blocks, which takes too long to hold the lock for.
            let file = self.contents.lock().segments.remove(&number);
            self.contents.lock().lowest.remove(&number);
            drop(file);
        }
        Ok(())
    }

    /// The first entries of `range`, stopping once they pass `limit` bytes.
    pub fn read(&self, mut range: Range<u64>, limit: usize) -> io::Result<Vec<Entry>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let next_run = |index| {
            let contents = self.contents.lock();
            let run = contents.index.run_with(index)?.clone();
            Some((contents.segments.get(&run.segment)?.clone(), contents.name(run.segment), run))
        };
        while !range.is_empty()
            && bytes < limit as u64
            && let Some((file, name, run)) = next_run(range.start)
        {
            let wanted = range.start..range.end.min(run.entries.end);
            let take = |_, changes: Vec<Change>| {
                found.extend(changes.into_iter().filter_map(|change| match change {
                    Change::Append(entry) if wanted.contains(&entry.id.index) => {
                        Some(Entry::from(entry))
                    }
                    _ => None,
                }));
                Ok(())
            };
            let header = Header { number: run.segment, salt: self.salt };
            let end = header.scan(&*file, run.bytes.clone(), take);
            if end.map_err(|error| in_file(&name, error))? != run.bytes.end {
                return Err(in_file(&name, damaged("a record does not match its checksum")));
            }
            bytes += run.bytes.end - run.bytes.start;
            range.start = wanted.end;
        }
        Ok(found)
    }

    pub fn close(&self) -> io::Result<()> {
        self.appender.lock().take().map_or(Ok(()), Appender::close)
    }
}
