//! The world beyond the cluster. What is sent there arrives late, even if its sender has died.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use tokio::sync::{mpsc, oneshot};
use trilease_wire::Slot;

use super::broker::Streams;
use super::cdn::Cdn;
use crate::journal;
use crate::machine::{Process, Unsynced};
use crate::scenario::Fault;
use crate::time::{self, ms};
use crate::workload::progress;
use crate::world::World;

type Errand = BoxFuture<'static, ()>;

#[derive(Clone)]
pub(super) struct Outside(Arc<Shared>);

pub(super) struct Shared {
    pub broker: Mutex<Streams>,
    pub cdn: Mutex<Cdn>,
    world: Arc<World>,
    rng: Mutex<ChaCha8Rng>,
    errands: mpsc::UnboundedSender<Errand>,
    arrivals: Mutex<Option<mpsc::UnboundedReceiver<Errand>>>,
}

impl std::ops::Deref for Outside {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// One process's way to the outside.
#[derive(Clone)]
pub(super) struct Line {
    pub outside: Outside,
    process: Arc<Process>,
}

impl Outside {
    pub fn new(world: Arc<World>, rng: ChaCha8Rng) -> Self {
        let ((errands, arrivals), (broker, cdn)) = (mpsc::unbounded_channel(), Default::default());
        let (rng, arrivals) = (Mutex::new(rng), Mutex::new(Some(arrivals)));
        Self(Arc::new(Shared { broker, cdn, world, rng, errands, arrivals }))
    }

    /// Gives each new process its line, and runs what they send. It never ends.
    pub async fn serve(&self) {
        let mut arrivals = self.arrivals.lock().take().expect("it is served once");
        let (mut errands, mut connected) = (FuturesUnordered::new(), [None, None, None]);
        let mut beat = tokio::time::interval(ms(100));
        loop {
            tokio::select! {
                biased;
                Some(errand) = arrivals.recv() => errands.push(errand),
                Some(()) = errands.next() => {}
                _ = beat.tick() => {
                    Slot::ALL.into_iter().for_each(|slot| self.connect(slot, &mut connected[slot.index()]));
                }
            }
        }
    }

    fn connect(&self, slot: Slot, connected: &mut Option<Arc<Process>>) {
        let Some(running) = self.world.running(slot) else { return };
        let process = running.process;
        if connected.replace(Arc::clone(&process)).is_none_or(|old| !Arc::ptr_eq(&old, &process)) {
            let line = Arc::new(Line { outside: self.clone(), process });
            running.silo.start_effects(line.clone(), line);
        }
    }

    /// One time in `n` during the storm, and never after it.
    pub fn mishap(&self, n: u32) -> bool {
        time::now() < self.world.storm_end() && self.rng.lock().random_ratio(1, n)
    }

    pub fn below(&self, n: usize) -> usize {
        self.rng.lock().random_range(0..n)
    }

    /// Now and then cuts a process's power, unless another check counts on its being up.
    pub fn ambush(&self, process: &Process, step: &str) {
        let odds = if step.ends_with("publication") { 60 } else { 40 };
        // An impostor is known only by peers that have run since it last did.
        let needs_witnesses = (self.world.scenario.episodes.iter())
            .any(|episode| matches!(episode.fault, Fault::Impostor(_) | Fault::Rejoin));
        if self.mishap(odds)
            && !process.is_dead()
            && !needs_witnesses
            && !progress::is_timing(&self.world)
        {
            journal::reach(&format!("crash {step}"));
            process.kill(Unsynced::Lost);
        }
    }

    fn delay(&self) -> Duration {
        ms(self.below(if self.mishap(15) { 3000 } else { 20 }) as u64)
    }
}

impl Line {
    /// Has `arrive` happen outside after a delay. The answer is `None` if it is lost.
    pub fn call<T, F>(
        &self,
        what: &'static str,
        arrive: F,
    ) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Outside) -> T + Send + 'static,
    {
        let (Self { outside, process }, (reply, answer)) = (self.clone(), oneshot::channel());
        outside.ambush(&process, &format!("before {what}"));
        if !process.is_dead() {
            outside.ambush(&process, &format!("during {what}"));
            // By then its sender has a successor.
            let delay = if process.is_dead() { ms(2500) } else { outside.delay() };
            let errand = async move {
                tokio::time::sleep(delay).await;
                let result = arrive(&outside);
                outside.ambush(&process, &format!("after {what}"));
                if !outside.mishap(15) {
                    drop(reply.send(result));
                }
            };
            drop(self.outside.errands.send(Box::pin(errand)));
        }
        async { answer.await.ok() }
    }
}
