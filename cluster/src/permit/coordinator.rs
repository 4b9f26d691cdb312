use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tracing::{debug, warn};
use trilease_control::permit::{Action, Coordinator, Receiver, Task};
use trilease_wire::{Authenticated, RefreshHint};

use super::answered::Answered;
use super::mailbox::Poll;
use super::receiver::Caller;
use super::shared::Shared;
use super::{RoundEnd, TARGET};

pub enum Message {
    Hint(Box<Authenticated<RefreshHint>>, Caller),
    Settled(Task, Option<Vec<u8>>),
    Poll(Poll),
}

/// Runs rounds while this silo leads, and rests otherwise.
pub struct CoordinatorActor(pub Arc<Shared>);

impl Actor for CoordinatorActor {
    type Msg = Message;
    type State = Coordinator;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        (): (),
    ) -> Result<Coordinator, ActorProcessingErr> {
        Ok(Coordinator::new(self.0.own, self.0.scope, *self.0.situation.borrow()))
    }

    async fn handle(
        &self,
        _: ActorRef<Message>,
        message: Message,
        coordinator: &mut Coordinator,
    ) -> Result<(), ActorProcessingErr> {
        let shared = &self.0;
        let mut situation = *shared.situation.borrow();
        // A closed clock guard ends all of this silo's control, not only its receiving.
        situation.draining |= shared.gate.read(Receiver::is_closed);
        coordinator.handle_situation(situation);
        match message {
            Message::Hint(hint, caller) => {
                caller.answer(Answered::Refresh(&hint, coordinator.handle_hint()).conclude(shared));
                shared.coordinator.nudge();
            }
            Message::Settled(task, reply) => {
                shared.with_context(|cx| coordinator.handle_reply(task, reply.as_deref(), cx));
                shared.coordinator.nudge();
            }
            Message::Poll(done) => {
                self.drive(coordinator);
                let _ = done.send(coordinator.poll_timeout(&shared.registry));
            }
        }
        Ok(())
    }
}

impl CoordinatorActor {
    fn drive(&self, coordinator: &mut Coordinator) {
        let shared = &self.0;
        if shared.stopping.is_cancelled() {
            coordinator.handle_stop(shared.host.clock.now());
        }
        while let Some(action) = shared.with_context(|cx| coordinator.poll(cx)) {
            self.act(action);
        }
        if coordinator.is_drained(shared.host.clock.now()) {
            shared.stopped.cancel();
        }
    }

    fn act(&self, action: Action) {
        let slot = self.0.own.slot.index();
        match action {
            Action::Call(call) => self.0.call("permit-rpc", call, |shared, task, reply| {
                shared.coordinator.send(Message::Settled(task, reply));
            }),
            Action::Began { round, grant } => {
                let (session, round) = (round.session, round.nonce);
                debug!(target: TARGET, slot, %session, %round, %grant, "round began");
            }
            Action::Ended { round, end, statuses } => {
                *self.0.counters.lock().rounds.entry(end).or_default() += 1;
                debug!(target: TARGET, slot, round = %round.nonce, ?end, ?statuses, "round ended");
                if matches!(end, RoundEnd::PrepareFailed | RoundEnd::GrantFailed) {
                    let [a, b, c] =
                        statuses.map(|it| it.map_or("nothing".into(), |it| it.to_string()));
                    warn!(target: TARGET, slot, "a permit round failed: the silos answered {a}, {b} and {c}");
                }
            }
        }
    }
}
