//! The `snapshot` file: the whole state at one index. The same bytes travel to a lagging peer.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::sealed::{self, Format};
use super::stored::StoredSnapshotMeta;
use super::{in_file, read_value, write_value};
use crate::host::{Disk, File, Host, Lane};
use crate::raft::{Snapshot, SnapshotMeta};
use crate::state::{FrozenState, State};

const NAME: &str = "snapshot";
const DRAFT: &str = "snapshot.draft";
const INCOMING: &str = "snapshot.incoming";
const FORMAT: Format = Format { tag: *b"TRILSNAP", version: 2 };

/// A handle that stays readable after a later snapshot has taken the name.
#[derive(Clone)]
pub(crate) struct SnapshotFile {
    file: Arc<dyn File>,
    pub size: u64,
    /// While the file is being received or installed, no other transfer may reuse its name.
    _incoming: Option<Arc<OwnedMutexGuard<()>>>,
}

#[derive(Clone)]
pub(crate) struct Snapshots {
    host: Host,
    current: Arc<Mutex<Option<Snapshot>>>,
    incoming: Arc<tokio::sync::Mutex<()>>,
}

impl Snapshots {
    /// Loads the snapshot if there is one, and removes unfinished ones.
    pub fn open(host: Host, disk: &dyn Disk) -> io::Result<(Self, Option<State>)> {
        let (mut current, mut state) = (None, None);
        if sealed::exists(disk, NAME)? {
            let (snapshot, loaded) =
                load(disk.open(NAME)?).map_err(|error| in_file(NAME, error))?;
            (current, state) = (Some(snapshot), Some(loaded));
        }
        sealed::remove_if_present(disk, DRAFT)?;
        sealed::remove_if_present(disk, INCOMING)?;
        Ok((Self { host, current: Arc::new(Mutex::new(current)), incoming: Arc::default() }, state))
    }

    /// Writes the snapshot that a restored silo starts from.
    pub fn create(disk: &dyn Disk, meta: &SnapshotMeta, state: FrozenState) -> io::Result<()> {
        write_draft(disk, meta, state).and_then(|_| sealed::publish(disk, DRAFT, NAME))
    }

    pub fn current(&self) -> Option<Snapshot> {
        self.current.lock().clone()
    }

    /// Writes a snapshot in the background.
    pub async fn build(&self, meta: SnapshotMeta, state: FrozenState) -> io::Result<Snapshot> {
        let this = self.clone();
        let build = move |disk: &dyn Disk| {
            let file = write_draft(disk, &meta, state)?;
            let snapshot = Snapshot { meta, snapshot: SnapshotFile::new(file)? };
            this.publish(disk, DRAFT, &snapshot)?;
            Ok(snapshot)
        };
        self.host.on_disk(Lane::Snapshot, build).await.map_err(|error| in_file(DRAFT, error))
    }

    /// An empty file for a peer's snapshot.
    pub async fn begin_receiving(&self) -> io::Result<SnapshotFile> {
        let turn = Some(Arc::new(Arc::clone(&self.incoming).lock_owned().await));
        let file = self.host.on_disk(Lane::Transfer, |disk| sealed::create(disk, INCOMING)).await?;
        Ok(SnapshotFile { file, size: 0, _incoming: turn })
    }

    /// Checks and loads a received snapshot, and makes it the current one.
    pub async fn install(&self, received: SnapshotFile) -> io::Result<State> {
        let this = self.clone();
        let install = move |disk: &dyn Disk| {
            received.file.sync()?;
            let (snapshot, state) = load(Arc::clone(&received.file))?;
            this.publish(disk, INCOMING, &snapshot)?;
            drop(received);
            Ok(state)
        };
        self.host.on_disk(Lane::Snapshot, install).await.map_err(|error| in_file(INCOMING, error))
    }

    /// A build can finish after a later snapshot was installed, and must not replace it.
    fn publish(&self, disk: &dyn Disk, draft: &str, snapshot: &Snapshot) -> io::Result<()> {
        if self
            .current()
            .is_some_and(|current| current.meta.last_log_id > snapshot.meta.last_log_id)
        {
            return disk.remove(draft);
        }
        sealed::publish(disk, draft, NAME)?;
        // Closing a large unlinked file takes time, so it happens outside the lock.
        let replaced = self.current.lock().replace(snapshot.clone());
        drop(replaced);
        Ok(())
    }
}

fn write_draft(
    disk: &dyn Disk,
    meta: &SnapshotMeta,
    state: FrozenState,
) -> io::Result<Arc<dyn File>> {
    let file = sealed::create(disk, DRAFT)?;
    FORMAT.write(&*file, |out| {
        write_value(out, &StoredSnapshotMeta::from(meta))?;
        state.write(out)
    })?;
    Ok(file)
}

fn load(file: Arc<dyn File>) -> io::Result<(Snapshot, State)> {
    let (version, mut input) = FORMAT.read(&*file)?;
    let meta = SnapshotMeta::from(read_value::<StoredSnapshotMeta>(&mut input)?);
    let state = State::load(&mut input, meta.last_log_id.map_or(0, |id| id.index), version)?;
    drop(input);
    Ok((Snapshot { meta, snapshot: SnapshotFile::new(file)? }, state))
}

impl SnapshotFile {
    fn new(file: Arc<dyn File>) -> io::Result<Self> {
        Ok(Self { size: file.size()?, file, _incoming: None })
    }

    /// Up to `limit` bytes from `offset`.
    pub async fn read(&self, host: &Host, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
        let file = Arc::clone(&self.file);
        let mut chunk = vec![0; limit.min(self.size - offset) as usize];
        host.on_disk(Lane::Transfer, move |_| file.read(offset, &mut chunk).map(|()| chunk)).await
    }

    pub async fn extend(&mut self, host: &Host, chunk: bytes::Bytes) -> io::Result<()> {
        let (file, offset) = (Arc::clone(&self.file), self.size);
        self.size =
            host.on_disk(Lane::Transfer, move |_| sealed::extend(&*file, offset, &chunk)).await?;
        Ok(())
    }
}
