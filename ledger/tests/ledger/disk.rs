//! A directory in memory that can lose what was not synced, and fail at a chosen change.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use trilease_ledger::Files;

#[derive(Clone, Debug, Default)]
struct Bytes {
    written: Vec<u8>,
    synced: Vec<u8>,
}

type Entries = BTreeMap<String, Arc<Mutex<Bytes>>>;

#[derive(Debug, Default)]
struct Inner {
    entries: Entries,
    synced: Entries,
    /// How many more changes succeed, if not all.
    fuse: Option<usize>,
    bytes_read: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<Inner>>);

impl Disk {
    pub fn of(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let file =
            |bytes: Vec<u8>| Arc::new(Mutex::new(Bytes { written: bytes.clone(), synced: bytes }));
        let entries: Entries = files.into_iter().map(|(name, bytes)| (name, file(bytes))).collect();
        Self(Arc::new(Mutex::new(Inner { synced: entries.clone(), entries, ..Inner::default() })))
    }

    /// The disk as it comes back after a power cut.
    pub fn after_crash(&self) -> Self {
        let synced = self.0.lock().synced.clone();
        Self::of(synced.into_iter().map(|(name, file)| (name, file.lock().synced.clone())))
    }

    /// Every file as a process would read it now.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = self.0.lock().entries.clone();
        entries.into_iter().map(|(name, file)| (name, file.lock().written.clone())).collect()
    }

    pub fn holds(&self, text: &str) -> bool {
        let found = |bytes: &Vec<u8>| bytes.windows(text.len()).any(|part| part == text.as_bytes());
        self.files().values().any(found)
    }

    pub fn fail_after(&self, changes: usize) {
        self.0.lock().fuse = Some(changes);
    }

    pub fn bytes_read(&self) -> usize {
        self.0.lock().bytes_read
    }

    fn change(&self) -> io::Result<()> {
        if let Some(left) = &mut self.0.lock().fuse {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power failed"))?;
        }
        Ok(())
    }
}

impl Files for Disk {
    fn open(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        let bytes = Arc::clone(self.0.lock().entries.entry(name.into()).or_default());
        Ok(Box::new(File(self.clone(), bytes)))
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        Ok(self.0.lock().entries.contains_key(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change()?;
        let entries = &mut self.0.lock().entries;
        let file = entries.remove(from).unwrap();
        entries.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change().map(|()| drop(self.0.lock().entries.remove(name).unwrap()))
    }

    fn sync(&self) -> io::Result<()> {
        self.change()?;
        let inner = &mut *self.0.lock();
        inner.synced.clone_from(&inner.entries);
        Ok(())
    }
}

#[derive(Debug)]
struct File(Disk, Arc<Mutex<Bytes>>);

impl StorageBackend for File {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.1.lock().written.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.0.lock().bytes_read += out.len();
        let written = &self.1.lock().written;
        let bytes = written.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.0.change()?;
        resize(&mut self.1.lock().written, length as usize);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.change()?;
        let Bytes { written, synced } = &mut *self.1.lock();
        synced.clone_from(written);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.change()?;
        let (written, end) = (&mut self.1.lock().written, offset as usize + data.len());
        resize(written, written.len().max(end));
        written[offset as usize..end].copy_from_slice(data);
        Ok(())
    }
}

/// As `Vec::resize`, which is slow without optimization.
fn resize(bytes: &mut Vec<u8>, length: usize) {
    bytes.truncate(length);
    bytes.extend_from_slice(&vec![0; length - bytes.len()]);
}
