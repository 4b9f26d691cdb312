//! Gives each of redb's pages a checksum, which every read of that page checks. A start therefore
//! need not read the whole file before it can trust any of it.
//!
//! ```text
//! file:  label page, group*
//! group: a page of 1,024 CRC-32s, then the 1,024 pages that they cover
//! ```
//!
//! A crash can part a page from its checksum only if it was written after the last sync. redb's
//! two-phase commits refer to no such page, so none is read. Its header is the exception: it is
//! rewritten in place, carries checksums of its own, and has none here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::ops::Range;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::LEDGER_FILE;
use super::files::Label;
use crate::StorageError;

pub(super) const LABEL: Label = Label(*b"TRILLEDG");

const PAGE: usize = 4096;
const PAGE_BYTES: u64 = PAGE as u64;
const GROUP: u64 = PAGE_BYTES / 4;
/// Pages of checksums that stay in memory: 4 MiB, for 4 GiB of the file.
const CACHED_GROUPS: usize = 1024;

type Result<T> = std::result::Result<T, BackendError>;

#[derive(Debug)]
pub(super) struct Pages {
    file: Box<dyn StorageBackend>,
    groups: Mutex<BTreeMap<u64, Sums>>,
}

#[derive(Debug)]
struct Sums {
    bytes: Vec<u8>,
    unwritten: bool,
}

fn sums_offset(group: u64) -> u64 {
    (1 + group * (GROUP + 1)) * PAGE_BYTES
}

fn page_offset(page: u64) -> u64 {
    sums_offset(page / GROUP) + (1 + page % GROUP) * PAGE_BYTES
}

/// Covers the page's number too, so that a page in the wrong place does not pass.
fn checksum(page: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(page as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

fn is_header(offset: u64, length: usize) -> bool {
    offset.saturating_add(length as u64) <= PAGE_BYTES
}

/// Cuts whole pages into runs that lie together: the first page of each, and its part of the bytes.
fn runs(offset: u64, length: usize) -> Result<impl Iterator<Item = (u64, Range<usize>)>> {
    if !offset.is_multiple_of(PAGE_BYTES) || !length.is_multiple_of(PAGE) {
        return Err(io::Error::other("the store used part of a page").into());
    }
    let mut done = 0;
    Ok(std::iter::from_fn(move || {
        let (start, page) = (done, (offset + done as u64) / PAGE_BYTES);
        done = length.min(start + (GROUP - page % GROUP) as usize * PAGE);
        (start < length).then_some((page, start..done))
    }))
}

impl Pages {
    pub fn new(file: Box<dyn StorageBackend>) -> Self {
        Self { file, groups: Mutex::default() }
    }

    /// Hands over the place of a page's checksum.
    fn with_sum<T>(&self, page: u64, visit: impl FnOnce(&mut [u8], &mut bool) -> T) -> Result<T> {
        let (mut groups, group) = (self.groups.lock(), page / GROUP);
        if groups.len() >= CACHED_GROUPS && !groups.contains_key(&group) {
            groups.retain(|_, sums| sums.unwritten);
        }
        let sums = match groups.entry(group) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(place) => {
                let mut bytes = vec![0; PAGE];
                self.file.read(sums_offset(group), &mut bytes)?;
                place.insert(Sums { bytes, unwritten: false })
            }
        };
        Ok(visit(&mut sums.bytes[(page % GROUP) as usize * 4..][..4], &mut sums.unwritten))
    }
}

impl StorageBackend for Pages {
    fn len(&self) -> Result<u64> {
        let pages = (self.file.len()? / PAGE_BYTES).saturating_sub(1);
        Ok((pages - pages.div_ceil(GROUP + 1)) * PAGE_BYTES)
    }

    fn set_len(&self, length: u64) -> Result<()> {
        let pages = length.div_ceil(PAGE_BYTES);
        self.groups.lock().split_off(&pages.div_ceil(GROUP));
        self.file.set_len((1 + pages + pages.div_ceil(GROUP)) * PAGE_BYTES)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if is_header(offset, out.len()) {
            return self.file.read(page_offset(0) + offset, out);
        }
        for (first, part) in runs(offset, out.len())? {
            self.file.read(page_offset(first), &mut out[part.clone()])?;
            for (page, bytes) in (first..).zip(out[part].chunks(PAGE)) {
                let found = checksum(page, bytes);
                if !self.with_sum(page, |sum, _| *sum == found)? {
                    let how = format!("the page at byte {} fails its checksum", page_offset(page));
                    return Err(io::Error::other(StorageError::damaged(LEDGER_FILE, how).0).into());
                }
            }
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        if is_header(offset, data.len()) {
            return self.file.write(page_offset(0) + offset, data);
        }
        for (first, part) in runs(offset, data.len())? {
            self.file.write(page_offset(first), &data[part.clone()])?;
            for (page, bytes) in (first..).zip(data[part].chunks(PAGE)) {
                let new = checksum(page, bytes);
                self.with_sum(page, |sum, unwritten| {
                    sum.copy_from_slice(&new);
                    *unwritten = true;
                })?;
            }
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<()> {
        for (group, sums) in self.groups.lock().iter_mut().filter(|(_, sums)| sums.unwritten) {
            self.file.write(sums_offset(*group), &sums.bytes)?;
            sums.unwritten = false;
        }
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;

    use super::*;

    #[test]
    fn pages_come_back_across_a_group_s_end_and_a_changed_one_does_not() {
        let pages = Pages::new(Box::new(InMemoryBackend::new()));
        for count in [0, 1, GROUP, GROUP + 1, GROUP + 2] {
            pages.set_len(count * PAGE_BYTES).unwrap();
            assert_eq!(pages.len().unwrap(), count * PAGE_BYTES);
        }
        let data: Vec<u8> = (0..4 * PAGE).map(|at| (at % 251) as u8).collect();
        let (offset, mut out) = ((GROUP - 2) * PAGE_BYTES, vec![0; data.len()]);
        pages.write(offset, &data).unwrap();
        pages.sync_data().unwrap();

        let pages = Pages::new(pages.file);
        pages.read(offset, &mut out).unwrap();
        assert!(out == data);
        assert!(pages.read(PAGE_BYTES, &mut out).is_err(), "these were never written");
        pages.file.write(page_offset(GROUP + 1) + 9, &[255]).unwrap();
        assert!(pages.read(offset, &mut out).is_err());
    }
}
