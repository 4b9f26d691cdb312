use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tracing::debug;
use trilease_control::permit::{Call, Context, Hinter, Inbound, Receiver, Task, TaskRegistry};
use trilease_wire::{Authenticator, Binding, Digest, Message, Refusal, Slot};

use super::answered::Answered;
use super::gate::Gate;
use super::mailbox::Mailbox;
use super::{ControlLink, PermitReport, Setup, Situation, TARGET, coordinator, receiver};
use crate::host::Host;

/// A sound silo has one RPC and one hint open here at a time. This allows for a restarted one.
const ADMITTED_PER_ORIGIN: usize = 4;

/// The leader hears of a new policy or link a moment before this silo does. A request waits this
/// long for that news, half of its caller's patience, since a refusal would cost a whole renewal.
const CATCH_UP: Duration = Duration::from_secs(1);

/// What outlives the actors.
pub struct Shared {
    pub host: Host,
    pub authenticator: Authenticator,
    pub own: Binding,
    pub scope: Digest,
    pub situation: watch::Receiver<Situation>,
    pub gate: Gate,
    pub hinter: Mutex<Hinter>,
    pub registry: TaskRegistry,
    pub receiver: Mailbox<receiver::Message>,
    pub coordinator: Mailbox<coordinator::Message>,
    /// Holds the counters. The fills are read when a report is asked for.
    pub counters: Mutex<PermitReport>,
    /// Whether this silo has accepted a grant, and seen no revoke of it.
    pub granted: watch::Sender<bool>,
    pub stopping: CancellationToken,
    pub stopped: CancellationToken,
    link: Arc<dyn ControlLink>,
    admission: [Arc<Semaphore>; 3],
}

impl Shared {
    pub fn new(setup: Setup) -> Self {
        let Setup { host, authenticator, scope, binding: own, situation, link, publish } = setup;
        let receiver = Receiver::new(own, scope, *situation.borrow());
        Self {
            host,
            authenticator,
            own,
            scope,
            gate: Gate::new(own.slot, receiver, situation.clone(), publish),
            situation,
            hinter: Mutex::default(),
            registry: TaskRegistry::default(),
            receiver: Mailbox::new(),
            coordinator: Mailbox::new(),
            counters: Mutex::default(),
            granted: watch::Sender::new(false),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            link,
            admission: Slot::ALL.map(|_| Arc::new(Semaphore::new(ADMITTED_PER_ORIGIN))),
        }
    }

    pub async fn handle(&self, origin: Slot, bytes: &[u8]) -> Option<Vec<u8>> {
        let Some(request) = Inbound::open(&self.authenticator, origin, bytes) else {
            let (slot, origin) = (self.own.slot.index(), origin.index());
            debug!(target: TARGET, slot, origin, "unauthentic request");
            return Message::flat_rejection(bytes).map(|flat| flat.encode());
        };
        let Ok(admitted) = Arc::clone(&self.admission[origin.index()]).try_acquire_owned() else {
            return self.turn_away(&request, Refusal::Busy);
        };
        if let Some(terms) = request.round_terms() {
            let mut situation = self.situation.clone();
            let caught_up = situation.wait_for(|situation| !situation.lags(&self.own, &terms));
            // If the news does not come, the receiver refuses the request and says why.
            let _ = tokio::time::timeout(CATCH_UP, caught_up).await;
        }
        let ask = |reply| {
            receiver::Message::Request(request.into(), receiver::Caller { reply, admitted })
        };
        let refusal =
            || if self.stopping.is_cancelled() { Refusal::Closed } else { Refusal::NotReady };
        self.receiver.ask(ask).await.or_else(|| self.turn_away(&request, refusal()))
    }

    /// Makes a call in a task of its own, and gives `settle` its end unless the silo stops first.
    pub fn call(
        self: &Arc<Self>,
        name: &'static str,
        Call { task, request }: Call,
        settle: fn(&Self, Task, Option<Vec<u8>>),
    ) {
        let shared = Arc::clone(self);
        self.spawn(name, async move {
            let reply = if task.to() == shared.own.slot {
                shared.handle(task.to(), &request).await
            } else {
                shared.link.call(task.to(), request).await.ok()
            };
            settle(&shared, task, reply);
        });
    }

    /// Runs a task that is dropped when the silo stops.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let stopped = self.stopped.clone();
        self.host.spawn(name, async move {
            tokio::select! {
                biased;
                () = stopped.cancelled() => {}
                () = task => {}
            }
        });
    }

    pub fn with_context<T>(&self, act: impl FnOnce(&Context<'_>) -> T) -> T {
        act(&Context {
            now: self.host.clock.now(),
            wall_ms: self.host.wall_ms(),
            authenticator: &self.authenticator,
            registry: &self.registry,
            new_id: &|| self.host.new_id(),
        })
    }

    pub fn report(&self) -> PermitReport {
        let counters = self.counters.lock().clone();
        let admitted = |places: &Arc<Semaphore>| ADMITTED_PER_ORIGIN - places.available_permits();
        PermitReport {
            rpc_tasks: self.registry.rpcs(),
            hint_tasks: self.registry.hints(),
            nonces: self.gate.read(Receiver::nonces),
            admitted: self.admission.each_ref().map(admitted),
            ..counters
        }
    }

    fn turn_away(&self, request: &Inbound, refusal: Refusal) -> Option<Vec<u8>> {
        Answered::refusing(request, refusal).conclude(self)
    }
}
