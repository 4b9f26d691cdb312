//! The cluster as faults, checks and workloads see it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use tokio::sync::{oneshot, watch};
use trilease_cluster::{Silo, SiloConfig, Status};
use trilease_server::RedisServer;
use trilease_wire::Slot;

use crate::check::{Permits, Samples};
use crate::history::History;
use crate::machine::{Machine, Process};
use crate::network::Network;
use crate::resp::Connection;
use crate::scenario::{Fault, Impostor, Scenario};
use crate::time::{self, ms};

/// How long the cluster has to recover after the storm.
pub(crate) const CALM: Duration = Duration::from_secs(15);

/// A client connection's buffer in each direction.
const SOCKET_BUFFER: usize = 64 << 10;

const CLIENT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 50_000);

pub(crate) struct World {
    pub(crate) scenario: Scenario,
    pub(crate) network: Arc<Network>,
    /// Checked for linearizability when the run ends. Workloads keep to keys of their own.
    pub(crate) history: History,
    pub(crate) permits: Mutex<Permits>,
    pub(crate) samples: Mutex<Samples>,
    machines: [Arc<Machine>; 3],
    seats: [Mutex<Seat>; 3],
    /// When clients are busy, in order of start.
    bursts: Vec<std::ops::Range<Duration>>,
    calm_over: watch::Sender<bool>,
    has_been_hot: AtomicBool,
}

/// What is installed on one machine, and what runs there now.
#[derive(Default)]
pub(crate) struct Seat {
    pub(crate) config: Option<SiloConfig>,
    pub(crate) impostor: Option<Impostor>,
    pub(crate) process: Option<Arc<Process>>,
    pub(crate) running: Option<Running>,
    pub(crate) status: Option<Status>,
    /// The supervisor starts no process before this time.
    pub(crate) restart_at: Duration,
}

/// A process whose silo has started.
#[derive(Clone)]
pub(crate) struct Running {
    pub(crate) process: Arc<Process>,
    pub(crate) silo: Silo,
    pub(crate) server: RedisServer,
    pub(crate) impostor: Option<Impostor>,
}

impl Running {
    /// Runs `task` inside the silo's process, where faults can pause it. `None` if the process dies.
    pub(crate) fn run<T, F>(
        &self,
        kind: &'static str,
        task: impl FnOnce(Silo) -> F,
    ) -> impl Future<Output = Option<T>> + 'static
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let ((done, result), task) = (oneshot::channel(), task(self.silo.clone()));
        self.silo.host().spawn(kind, async move { drop(done.send(task.await)) });
        async { result.await.ok() }
    }
}

impl World {
    pub(crate) fn new(scenario: Scenario) -> Self {
        let machine = |slot| Machine::new(slot, scenario.stream(&format!("machine {slot}")));
        // Load costs time, and matters most just as a fault starts or ends.
        let faults = scenario.episodes.iter().filter(|it| !matches!(it.fault, Fault::Drift(_)));
        let mut bursts: Vec<_> = faults
            .flat_map(|it| {
                [
                    it.start().saturating_sub(ms(100))..it.start() + ms(900),
                    it.end()..it.end() + ms(400),
                ]
            })
            .collect();
        bursts.sort_by_key(|burst| burst.start);
        Self {
            network: Arc::new(Network::new(scenario.stream("network"))),
            history: History::with_clock(time::now),
            permits: Mutex::default(),
            samples: Mutex::default(),
            machines: Slot::ALL.map(|slot| Arc::new(machine(slot))),
            seats: Default::default(),
            bursts,
            calm_over: watch::Sender::new(false),
            has_been_hot: AtomicBool::new(false),
            scenario,
        }
    }

    pub(crate) fn machine(&self, slot: Slot) -> &Arc<Machine> {
        &self.machines[slot.index()]
    }

    pub(crate) fn seat(&self, slot: Slot) -> MutexGuard<'_, Seat> {
        self.seats[slot.index()].lock()
    }

    pub(crate) fn running(&self, slot: Slot) -> Option<Running> {
        self.seat(slot).running.clone().filter(|running| !running.process.is_dead())
    }

    /// The silo's status when it was last sampled, if it is running.
    pub(crate) fn status(&self, slot: Slot) -> Option<Status> {
        self.seat(slot).status.clone()
    }

    pub(crate) fn set_status(&self, status: Status) {
        let slot = status.slot;
        self.seat(slot).status = Some(status);
        if !self.has_been_hot() && self.all_hot() {
            self.has_been_hot.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn impostor(&self, slot: Slot) -> Option<Impostor> {
        self.seat(slot).impostor
    }

    pub(crate) fn all_hot(&self) -> bool {
        Slot::ALL
            .into_iter()
            .all(|slot| self.seat(slot).status.as_ref().is_some_and(Status::is_hot))
    }

    /// Whether all three have been hot together, and so each has seen the others.
    pub(crate) fn has_been_hot(&self) -> bool {
        self.has_been_hot.load(Ordering::Relaxed)
    }

    /// A running silo that is worth a request. An impostor takes 5 s to fail each one, and after
    /// the storm the last checks have no time for that.
    pub(crate) fn worth_asking(&self, slot: Slot) -> Option<Running> {
        self.running(slot).filter(|it| it.impostor.is_none() || time::now() < self.storm_end())
    }

    /// Opens a connection to a silo's Redis port, unless nothing listens there. The connection
    /// itself is never at fault: a silo that is cut off from its peers still has its clients.
    pub(crate) fn dial(&self, slot: Slot) -> Option<tokio::io::DuplexStream> {
        let Running { silo, server, process, .. } = self.running(slot)?;
        let queued = Arc::clone(&process.listen_queue).try_acquire_owned().ok()?;
        let (near, far) = tokio::io::duplex(SOCKET_BUFFER);
        silo.host().spawn("connection", async move {
            drop(queued);
            server.serve(far, CLIENT).await
        });
        Some(near)
    }

    /// [`World::dial`], with a Redis client on the near end.
    pub(crate) fn connect(&self, slot: Slot) -> Option<Connection> {
        self.dial(slot).map(Connection::new)
    }

    pub(crate) fn storm_end(&self) -> Duration {
        ms(self.scenario.storm_ms)
    }

    /// Waits for a client's next turn: hardly at all around a fault, otherwise a second or two.
    /// False once clients should stop.
    pub(crate) async fn pace(&self, rng: &mut ChaCha8Rng) -> bool {
        let now = time::now();
        let idle = now + ms(rng.random_range(200..3000));
        let next = self.bursts.iter().find(|burst| now < burst.end);
        let turn = next.map_or(idle, |burst| burst.start.clamp(now, idle));
        let stop = self.storm_end() + CALM;
        time::until((turn + ms(rng.random_range(0..12))).min(stop)).await;
        time::now() < stop
    }

    /// Waits until the calm period is over. Every silo but an impostor must then answer.
    pub(crate) async fn recovered(&self) {
        drop(self.calm_over.subscribe().wait_for(|over| *over).await);
    }

    pub(crate) fn end_calm(&self) {
        self.calm_over.send_replace(true);
    }
}
