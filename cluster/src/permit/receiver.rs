use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::{debug, field};
use trilease_control::permit::{Inbound, Sample, Task};
use trilease_wire::{GrantOutcome, RevokeEffect, RevokeOutcome};

use super::answered::Answered;
use super::mailbox::Poll;
use super::shared::Shared;
use super::{TARGET, coordinator};

pub enum Message {
    Request(Box<Inbound>, Caller),
    HintSettled(Task, Option<Vec<u8>>),
    Poll(Poll),
}

/// The sender of an admitted request. Its place is taken for as long as a mailbox holds this.
pub struct Caller {
    pub reply: oneshot::Sender<Vec<u8>>,
    pub admitted: OwnedSemaphorePermit,
}

impl Caller {
    pub fn answer(self, reply: Option<Vec<u8>>) {
        drop(self.admitted);
        if let Some(reply) = reply {
            // The caller may have given up.
            let _ = self.reply.send(reply);
        }
    }
}

/// Answers requests, watches the clocks and sends hints.
pub struct ReceiverActor(pub Arc<Shared>);

impl Actor for ReceiverActor {
    type Msg = Message;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Message>,
        message: Message,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Request(request, caller) => self.answer(&request, caller),
            Message::HintSettled(task, reply) => self.note_receipt(task, reply.as_deref()),
            Message::Poll(done) => {
                self.tick();
                let _ = done.send(None);
            }
        }
        Ok(())
    }
}

impl ReceiverActor {
    fn answer(&self, request: &Inbound, caller: Caller) {
        let Shared { host, authenticator, gate, granted, .. } = &*self.0;
        let concluded = gate.step(|receiver| {
            // Taken under the lock, so no wait lies between the check and its effect.
            let sample = Sample::take(&*host.clock);
            let answered = match request {
                Inbound::Prepare(it) => {
                    let outcome = receiver.handle_prepare(it, sample, host.new_id(), authenticator);
                    Answered::Prepare(it, outcome)
                }
                Inbound::Grant(it) => {
                    let outcome = receiver.handle_grant(it, sample);
                    granted.send_modify(|was| {
                        *was |= matches!(outcome, GrantOutcome::Accepted { .. })
                    });
                    Answered::Grant(it, outcome)
                }
                Inbound::Revoke(it) => {
                    let outcome = receiver.handle_revoke(it, sample);
                    // A round's own revoke of its challenge leaves the standing grant as it was.
                    let spared = outcome == RevokeOutcome::Revoked(RevokeEffect::PendingRemoved);
                    granted.send_modify(|was| *was &= spared);
                    Answered::Revoke(it, outcome)
                }
                Inbound::Refresh(hint) => match receiver.screen_hint(hint, sample) {
                    Ok(()) => return Err(Box::new(*hint)),
                    Err(refusal) => Answered::refusing(request, refusal),
                },
            };
            Ok(answered.conclude(&self.0))
        });
        match concluded {
            Ok(reply) => caller.answer(reply),
            Err(hint) => self.0.coordinator.send(coordinator::Message::Hint(hint, caller)),
        }
    }

    fn tick(&self) {
        let shared = &self.0;
        let hint = shared.gate.step(|receiver| {
            receiver.handle_tick(Sample::take(&*shared.host.clock));
            shared.with_context(|cx| shared.hinter.lock().poll(receiver, cx))
        });
        if let Some(hint) = hint {
            shared.call("permit-hint", hint, |shared, task, reply| {
                shared.receiver.send(Message::HintSettled(task, reply));
            });
        }
    }

    fn note_receipt(&self, task: Task, reply: Option<&[u8]>) {
        let shared = &self.0;
        let (slot, to) = (shared.own.slot.index(), task.to().index());
        let outcome = shared.with_context(|cx| shared.hinter.lock().handle_reply(task, reply, cx));
        let status = outcome.map(|outcome| field::display(outcome.status()));
        debug!(target: TARGET, slot, to, status, "hint settled");
    }
}
