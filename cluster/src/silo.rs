//! A running silo: its start, its tasks and its stop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use trilease_wire::{Authenticator, Slot};

use crate::barrier::Barriers;
use crate::host::{Host, Moment};
use crate::permit::{Absence, PermitState, Permits, Setup};
use crate::raft::{self, Raft};
use crate::replica::Replica;
use crate::tasks::Tasks;
use crate::{Fault, Operation, Pending, SiloConfig, Unavailable};
use crate::{links, log_time, situation};

/// How long a stopping leader waits for a peer to take over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a stopping silo waits for its purges, and then for the writes that it has accepted.
const FINISH_TIMEOUT: Duration = Duration::from_secs(1);

/// One of the three servers. Clones share it, and it runs until [`Silo::stop`] or a [`Fault`].
#[derive(Clone)]
pub struct Silo(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub replica: Arc<Replica>,
    pub raft: Raft,
    pub permits: Permits,
    /// What `permits` last published.
    pub permit: Arc<Mutex<PermitState>>,
    pub barriers: Barriers,
    pub local_reads: AtomicU64,
    pub barrier_reads: AtomicU64,
    pub barrier_seconds: prometheus_client::metrics::histogram::Histogram,
    pub stopping: watch::Sender<bool>,
    /// Whether rule 9 is met and the silo is not stopping.
    pub ready: watch::Sender<bool>,
    /// The batches of actions that are under way.
    pub deliveries: TaskTracker,
    tasks: Tasks,
    /// The first fault, if any, is why it stopped.
    fault: Mutex<Option<Fault>>,
    stopped: watch::Sender<bool>,
}

impl Silo {
    /// Writes a founding silo's first files into the host's data directory, which must be empty.
    pub async fn create(host: &Host, config: &SiloConfig) -> Result<(), Fault> {
        Replica::create(host, config, raft::founder(config.slot)).await
    }

    /// As [`Silo::create`], for a silo that replaces a lost one. Once started, it copies the data
    /// from its peers, which must both be up, and then takes over the lost silo's vote.
    pub async fn create_replacement(host: &Host, config: &SiloConfig) -> Result<(), Fault> {
        Replica::create(
            host,
            config,
            raft::rejoiner(config.slot, u64::from_le_bytes(host.random())),
        )
        .await
    }

    /// Loads the data and starts to look for the peers. Requests wait until a quorum is found.
    pub async fn start(host: Host, config: SiloConfig) -> Result<Self, Fault> {
        let authenticator = Authenticator::new(&*config.peer_key, config.scope())
            .map_err(|error| Fault::Config(error.to_string()))?;
        let replica = Replica::open(&host, &config).await?;
        let raft = host.enter(raft::start(&replica)).await?;

        let (situation, situations) = watch::channel(situation::observe(&replica, false));
        let permit = Arc::new(Mutex::new(PermitState::Absent(Absence::NoGrantYet)));
        let publish = {
            let (replica, permit) = (Arc::clone(&replica), Arc::clone(&permit));
            Box::new(move |state| {
                *permit.lock() = state;
                replica.freshness.set_permit(match state {
                    PermitState::Held { until, .. } => until,
                    PermitState::Absent(_) => Moment::ZERO,
                });
            })
        };
        let setup = Setup {
            host: host.clone(),
            authenticator,
            scope: config.scope(),
            binding: replica.binding,
            situation: situations,
            link: replica.clone(),
            publish,
        };
        let permits =
            Permits::start(setup).await.map_err(|error| Fault::Stopped(error.to_string()))?;

        let silo = Self(Arc::new(Inner {
            replica,
            raft,
            permits,
            permit,
            barriers: Barriers::default(),
            local_reads: AtomicU64::new(0),
            barrier_reads: AtomicU64::new(0),
            barrier_seconds: crate::Vitals::latencies(),
            stopping: watch::Sender::new(false),
            ready: watch::Sender::new(false),
            deliveries: TaskTracker::new(),
            tasks: Tasks::new(host),
            fault: Mutex::new(None),
            stopped: watch::Sender::new(false),
        }));
        silo.spawn("situation", |silo| async move { situation::publish(&silo, situation).await });
        silo.spawn_tasks(config.snapshot_after);
        Ok(silo)
    }

    fn spawn_tasks(&self, snapshot_after: u64) {
        let slot = self.slot();
        self.spawn("listener", links::listen);
        for peer in slot.peers().into_iter().filter(|peer| *peer > slot) {
            self.spawn("dialler", |silo| links::dial(silo, peer));
        }
        self.spawn("leader watch", |silo| async move {
            silo.fail(situation::follow_leader(silo.replica(), silo.raft()).await);
        });
        self.spawn(
            "promise timer",
            |silo| async move { silo.replica().freshness.keep_time().await },
        );
        self.spawn("barriers", |silo| async move {
            silo.0.barriers.run(silo.replica(), silo.raft()).await
        });
        self.spawn("proposer", |silo| async move {
            silo.replica().proposals.run(silo.replica(), silo.raft()).await
        });
        self.spawn("compaction", |silo| async move {
            raft::compact(silo.replica(), silo.raft(), snapshot_after).await
        });
        self.spawn("checkpoints", |silo| async move {
            crate::ledger::checkpoint_on_schedule(silo.replica()).await
        });
        self.spawn("ledger patrol", |silo| async move {
            silo.fail(crate::ledger::patrol(&silo.replica().ledger).await.into());
        });
        self.spawn("erasure", |silo| async move {
            if let Err(fault) = crate::ledger::scrub(silo.replica(), silo.raft()).await {
                silo.fail(fault);
            }
        });
        self.spawn_cache_tasks();
        self.host().disk.wait_for_space(true);
        self.spawn("space", |silo| async move { crate::space::watch(silo.replica()).await });
        self.spawn(
            "defragment",
            |silo| async move { crate::defragment::run(silo.replica()).await },
        );
        self.spawn("leader duties", |silo| async move { silo.lead().await });
        self.spawn("start", |silo| async move { silo.pass_first_barrier().await });
    }

