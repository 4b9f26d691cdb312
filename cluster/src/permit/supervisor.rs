use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tracing::error;
use trilease_control::permit::{ACTIVATION_SPACING, Receiver};

use super::TARGET;
use super::coordinator::{self, CoordinatorActor};
use super::receiver::ReceiverActor;
use super::shared::Shared;

/// A child's job. As a message, it tells the supervisor to start that child.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Receiver,
    Coordinator,
}

/// Turns the silo cold when a child fails, and starts the child again.
pub struct Supervisor(pub Arc<Shared>);

impl Supervisor {
    async fn start(&self, myself: ActorCell, role: Role) -> Result<(), SpawnErr> {
        let shared = Arc::clone(&self.0);
        match role {
            Role::Receiver => {
                let (actor, _) =
                    Actor::spawn_linked(None, ReceiverActor(shared), (), myself).await?;
                self.0.receiver.attach(actor);
            }
            Role::Coordinator => {
                let child = CoordinatorActor(shared);
                self.0.coordinator.attach(Actor::spawn_linked(None, child, (), myself).await?.0);
            }
        }
        Ok(())
    }
}

impl Actor for Supervisor {
    type Msg = Role;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Role>, (): ()) -> Result<(), ActorProcessingErr> {
        self.start(myself.get_cell(), Role::Receiver).await?;
        Ok(self.start(myself.get_cell(), Role::Coordinator).await?)
    }

    async fn handle(
        &self,
        myself: ActorRef<Role>,
        role: Role,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        Ok(self.start(myself.get_cell(), role).await?)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Role>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let SupervisionEvent::ActorFailed(child, cause) = event else { return Ok(()) };
        let shared = &self.0;
        shared.gate.step(Receiver::handle_failure);
        shared.counters.lock().actor_failures += 1;
        let role = match child.is_message_type_of::<coordinator::Message>() {
            Some(true) => Role::Coordinator,
            _ => Role::Receiver,
        };
        let slot = shared.own.slot.index();
        error!(target: TARGET, slot, ?role, %cause, "a control actor failed and will be restarted");
        // A new coordinator begins a round at once, so one that keeps failing must be held back.
        shared.spawn("permit-restart", async move {
            tokio::time::sleep(ACTIVATION_SPACING).await;
            let _ = myself.send_message(role);
        });
        Ok(())
    }

    // Left to ractor, the children would stop in an order that differs from run to run.
    async fn post_stop(&self, _: ActorRef<Role>, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let coordinator = self.0.coordinator.detach().map(|actor| actor.get_cell());
        let receiver = self.0.receiver.detach().map(|actor| actor.get_cell());
        for child in [coordinator, receiver].into_iter().flatten() {
            // It fails only if the child has stopped already.
            let _ = child.stop_and_wait(None, None).await;
        }
        Ok(())
    }
}
