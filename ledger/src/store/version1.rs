//! Format 1 was one plain redb file. Its rows are those of a copy, so copying it migrates it.

use redb::{BackendError, Database, StorageBackend};

use super::{LEDGER_FILE, Result};
use crate::StorageError;

/// The migration reads each page in order, so it needs little cache.
const CACHE_BYTES: usize = 2 << 20;

/// Opens the file, after reading all of it against redb's own checksums.
pub(super) fn open(file: Box<dyn StorageBackend>) -> Result<Database> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    let opened = builder.create_with_backend(Plain(file));
    opened.map_err(|error| StorageError(format!("data file `{LEDGER_FILE}`: {error}")))
}

#[derive(Debug)]
struct Plain(Box<dyn StorageBackend>);

impl StorageBackend for Plain {
    fn len(&self) -> std::result::Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> std::result::Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, length: u64) -> std::result::Result<(), BackendError> {
        self.0.set_len(length)
    }

    fn sync_data(&self) -> std::result::Result<(), BackendError> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> std::result::Result<(), BackendError> {
        self.0.write(offset, data)
    }
}
