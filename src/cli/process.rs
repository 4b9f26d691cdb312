//! What `run` and `dev` need from their process: threads, logs, signals and file descriptors.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Options of a process that runs silos.
#[derive(clap::Args)]
pub struct Options {
    /// Threads that serve clients and peers [default: half the cores, at most 8].
    #[arg(long, env = "TRILEASE_THREADS")]
    threads: Option<NonZeroUsize>,
    /// What to log, such as `debug` or `info,trilease::raft=debug`.
    #[arg(long, env = "TRILEASE_LOG", value_name = "FILTER")]
    log: Option<Targets>,
    /// How to write the log, which goes to standard error.
    #[arg(long, env = "TRILEASE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    /// One object a line.
    Json,
}

impl Options {
    /// Sets the process up, and gives the runtime for its silos.
    pub fn start(self, level: LevelFilter) -> io::Result<Runtime> {
        let filter = self.log.unwrap_or_else(|| Targets::new().with_target("trilease", level));
        // A log that cannot be written, as on a full disk, must not stop the silo.
        let lines =
            tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        // At `trace`, these libraries log the bytes that they send, credentials included.
        let discreet = Targets::new().with_default(LevelFilter::TRACE);
        let discreet =
            discreet.with_targets(["ureq", "async_nats"].map(|it| (it, LevelFilter::DEBUG)));
        tracing_subscriber::registry().with(lines).with(filter).with(discreet).init();

        // Each client takes a descriptor, and the usual soft limit is about a thousand.
        let limit = getrlimit(Resource::Nofile);
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        {
            tracing::debug!(%error, "cannot raise the limit on open files");
        }

        // The other cores are left to the disk's threads and the kernel's networking.
        let half =
            std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8));
        let runtime = runtime(self.threads.map_or(half, NonZeroUsize::get))?;
        runtime.spawn(return_memory());
        Ok(runtime)
    }
}

/// The allocator gives freed memory back only while it is in use, so a silo would keep its peak.
async fn return_memory() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        mimalloc::collect(true);
    }
}

pub fn runtime(threads: usize) -> io::Result<Runtime> {
    if threads == 1 {
        return Builder::new_current_thread().enable_all().build();
    }
    Builder::new_multi_thread().worker_threads(threads).enable_all().build()
}

/// Ends at the first Ctrl-C or SIGTERM from now on.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
