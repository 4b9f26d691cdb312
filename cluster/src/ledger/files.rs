//! The ledger's files in the data directory: opening them, and looking for damage.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use redb::StorageBackend;
use trilease_ledger::{Files, LEDGER_FILE, Ledger};

use super::{LedgerLane, keyring};
use crate::SiloConfig;
use crate::disk::Backend;
use crate::host::{Disk, Host, Lane};

/// A start checks this much, so a small ledger that is damaged never starts.
const START_CHECK_BYTES: usize = 8 << 20;

/// After the start the check goes on at 10 MiB a second, which takes a few percent of a core.
const PATROL_BYTES: usize = 1 << 20;
const PATROL_PAUSE: Duration = Duration::from_millis(100);
const PATROL_EVERY: Duration = Duration::from_secs(24 * 60 * 60);

struct Directory(Arc<dyn Disk>);

impl Files for Directory {
    fn open(&self, name: &str) -> io::Result<Box<dyn StorageBackend>> {
        Ok(Box::new(Backend(self.0.open(name)?)))
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        Ok(self.0.list()?.iter().any(|file| file == name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_directory()
    }
}

/// Names the file of rows, unless the error already says which file it is about.
fn named(error: impl ToString) -> io::Error {
    let error = error.to_string();
    io::Error::other(match error.find("data file `") {
        Some(at) => error[at..].to_owned(),
        None => format!("data file `{LEDGER_FILE}`: {error}"),
    })
}

/// Opens the ledger, or starts one.
pub(crate) fn open(host: &Host, config: &SiloConfig) -> io::Result<Ledger> {
    Ledger::open(Directory(Arc::clone(&host.disk)), Arc::new(keyring(config))).map_err(named)
}

/// Opens a ledger that must have applied entry `required`.
pub(super) fn open_through(host: &Host, config: &SiloConfig, required: u64) -> io::Result<Ledger> {
    let short = |applied| {
        io::Error::other(format!(
            "data file `{LEDGER_FILE}` ends at entry {applied}, before entry {required} of the \
             snapshot. Give this silo a fresh copy with `trilease rejoin`"
        ))
    };
    // Starting a new ledger would remove the contents of one whose rows were only mislaid.
    if required > 0 && !Directory(Arc::clone(&host.disk)).exists(LEDGER_FILE)? {
        return Err(short(0));
    }
    let ledger = open(host, config)?;
    ledger.patrol(START_CHECK_BYTES).map_err(named)?;
    match ledger.progress().applied {
        applied if applied < required => Err(short(applied)),
        _ => Ok(ledger),
    }
}

/// Reads all of the files after the start and then daily, until it finds them damaged.
pub(crate) async fn patrol(lane: &Arc<LedgerLane>) -> io::Error {
    let mut pause = PATROL_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let step = |_: &_, ledger: &Ledger| ledger.patrol(PATROL_BYTES).map_err(named);
        pause = match lane.queue_on(Lane::LedgerFiles, step).await {
            Ok(true) => PATROL_EVERY,
            Ok(false) => PATROL_PAUSE,
            Err(error) => return error,
        };
    }
}
