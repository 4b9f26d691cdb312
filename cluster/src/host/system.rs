//! The real machine.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};

use futures_util::future::BoxFuture;
use quinn::Runtime;
use rustix::net::sockopt;
use trilease_control::clock::SystemClock;

use super::room::{self, PatientFile, Room};
use super::{Disk, DiskUsage, Entropy, File, Host, Lane, Network, Spawner};

/// Room for a burst of replication while the silo is busy. The kernel may grant less.
const SOCKET_BUFFER: usize = 8 << 20;

impl Host {
    /// This machine, with `data` as the data directory. Tasks run on the current tokio runtime.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, and needs no C++ build")]
    pub fn system(data: impl Into<PathBuf>) -> Self {
        Self {
            clock: Arc::new(SystemClock),
            disk: Arc::new(Directory {
                path: data.into(),
                lanes: Default::default(),
                room: Arc::default(),
            }),
            network: Arc::new(System),
            entropy: Arc::new(System),
            spawner: Arc::new(System),
            crypto: Arc::new(rustls::crypto::ring::default_provider()),
        }
    }
}

struct System;

impl Network for System {
    fn runtime(&self) -> Arc<dyn Runtime> {
        Arc::new(quinn::TokioRuntime)
    }

    fn bind(&self, address: SocketAddr) -> io::Result<Arc<dyn quinn::AsyncUdpSocket>> {
        let socket = UdpSocket::bind(address)?;
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER)?;
        quinn::TokioRuntime.wrap_udp_socket(socket)
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let address = address.to_owned();
        Box::pin(async { Ok(tokio::net::lookup_host(address).await?.collect()) })
    }
}

impl Entropy for System {
    fn fill(&self, out: &mut [u8]) {
        rand::Rng::fill_bytes(&mut rand::rng(), out);
    }
}

impl Spawner for System {
    fn spawn(&self, _name: &'static str, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

type Job = Box<dyn FnOnce() + Send>;

struct Directory {
    path: PathBuf,
    room: Arc<Room>,
    /// A thread for each lane, started at its first job. Callers bound the queues by awaiting.
    lanes: [OnceLock<mpsc::Sender<Job>>; Lane::COUNT],
}

impl Disk for Directory {
    fn run(&self, lane: Lane, job: Job) {
        let queue = self.lanes[lane as usize].get_or_init(|| {
            let (queue, jobs) = mpsc::channel::<Job>();
            let work =
                move || jobs.into_iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
            // Without its thread a lane drops each job, which the job's owner sees as an error.
            drop(
                std::thread::Builder::new()
                    .name(format!("disk-{lane:?}").to_lowercase())
                    .spawn(work),
            );
            queue
        });
        drop(queue.send(job));
    }

    fn lock(&self) -> io::Result<Box<dyn Send + Sync>> {
        let directory = fs::File::open(&self.path)?;
        match directory.try_lock() {
            Ok(()) => Ok(Box::new(directory)),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::ResourceBusy.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let file = self.room.wait(|| options.open(self.path.join(name)))?;
        Ok(Arc::new(PatientFile(file, Arc::clone(&self.room))))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        // A directory, such as `lost+found`, is none of the silo's.
        let mut names = fs::read_dir(&self.path)?
            .filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.path().is_dir()))
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.room.wait(|| fs::rename(self.path.join(from), self.path.join(to)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_directory(&self) -> io::Result<()> {
        fs::File::open(&self.path)?.sync_all()
    }

    fn wait_for_space(&self, patient: bool) {
        self.room.patient.store(patient, std::sync::atomic::Ordering::SeqCst);
    }

    fn is_full(&self) -> bool {
        self.room.is_full(&self.path)
    }

    fn usage(&self) -> Option<DiskUsage> {
        let mut files = BTreeMap::new();
        for name in self.list().ok()? {
            let size = self.path.join(&name).metadata().map_or(0, |file| file.len());
            *files.entry(name.split('.').next()?.to_owned()).or_default() += size;
        }
        let files = files.into_iter().collect();
        Some(DiskUsage { free: room::measure(&self.path).ok()?.0, files })
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, offset)
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.write_all_at(data, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
