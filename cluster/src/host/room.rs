//! A real disk that is full makes its writers wait, as a stuck disk does.
//!
//! A failed write would stop Raft and close the stores for good. One that waits leaves everything
//! as it was, and finishes when space returns.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, io};

use super::File;

/// A disk counts as full with less than this free, or a twentieth of a small one. The rest is for
/// votes, expiry and the writes that are already under way.
const RESERVE: u64 = 64 << 20;

const RETRY_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Room {
    pub patient: AtomicBool,
    waiting: AtomicUsize,
}

impl Room {
    pub fn is_full(&self, directory: &Path) -> bool {
        self.waiting.load(SeqCst) > 0
            || measure(directory).is_ok_and(|(free, total)| free < RESERVE.min(total / 20))
    }

    /// Runs a step that may be repeated, until it no longer lacks space.
    pub fn wait<T>(&self, mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let must_wait = |outcome: &io::Result<T>| {
            outcome.as_ref().is_err_and(|error| matches!(error.kind(), StorageFull | QuotaExceeded))
                && self.patient.load(SeqCst)
        };
        let mut outcome = step();
        if must_wait(&outcome) {
            self.waiting.fetch_add(1, SeqCst);
            while must_wait(&outcome) {
                std::thread::sleep(RETRY_EVERY);
                outcome = step();
            }
            self.waiting.fetch_sub(1, SeqCst);
        }
        outcome
    }
}

/// The free and the total bytes of the file system.
pub(super) fn measure(directory: &Path) -> io::Result<(u64, u64)> {
    let blocks = rustix::fs::statvfs(directory)?;
    let bytes = |count: u64| count.saturating_mul(blocks.f_frsize);
    Ok((bytes(blocks.f_bavail), bytes(blocks.f_blocks)))
}

#[derive(Debug)]
pub(super) struct PatientFile(pub fs::File, pub Arc<Room>);

impl File for PatientFile {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.1.wait(|| self.0.set_len(size))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(out, offset)
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.1.wait(|| self.0.write_all_at(data, offset))
    }

    /// Never repeated: after a failed sync, the kernel may have dropped the data and report success.
    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}
