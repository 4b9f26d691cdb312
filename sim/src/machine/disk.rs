//! A process's view of its machine's disk: lanes that take time, and calls that can fail.

use std::fmt;
use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use trilease_cluster::host::{Disk, File, Lane};

use super::process::Process;
use super::storage::Inode;
use super::{Ailment, Unsynced};

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Mount {
    process: Arc<Process>,
    lanes: [OnceLock<mpsc::UnboundedSender<Job>>; Lane::COUNT],
}

impl Mount {
    pub(crate) fn new(process: Arc<Process>) -> Self {
        Self { process, lanes: Default::default() }
    }

    fn start_lane(&self) -> mpsc::UnboundedSender<Job> {
        let (queue, mut jobs) = mpsc::unbounded_channel::<Job>();
        let (process, machine) = (Arc::clone(&self.process), Arc::clone(&self.process.machine));
        self.process.spawn("disk", async move {
            while let Some(job) = jobs.recv().await {
                while machine.suffers(Ailment::StuckDisk) {
                    tokio::time::sleep(crate::time::ms(10)).await;
                }
                match machine.disk_latency() {
                    Some(latency) => tokio::time::sleep(latency).await,
                    None => tokio::task::yield_now().await,
                }
                process.count_jobs(-1);
                job();
            }
        });
        queue
    }
}

/// Fails once the process is dead, so that no destructor can shut a store down cleanly.
fn usable(process: &Process) -> io::Result<()> {
    if process.is_dead() || process.machine.suffers(Ailment::FailingDisk) {
        return Err(process.meet(io::Error::other("input/output error")));
    }
    Ok(())
}

/// Like [`usable`], for a call that changes the disk. A crash may be waiting for it.
fn changeable(process: &Process) -> io::Result<()> {
    let mut fuse = process.fuse.lock();
    match *fuse {
        Some(Fuse { changes: 0, unsynced }) => process.kill(unsynced),
        Some(Fuse { changes, unsynced }) => *fuse = Some(Fuse { changes: changes - 1, unsynced }),
        None => {}
    }
    usable(process)
}

/// A crash in the middle of a disk job, after this many more changes.
#[derive(Clone, Copy)]
pub(crate) struct Fuse {
    pub(crate) changes: u32,
    pub(crate) unsynced: Unsynced,
}

impl Disk for Mount {
    fn run(&self, lane: Lane, job: Job) {
        if !self.process.is_dead() {
            self.process.count_jobs(1);
            drop(self.lanes[lane as usize].get_or_init(|| self.start_lane()).send(job));
        }
    }

    fn lock(&self) -> io::Result<Box<dyn Send + Sync>> {
        // A machine runs one process at a time.
        Ok(Box::new(()))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        usable(&self.process)?;
        let inode = self.process.machine.storage.lock().open(name);
        Ok(Arc::new(Handle { process: Arc::clone(&self.process), inode }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        usable(&self.process).map(|()| self.process.machine.storage.lock().list())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        changeable(&self.process)?;
        self.process.machine.storage.lock().relink(from, Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        changeable(&self.process)?;
        self.process.machine.storage.lock().relink(name, None)
    }

    fn sync_directory(&self) -> io::Result<()> {
        changeable(&self.process).map(|()| self.process.machine.storage.lock().sync_directory())
    }
}

struct Handle {
    process: Arc<Process>,
    inode: Arc<Mutex<Inode>>,
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated file")
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        usable(&self.process).map(|()| self.inode.lock().size())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        changeable(&self.process).map(|()| self.inode.lock().resize(size))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        usable(&self.process)?;
        self.inode.lock().read(offset, out)
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        changeable(&self.process)?;
        let full = self.process.machine.suffers(Ailment::FullDisk);
        self.inode.lock().write(offset, data, full).map_err(|error| self.process.meet(error))
    }

    fn sync(&self) -> io::Result<()> {
        changeable(&self.process)?;
        if self.process.machine.suffers(Ailment::FailingSync) {
            return Err(self.process.meet(io::Error::other("sync failed")));
        }
        self.inode.lock().sync();
        Ok(())
    }
}
