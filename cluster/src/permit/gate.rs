use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::{debug, error};
use trilease_control::permit::Receiver;
use trilease_wire::Slot;

use super::{Absence, PermitState, Situation, TARGET, Tenure};

/// The receiver's state, and the publication of its permit, under one lock.
///
/// It lives outside the actor, so that a restart reuses no sequence and forgets neither a nonce
/// nor the clock baseline.
pub struct Gate {
    slot: Slot,
    state: Mutex<(Receiver, Option<PermitState>)>,
    situation: watch::Receiver<Situation>,
    publish: Box<dyn Fn(PermitState) + Send + Sync>,
    tenure: ArcSwapOption<Tenure>,
    tenures: watch::Sender<Option<Tenure>>,
}

impl Gate {
    pub fn new(
        slot: Slot,
        receiver: Receiver,
        situation: watch::Receiver<Situation>,
        publish: Box<dyn Fn(PermitState) + Send + Sync>,
    ) -> Self {
        let (tenure, tenures) = Default::default();
        Self { slot, state: Mutex::new((receiver, None)), situation, publish, tenure, tenures }
    }

    /// Runs `step` on the receiver in the latest situation, and publishes before it returns.
    pub fn step<T>(&self, step: impl FnOnce(&mut Receiver) -> T) -> T {
        let (receiver, published) = &mut *self.state.lock();
        let situation = *self.situation.borrow();
        receiver.handle_situation(situation);
        let result = step(receiver);
        let permit = receiver.permit();
        if *published != Some(permit) {
            // If publishing panics, nobody knows what readers see, so the next step tries again.
            *published = None;
            self.trace(permit);
            self.tenure.store(receiver.tenure().map(Arc::new));
            self.tenures.send_replace(receiver.tenure());
            (self.publish)(permit);
            *published = Some(permit);
        }
        result
    }

    pub fn read<T>(&self, read: impl FnOnce(&Receiver) -> T) -> T {
        read(&self.state.lock().0)
    }

    pub fn tenure(&self) -> Option<Tenure> {
        self.tenure.load().as_deref().copied()
    }

    pub fn watch_tenure(&self) -> watch::Receiver<Option<Tenure>> {
        self.tenures.subscribe()
    }

    fn trace(&self, permit: PermitState) {
        let slot = self.slot.index();
        match permit {
            PermitState::Held { until, revision, continuous } => {
                let expires = until.as_nanos();
                debug!(target: TARGET, slot, held = true, revision, expires, continuous, "permit");
            }
            PermitState::Absent(reason) => {
                debug!(target: TARGET, slot, held = false, ?reason, "permit");
                if reason == Absence::ClockGuardClosed {
                    error!(target: TARGET, slot, "local reads have ended: {reason}");
                }
            }
        }
    }
}
