//! One life of a silo's process. Each of its tasks is polled through a gate that faults can close.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::Sleep;
use trilease_cluster::host::{Clock, Host, Moment, Spawner};

use super::crypto::{self, Seeded};
use super::disk::{Fuse, Mount};
use super::{Ailment, Machine, Unsynced};
use crate::network::{Interface, Network};
use crate::time::{self, ms};

/// Longer than the widest sample that the clock guard accepts.
const WIDE_SAMPLE: Duration = ms(120);

/// Connections that may wait for a paused process to accept them, as in a kernel's queue.
const LISTEN_QUEUE: usize = 256;

pub(crate) struct Process {
    pub(crate) machine: Arc<Machine>,
    pub(crate) runtime: Handle,
    pub(crate) fuse: Mutex<Option<Fuse>>,
    pub(crate) listen_queue: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    death: Option<Unsynced>,
    /// The process was descheduled in the middle of a poll, and its clock already shows this time.
    stalled_until: Duration,
    /// Every kind of task that has been spawned, in order of first appearance.
    kinds: Vec<&'static str>,
    /// In order of spawning. Finished ones are cleared out whenever it is full.
    tasks: Vec<AbortHandle>,
    queued_jobs: usize,
    met_disk_error: bool,
}

impl Process {
    /// A process whose tasks run on the current runtime.
    pub(crate) fn start(machine: Arc<Machine>) -> Arc<Self> {
        let (fuse, state) = Default::default();
        let listen_queue = Arc::new(Semaphore::new(LISTEN_QUEUE));
        Arc::new(Self { machine, runtime: Handle::current(), fuse, listen_queue, state })
    }

    /// The machine as this process's silo sees it.
    pub(crate) fn host(self: &Arc<Self>, network: &Arc<Network>) -> Host {
        Host {
            clock: Arc::clone(self) as _,
            disk: Arc::new(Mount::new(Arc::clone(self))),
            network: Arc::new(Interface::new(Arc::clone(network), Arc::clone(self))),
            entropy: Arc::new(Seeded),
            spawner: Arc::new(Tasks(Arc::clone(self))),
            crypto: crypto::provider(),
        }
    }

    pub(crate) fn spawn(
        self: &Arc<Self>,
        kind: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        Tasks(Arc::clone(self)).spawn(kind, Box::pin(task));
    }

    /// From this instant the process touches nothing. Its runtime is dropped two ticks later.
    pub(crate) fn kill(&self, unsynced: Unsynced) {
        self.state.lock().death.get_or_insert(unsynced);
    }

    /// Has the next tick drop the tasks, in order of spawning. A runtime that is dropped goes by task
    /// ids, which all threads draw from one counter. False if this was done before.
    pub(crate) fn abort_tasks(&self) -> bool {
        let tasks = std::mem::take(&mut self.state.lock().tasks);
        tasks.iter().for_each(AbortHandle::abort);
        !tasks.is_empty()
    }

    pub(crate) fn death(&self) -> Option<Unsynced> {
        self.state.lock().death
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.death().is_some()
    }

    pub(crate) fn task_kinds(&self) -> Vec<&'static str> {
        self.state.lock().kinds.clone()
    }

    pub(crate) fn queued_jobs(&self) -> usize {
        self.state.lock().queued_jobs
    }

    pub(super) fn count_jobs(&self, change: isize) {
        let mut state = self.state.lock();
        state.queued_jobs = state.queued_jobs.saturating_add_signed(change);
    }

    pub(crate) fn has_met_disk_error(&self) -> bool {
        self.state.lock().met_disk_error
    }

    /// Notes an error that the disk is about to give.
    pub(super) fn meet(&self, error: io::Error) -> io::Error {
        self.state.lock().met_disk_error = true;
        error
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.time() > time::now()
    }

    fn time(&self) -> Duration {
        time::now().max(self.state.lock().stalled_until)
    }

    /// How long a task that is about to be polled must wait first, if it may run at all.
    fn admit(&self, kind: &str, waker: &Waker, rested: bool) -> Poll<Option<Duration>> {
        let mut state = self.state.lock();
        if state.death.is_some() || self.machine.holds_back(kind, waker) {
            return Poll::Pending;
        }
        if !state.stalled_until.is_zero() {
            match state.stalled_until.checked_sub(time::now()).filter(|left| !left.is_zero()) {
                Some(left) => return Poll::Ready(Some(left)),
                None => state.stalled_until = Duration::ZERO,
            }
        }
        Poll::Ready(if rested { None } else { self.machine.stutter() })
    }
}

impl Clock for Process {
    fn now(&self) -> Moment {
        self.machine.clocks.lease(self.time())
    }

    fn wall(&self) -> Duration {
        // Time cannot pass inside a poll. So the clock jumps, and the process then sits out the
        // jump, which no other process can tell from a pause between two readings.
        if self.machine.suffers(Ailment::WideSamples) && self.machine.chance(50) {
            let until = self.time().min(time::now() + WIDE_SAMPLE) + WIDE_SAMPLE;
            self.state.lock().stalled_until = until;
        }
        self.machine.clocks.wall(self.time())
    }
}

struct Tasks(Arc<Process>);

impl Spawner for Tasks {
    fn spawn(&self, kind: &'static str, task: BoxFuture<'static, ()>) {
        let mut state = self.0.state.lock();
        if state.death.is_some() {
            return drop(state);
        }
        if !state.kinds.contains(&kind) {
            state.kinds.push(kind);
        }
        if state.tasks.len() == state.tasks.capacity() {
            state.tasks.retain(|task| !task.is_finished());
        }
        let gated = Gated { process: Arc::clone(&self.0), kind, task, rest: None };
        state.tasks.push(self.0.runtime.spawn(gated).abort_handle());
    }
}

struct Gated {
    process: Arc<Process>,
    kind: &'static str,
    task: BoxFuture<'static, ()>,
    rest: Option<Pin<Box<Sleep>>>,
}

impl Future for Gated {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            if let Some(rest) = &mut self.rest {
                ready!(rest.as_mut().poll(cx));
            }
            let rested = self.rest.take().is_some();
            match ready!(self.process.admit(self.kind, cx.waker(), rested)) {
                Some(wait) => self.rest = Some(Box::pin(tokio::time::sleep(wait))),
                None => return self.task.as_mut().poll(cx),
            }
        }
    }
}
