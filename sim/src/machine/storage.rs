//! The bytes on a machine's disk, and which of them a power cut may take back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

const PAGE: usize = 4096;
const SECTOR: usize = 512;

/// What a crash does to writes that were not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unsynced {
    /// Only the process dies. They stay readable, and still at risk.
    Cached,
    /// The power fails and all are lost.
    Lost,
    /// The power fails. Each sector, length and directory entry is old or new, and a few sectors
    /// are part of each.
    Torn,
}

type Page = Arc<[u8; PAGE]>;

/// A sparse file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inode {
    size: u64,
    pages: BTreeMap<u64, Page>,
    synced_size: u64,
    /// What each page that changed since the last sync held then.
    synced_pages: BTreeMap<u64, Option<Page>>,
}

/// Splits `length` bytes at `offset` into a page, a range in it, and a range of the bytes.
fn spans(
    offset: u64,
    length: usize,
) -> impl Iterator<Item = (u64, std::ops::Range<usize>, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let position = offset + done as u64;
        let start = (position % PAGE as u64) as usize;
        let count = (PAGE - start).min(length - done);
        done += count;
        (count > 0).then(|| (position / PAGE as u64, start..start + count, done - count..done))
    })
}

impl Inode {
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(out.len() as u64) > self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for (page, within, part) in spans(offset, out.len()) {
            match self.pages.get(&page) {
                Some(page) => out[part].copy_from_slice(&page[within]),
                None => out[part].fill(0),
            }
        }
        Ok(())
    }

    /// A `full` disk takes the bytes up to the first page that it would have to allocate.
    pub(crate) fn write(&mut self, offset: u64, data: &[u8], full: bool) -> io::Result<()> {
        for (page, within, part) in spans(offset, data.len()) {
            if full && !self.pages.contains_key(&page) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.size = self.size.max(offset + part.end as u64);
            self.edit(page)[within].copy_from_slice(&data[part]);
        }
        Ok(())
    }

    pub(crate) fn resize(&mut self, size: u64) {
        for (number, page) in self.pages.split_off(&size.div_ceil(PAGE as u64)) {
            self.synced_pages.entry(number).or_insert(Some(page));
        }
        if self.pages.contains_key(&(size / PAGE as u64)) {
            self.edit(size / PAGE as u64)[(size % PAGE as u64) as usize..].fill(0);
        }
        self.size = size;
    }

    pub(crate) fn sync(&mut self) {
        self.synced_size = self.size;
        self.synced_pages.clear();
    }

    fn edit(&mut self, page: u64) -> &mut [u8; PAGE] {
        self.synced_pages.entry(page).or_insert_with(|| self.pages.get(&page).cloned());
        Arc::make_mut(self.pages.entry(page).or_insert_with(|| Arc::new([0; PAGE])))
    }

    /// Returns whether anything was at risk.
    fn cut_power(&mut self, torn: bool, rng: &mut ChaCha8Rng) -> bool {
        let at_risk = std::mem::take(&mut self.synced_pages);
        for (number, old) in &at_risk {
            let old = old.as_deref().unwrap_or(&[0; PAGE]);
            for (new, old) in self.edit(*number).chunks_mut(SECTOR).zip(old.chunks(SECTOR)) {
                let kept = match rng.random_range(0..5) {
                    0 | 1 if torn => SECTOR,
                    2 if torn => rng.random_range(0..SECTOR),
                    _ => 0,
                };
                new[kept..].copy_from_slice(&old[kept..]);
            }
        }
        self.resize(if torn && rng.random() { self.size } else { self.synced_size });
        self.sync();
        !at_risk.is_empty()
    }
}

type Entries = BTreeMap<String, Arc<Mutex<Inode>>>;

/// A flat directory.
#[derive(Default)]
pub(crate) struct Storage {
    entries: Entries,
    /// The directory as it was last synced, then as it stood before each later change.
    versions: Vec<Entries>,
}

impl Storage {
    pub(crate) fn open(&mut self, name: &str) -> Arc<Mutex<Inode>> {
        if !self.entries.contains_key(name) {
            self.change().insert(name.to_owned(), Arc::default());
        }
        Arc::clone(&self.entries[name])
    }

