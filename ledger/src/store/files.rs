//! The directory that a ledger keeps its files in.

use std::io;

use redb::StorageBackend;

/// The file of rows. Renaming another to this name is what replaces a ledger.
pub const LEDGER_FILE: &str = "ledger";

/// A flat directory. A ledger uses only names that start with [`LEDGER_FILE`].
pub trait Files: Send + Sync + 'static {
    /// Opens a file, and makes it if it is missing. A write past its end must extend it.
    fn open(&self, name: &str) -> io::Result<Box<dyn StorageBackend>>;

    /// Whether there is a file of this name.
    fn exists(&self, name: &str) -> io::Result<bool>;

    /// Renames a file, replacing any that has the new name. Open handles stay usable.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file. Open handles stay usable.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes earlier creations, renames and removals durable.
    fn sync(&self) -> io::Result<()>;
}

/// Durably removes those of the files that exist.
pub(super) fn discard(files: &dyn Files, names: &[&str]) -> io::Result<()> {
    let mut removed = false;
    for name in names {
        if files.exists(name)? {
            files.remove(name)?;
            removed = true;
        }
    }
    if removed { files.sync() } else { Ok(()) }
}

/// The first bytes of a file: what it is, and the version of its format.
pub(super) struct Label(pub [u8; 8]);

impl Label {
    pub const BYTES: usize = 12;
    const VERSION: u32 = 2;

    pub fn write(&self, file: &dyn StorageBackend) -> super::Result<()> {
        Ok(file.write(0, &[&self.0[..], &Self::VERSION.to_le_bytes()].concat())?)
    }

    /// Whether the file has this label. Fails if it has, with a version that is not known here.
    pub fn is_on(&self, file: &dyn StorageBackend, name: &str) -> super::Result<bool> {
        if file.len()? < Self::BYTES as u64 {
            return Ok(false);
        }
        let (mut tag, mut version) = ([0; 8], [0; 4]);
        file.read(0, &mut tag)?;
        file.read(8, &mut version)?;
        match u32::from_le_bytes(version) {
            found if tag == self.0 && found != Self::VERSION => Err(crate::StorageError(format!(
                "data file `{name}` has format version {found}, and this build reads up to {}",
                Self::VERSION
            ))),
            _ => Ok(tag == self.0),
        }
    }
}