    /// Rule 9.
    async fn pass_first_barrier(&self) {
        let replica = self.replica();
        if !raft::is_founder(replica.origin.member)
            && !raft::has_vote(&self.raft().metrics().borrow_watched(), replica.origin.member)
        {
            // The silo that this one replaces may still run, and promise, until both peers have dropped it.
            drop(replica.mesh.links().wait_for(|links| links.iter().flatten().count() == 2).await);
            sleep(replica.freshness.term.binding() * 2).await;
            // So that a hot cluster is always one that can lose a silo.
            let votes =
                |metrics: &openraft::RaftMetrics<_>| raft::has_vote(metrics, replica.origin.member);
            drop(self.raft().wait(None).metrics(votes, "a vote").await);
        }
        replica.freshness.passed_barrier(self.0.barriers.pass().await);
        replica.caches.passed_barrier();
    }

    async fn lead(&self) {
        let (replica, raft) = (self.replica(), self.raft());
        let mut leader = replica.leader.subscribe();
        loop {
            let leads = leader
                .borrow_and_update()
                .is_some_and(|leader| leader.member == replica.origin.member);
            tokio::select! {
                biased;
                _ = leader.changed() => {}
                () = log_time::tick(replica, raft), if leads => {}
                () = raft::admit_rejoined(replica, raft), if leads => {}
                () = crate::operator::carry_out(self), if leads => {}
            }
        }
    }

    /// Queues an operation for the log. Operations take effect in the order of these calls. It
    /// waits while the queue is full; the returned future waits until the outcome may be revealed.
    pub async fn propose(&self, operation: Operation) -> Result<Pending, Unavailable> {
        if self.replica().space.refuses_writes() {
            return Err(Unavailable::DiskFull);
        }
        self.replica().proposals.propose(operation).await
    }

    /// Answers a v1 control request from the peer whose certificate names `origin`.
    pub async fn handle_control(&self, origin: Slot, request: &[u8]) -> Option<Vec<u8>> {
        self.0.permits.handle(origin, request).await
    }

    /// Which of the three this is.
    pub fn slot(&self) -> Slot {
        self.replica().binding.slot
    }

    /// The machine that it runs on.
    pub fn host(&self) -> &Host {
        &self.replica().host
    }

    /// Withdraws from local reads, hands over leadership, finishes accepted writes, and stops.
    pub async fn stop(&self) {
        self.begin_stop();
        drop(self.stopped().await);
    }

    /// Waits until the silo has stopped, and says why if that was by itself.
    pub async fn stopped(&self) -> Result<(), Fault> {
        drop(self.0.stopped.subscribe().wait_for(|stopped| *stopped).await);
        self.0.fault.lock().clone().map_or(Ok(()), Err)
    }

    pub(crate) fn fail(&self, fault: Fault) {
        if !*self.0.stopping.borrow() {
            tracing::error!(%fault, "stopping");
            self.0.fault.lock().get_or_insert(fault);
            self.begin_stop();
        }
    }

    fn begin_stop(&self) {
        if !self.0.stopping.send_replace(true) {
            let silo = self.clone();
            self.host().spawn("stop", async move { silo.shut_down().await });
        }
    }

    async fn shut_down(&self) {
        let (replica, raft) = (self.replica(), self.raft());
        self.0.permits.stop().await;
        if self.0.fault.lock().is_none() {
            drop(timeout(HANDOVER_TIMEOUT, self.hand_over()).await);
            self.0.deliveries.close();
            drop(timeout(FINISH_TIMEOUT, self.0.deliveries.wait()).await);
            drop(timeout(FINISH_TIMEOUT, replica.proposals.finish()).await);
        }
        replica.proposals.close();
        replica.host.disk.wait_for_space(false);
        self.0.tasks.stop().await;
        drop(raft.shutdown().await);
        replica.mesh.close().await;
        replica.close().await;
        self.0.stopped.send_replace(true);
    }

    /// Passes leadership to the ready peer that is furthest along. With none there is no handover,
    /// since Raft takes no writes while one is under way.
    pub(crate) async fn hand_over(&self) {
        let (replica, raft) = (self.replica(), self.raft());
        let own = replica.origin.member;
        let progress = raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        let ready = |member| {
            let slot = raft::slot_of(member);
            member != own
                && replica.cohort.ready.borrow()[slot.index()]
                && replica.cohort.hears(slot)
        };
        let heir = raft
            .voter_ids()
            .filter(|member| ready(*member))
            .max_by_key(|member| progress.get(member));
        if let Some(heir) = heir.filter(|_| raft.is_leader())
            && raft.trigger().transfer_leader(heir).await.is_ok()
        {
            drop(
                replica
                    .leader
                    .subscribe()
                    .wait_for(|leader| leader.is_some_and(|leader| leader.member != own))
                    .await,
            );
        }
    }

    /// Starts a task that ends with the silo.
    pub(crate) fn spawn<F: Future + Send + 'static>(
        &self,
        name: &'static str,
        task: impl FnOnce(Self) -> F,
    ) {
        self.0.tasks.spawn(name, task(self.clone()));
    }

    pub(crate) fn replica(&self) -> &Replica {
        &self.0.replica
    }

    pub(crate) fn raft(&self) -> &Raft {
        &self.0.raft
    }

    pub(crate) fn ready(&self) -> watch::Receiver<bool> {
        self.0.ready.subscribe()
    }
}