    pub(crate) fn list(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// Removes `from`, and gives its file the name `to` if there is one.
    pub(crate) fn relink(&mut self, from: &str, to: Option<&str>) -> io::Result<()> {
        let inode = self.change().remove(from).ok_or(io::ErrorKind::NotFound)?;
        self.entries.extend(to.map(|name| (name.to_owned(), inode)));
        Ok(())
    }

    pub(crate) fn sync_directory(&mut self) {
        self.versions.clear();
    }

    /// The name of a file that holds these bytes, if any does.
    pub(crate) fn find(&self, wanted: &[u8]) -> Option<String> {
        let holds = |inode: &Inode| {
            let mut bytes = vec![0; inode.size as usize];
            inode.read(0, &mut bytes).is_ok() && memchr::memmem::find(&bytes, wanted).is_some()
        };
        self.entries.iter().find(|(_, inode)| holds(&inode.lock())).map(|(name, _)| name.clone())
    }

    /// A backup of what a process would read now.
    pub(crate) fn backup(&self) -> Self {
        let entries = self.entries.iter().map(|(name, inode)| {
            let mut copy = inode.lock().clone();
            copy.sync();
            (name.clone(), Arc::new(Mutex::new(copy)))
        });
        Self { entries: entries.collect(), versions: Vec::new() }
    }

    /// Returns whether the crash put any write at risk.
    pub(crate) fn crash(&mut self, unsynced: Unsynced, rng: &mut ChaCha8Rng) -> bool {
        if unsynced == Unsynced::Cached {
            return false;
        }
        let torn = unsynced == Unsynced::Torn;
        let mut versions = std::mem::take(&mut self.versions);
        versions.push(std::mem::take(&mut self.entries));
        let mut at_risk = versions.len() > 1;
        for name in versions.iter().flat_map(Entries::keys).collect::<BTreeSet<_>>() {
            let version = if torn { rng.random_range(0..versions.len()) } else { 0 };
            if let Some(inode) = versions[version].get(name) {
                at_risk |= inode.lock().cut_power(torn, rng);
                self.entries.insert(name.clone(), Arc::clone(inode));
            }
        }
        // A torn rename can leave two names for one file. From here on they are two files.
        *self = self.backup();
        at_risk
    }

    fn change(&mut self) -> &mut Entries {
        self.versions.push(self.entries.clone());
        &mut self.entries
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// A file of 5,000 synced ones, then 5,000 unsynced twos, after the given crashes.
    fn survivor(crashes: &[Unsynced], seed: u64) -> Vec<u8> {
        let mut storage = Storage::default();
        let file = storage.open("log");
        file.lock().write(0, &[1; 5000], false).unwrap();
        file.lock().sync();
        storage.sync_directory();
        file.lock().write(5000, &[2; 5000], false).unwrap();
        for crash in crashes {
            storage.crash(*crash, &mut ChaCha8Rng::seed_from_u64(seed));
        }
        let file = storage.open("log");
        let mut bytes = vec![9; file.lock().size() as usize];
        file.lock().read(0, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn unsynced_writes_outlive_a_process_but_not_the_power() {
        assert_eq!(survivor(&[Unsynced::Cached], 0), [[1; 5000], [2; 5000]].concat());
        assert_eq!(survivor(&[Unsynced::Cached, Unsynced::Lost], 0), [1; 5000]);
    }

    #[test]
    fn tearing_leaves_holes_but_spares_synced_bytes() {
        let files: Vec<_> = (0..20).map(|seed| survivor(&[Unsynced::Torn], seed)).collect();
        assert!(files.iter().all(|bytes| bytes[..5000] == [1; 5000]));
        assert!(files.iter().any(|bytes| bytes.windows(2).any(|pair| pair == [0, 2])));
    }

    #[test]
    fn a_synced_file_is_lost_with_its_unsynced_directory_entry() {
        let mut storage = Storage::default();
        storage.open("old");
        storage.sync_directory();
        storage.open("new").lock().sync();
        storage.relink("old", Some("renamed")).unwrap();
        assert!(storage.crash(Unsynced::Lost, &mut ChaCha8Rng::seed_from_u64(0)));
        assert_eq!(storage.list(), ["old"]);
    }

    #[test]
    fn a_full_disk_takes_only_what_fits_in_allocated_pages() {
        let mut file = Inode::default();
        file.write(0, &[1; 10], false).unwrap();
        let error = file.write(10, &[2; 5000], true).unwrap_err();
        assert_eq!((error.kind(), file.size()), (io::ErrorKind::StorageFull, 4096));
    }
}
