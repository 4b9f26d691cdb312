use std::time::Duration;

use parking_lot::Mutex;
use ractor::{ActorRef, Message};
use tokio::sync::{Notify, oneshot};

use super::shared::Shared;
use crate::host::Moment;

/// The longest that an actor goes unpolled. It bounds how late a clock step or a resume from
/// suspend is noticed, since tokio's timers see neither.
const TICK: Duration = Duration::from_millis(250);

/// Asks an actor to act on the time and the situation, and to say when it next needs to.
pub type Poll = oneshot::Sender<Option<Moment>>;

/// The way to whichever actor fills a role now.
///
/// ractor's mailboxes have no limit, so each message stands for something that has one: an
/// admitted request, a task in the registry, or the pump's single poll.
pub struct Mailbox<M> {
    actor: Mutex<Option<ActorRef<M>>>,
    nudged: Notify,
}

impl<M: Message> Mailbox<M> {
    pub fn new() -> Self {
        Self { actor: Mutex::new(None), nudged: Notify::new() }
    }

    pub fn attach(&self, actor: ActorRef<M>) {
        *self.actor.lock() = Some(actor);
        self.nudge();
    }

    pub fn detach(&self) -> Option<ActorRef<M>> {
        self.actor.lock().take()
    }

    /// While the actor is down the message is dropped, which frees whatever it holds.
    pub fn send(&self, message: M) {
        if let Some(actor) = &*self.actor.lock() {
            let _ = actor.send_message(message);
        }
    }

    /// There is no answer if the actor is down, or fails first.
    pub async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> M) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.send(message(answer));
        answered.await.ok()
    }

    /// Has the actor polled soon.
    pub fn nudge(&self) {
        self.nudged.notify_one();
    }

    /// Polls the actor at its timeouts, at each nudge and at each change of situation.
    pub async fn pump(&self, shared: &Shared, poll: fn(Poll) -> M) {
        let mut situation = shared.situation.clone();
        loop {
            let due = self.ask(poll).await.flatten();
            let wait = due.map_or(TICK, |due| TICK.min(due - shared.host.clock.now()));
            tokio::select! {
                biased;
                Ok(()) = situation.changed() => {}
                () = self.nudged.notified() => {}
                () = tokio::time::sleep(wait.max(Duration::from_millis(1))) => {}
            }
        }
    }
}
