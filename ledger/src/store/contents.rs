//! The records' contents, one after another in a file of their own.
//!
//! A B-tree leaves old copies of a row in the pages that it frees. Here each content is written
//! once and never moves, so zeros over that one place erase it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use redb::StorageBackend;
use serde::{Deserialize, Serialize};

use super::files::Label;
use super::{Files, Result};
use crate::StorageError;
use crate::row::content_span;

/// A ledger uses one of these, and a copy that is arriving the other.
pub(super) const NAMES: [&str; 2] = ["ledger-content-0", "ledger-content-1"];

const LABEL: Label = Label(*b"TRILCONT");

/// Bytes of erased content that a copy in progress may hold in memory before it fails.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// Where a row's content is. It leads the row on disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    offset: u64,
    length: u32,
    checksum: u32,
    /// Where the content was cut out of the row.
    cut: u32,
}

impl Place {
    /// Parts a row on disk into the place of its content, and the rest.
    pub fn of(stored: &[u8]) -> Result<(Self, &[u8])> {
        Ok(postcard::take_from_bytes(stored)?)
    }
}

/// What was erased while a copy from before the erasure is still being read.
#[derive(Default)]
pub(super) struct Kept {
    contents: BTreeMap<u64, Option<Vec<u8>>>,
    bytes: usize,
}

pub(super) struct Contents {
    file: Box<dyn StorageBackend>,
    name: &'static str,
    copies: Mutex<Vec<Weak<Mutex<Kept>>>>,
}

impl Contents {
    /// The length of a file that holds no content.
    pub const EMPTY: u64 = Label::BYTES as u64;

    pub fn create(files: &dyn Files, name: &'static str) -> Result<Self> {
        let file = files.open(name)?;
        LABEL.write(&*file)?;
        file.sync_data()?;
        Ok(Self { file, name, copies: Mutex::default() })
    }

    /// Opens the file, and cuts off what a crash left after `end`.
    pub fn open(files: &dyn Files, name: &'static str, end: u64) -> Result<Self> {
        let file = files.open(name)?;
        if !LABEL.is_on(&*file, name)? || file.len()? < end {
            return Err(StorageError::damaged(name, "its start or its end is missing"));
        }
        if file.len()? > end {
            file.set_len(end)?;
            file.sync_data()?;
        }
        Ok(Self { file, name, copies: Mutex::default() })
    }

    /// Writes the rows' contents from `end` on, durably, and gives what is left to store of each row.
    pub fn take<'a>(
        &self,
        end: &mut u64,
        rows: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<Vec<(&'a [u8], Vec<u8>)>> {
        let (mut contents, mut stored) = (Vec::new(), Vec::new());
        for (key, row) in rows {
            let span = content_span(row)?;
            let place = Place {
                offset: *end + contents.len() as u64,
                length: span.len() as u32,
                checksum: crc32fast::hash(&row[span.clone()]),
                cut: span.start as u32,
            };
            let room = Vec::with_capacity(size_of::<Place>() + row.len() - span.len());
            let mut rest = postcard::to_extend(&place, room)?;
            rest.extend_from_slice(&row[..span.start]);
            rest.extend_from_slice(&row[span.end..]);
            contents.extend_from_slice(&row[span]);
            stored.push((key, rest));
        }
        if !contents.is_empty() {
            self.file.write(*end, &contents)?;
            self.file.sync_data()?;
            *end += contents.len() as u64;
        }
        Ok(stored)
    }

    /// A row on disk, with its content back in it.
    pub fn complete(&self, stored: &[u8], kept: Option<&Mutex<Kept>>) -> Result<Vec<u8>> {
        let (place, rest) = Place::of(stored)?;
        let (before, after) = rest
            .split_at_checked(place.cut as usize)
            .ok_or_else(|| StorageError("a record's row is too short".into()))?;
        let mut content = self.read(place)?;
        // Looked up after the read, since an erasure keeps the bytes before it clears them.
        if let Some(kept) = kept.filter(|_| place.length > 0)
            && let Some(old) = kept.lock().contents.get(&place.offset)
        {
            let outrun = || StorageError("too much was erased during this copy; try again".into());
            content = old.clone().ok_or_else(outrun)?;
        }
        if crc32fast::hash(&content) != place.checksum {
            let how = format!("the content at byte {} fails its checksum", place.offset);
            return Err(StorageError::damaged(self.name, how));
        }
        Ok([before, &content, after].concat())
    }

    fn read(&self, place: Place) -> Result<Vec<u8>> {
        let mut content = vec![0; place.length as usize];
        self.file.read(place.offset, &mut content)?;
        Ok(content)
    }

    /// From now on, and while the result lives, erased contents are also put there.
    pub fn keep_erased(&self) -> Arc<Mutex<Kept>> {
        let (kept, mut copies) = (Arc::default(), self.copies.lock());
        copies.retain(|copy| copy.strong_count() > 0);
        copies.push(Arc::downgrade(&kept));
        kept
    }

    /// Writes zeros over these places, durably.
    pub fn shred(&self, places: &[Place]) -> Result<()> {
        let copies: Vec<_> = self.copies.lock().iter().filter_map(Weak::upgrade).collect();
        for &place in places.iter().filter(|place| place.length > 0) {
            for copy in &copies {
                let (content, mut kept) = (self.read(place)?, copy.lock());
                kept.bytes += content.len();
                let content = Some(content).filter(|_| kept.bytes <= MAX_KEPT_BYTES);
                kept.contents.insert(place.offset, content);
            }
            self.file.write(place.offset, &vec![0; place.length as usize])?;
        }
        if !places.is_empty() {
            self.file.sync_data()?;
        }
        Ok(())
    }
}
