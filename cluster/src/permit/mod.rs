//! Runs the permit's state machines: a receiver actor and a coordinator actor under a supervisor.

mod answered;
mod coordinator;
mod gate;
mod mailbox;
mod receiver;
mod shared;
mod supervisor;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use ractor::{Actor, ActorRef, SpawnErr};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
pub use trilease_control::permit::{Absence, Peer, PermitState, RoundEnd, Situation, Tenure};
use trilease_control::permit::{DRAIN, REVOKE, Receiver};
use trilease_wire::{Authenticator, Binding, Digest, Slot};

use self::shared::Shared;
use self::supervisor::{Role, Supervisor};
use crate::host::Host;

/// The target of every event that this module traces.
const TARGET: &str = "trilease::permit";

/// Carries control requests to the two peers.
pub trait ControlLink: Send + Sync {
    /// Sends `request` and waits for the reply. It must end by itself when the link closes,
    /// because no other call goes to that peer until it has.
    fn call(&self, to: Slot, request: Vec<u8>) -> BoxFuture<'static, io::Result<Vec<u8>>>;
}

/// What [`Permits`] needs from the rest of the silo.
pub struct Setup {
    /// The silo's machine.
    pub host: Host,
    /// Signs and checks control messages.
    pub authenticator: Authenticator,
    /// The cluster's scope hash.
    pub scope: Digest,
    /// This run of this silo.
    pub binding: Binding,
    /// The silo's view of leader, policy and peers.
    pub situation: watch::Receiver<Situation>,
    /// The way to the peers.
    pub link: Arc<dyn ControlLink>,
    /// Called with the first state and at each change, before the change is acknowledged to
    /// anyone. It runs under the receiver's lock, so must not call back into [`Permits`].
    pub publish: Box<dyn Fn(PermitState) + Send + Sync>,
}

/// The control actors could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the permit's actors: {0}")]
pub struct PermitStartError(#[from] SpawnErr);

/// How the permit's machinery is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PermitReport {
    /// The rounds that this silo has coordinated, by how they ended.
    pub rounds: BTreeMap<RoundEnd, u64>,
    /// Calls that have not settled: at most 3.
    pub rpc_tasks: usize,
    /// Hints that have not settled: at most 1.
    pub hint_tasks: usize,
    /// Nonces in the replay window, by origin: at most 128 each.
    pub nonces: [usize; 3],
    /// Requests being served, by origin: at most 4 each.
    pub admitted: [usize; 3],
    /// How often an actor has failed.
    pub actor_failures: u64,
}

/// One silo's part in the permit protocol. Dropping it ends its tasks without a drain.
pub struct Permits {
    shared: Arc<Shared>,
    supervisor: ActorRef<Role>,
}

impl Permits {
    /// Starts the actors. The silo has no permit until a round grants one.
    pub async fn start(setup: Setup) -> Result<Self, PermitStartError> {
        let shared = Arc::new(Shared::new(setup));
        shared.gate.step(|_| ());
        let (supervisor, _) = Actor::spawn(None, Supervisor(Arc::clone(&shared)), ()).await?;
        let ticking = Arc::clone(&shared);
        shared.spawn("permit-receiver", async move {
            ticking.receiver.pump(&ticking, receiver::Message::Poll).await;
        });
        let ticking = Arc::clone(&shared);
        shared.spawn("permit-coordinator", async move {
            ticking.coordinator.pump(&ticking, coordinator::Message::Poll).await;
        });
        Ok(Self { shared, supervisor })
    }

    /// Answers a control request from `origin`, the slot that the sender's certificate names.
    /// There is no answer to bytes that do not even begin like a request.
    pub async fn handle(&self, origin: Slot, request: &[u8]) -> Option<Vec<u8>> {
        self.shared.handle(origin, request).await
    }

    /// Withdraws the permit at once, then gives the peers' permits a few seconds to be revoked.
    pub async fn stop(&self) {
        let shared = &self.shared;
        shared.gate.step(Receiver::handle_stop);
        let Situation { leader, peers, .. } = *shared.situation.borrow();
        if leader.is_some_and(|leader| peers[leader.index()].is_some()) {
            // The leader revokes on hearing of this drain, which it may not if the link closes first.
            let mut granted = shared.granted.subscribe();
            let _ = tokio::time::timeout(REVOKE, granted.wait_for(|granted| !granted)).await;
        }
        shared.stopping.cancel();
        shared.coordinator.nudge();
        // The coordinator keeps the same limit by lease time. This one holds if it has failed.
        let _ = tokio::time::timeout(DRAIN, shared.stopped.cancelled()).await;
        shared.stopped.cancel();
        // It fails only if the supervisor has stopped already.
        let _ = self.supervisor.stop_and_wait(None, None).await;
    }

    /// The unbroken run of permits that this silo is in, read without a lock.
    pub fn tenure(&self) -> Option<Tenure> {
        self.shared.gate.tenure()
    }

    /// Follows [`Permits::tenure`].
    pub fn watch_tenure(&self) -> watch::Receiver<Option<Tenure>> {
        self.shared.gate.watch_tenure()
    }

    /// Counters, and the fill of each bounded structure.
    pub fn report(&self) -> PermitReport {
        self.shared.report()
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
        self.supervisor.stop(None);
    }
}
