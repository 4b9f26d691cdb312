use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use trilease_wire::Slot;

/// The places of a silo's calls: one RPC to each slot, and one hint.
///
/// A place stays taken until its [`Task`] is dropped, however long ago the caller stopped waiting.
/// So a peer that never answers ties up one task, not one for each round. Clones share the places.
#[derive(Clone, Debug, Default)]
pub struct TaskRegistry {
    rpcs: [Arc<AtomicBool>; 3],
    hint: Arc<AtomicBool>,
}

impl TaskRegistry {
    /// How many RPCs have not settled: at most 3.
    pub fn rpcs(&self) -> usize {
        self.rpcs.iter().filter(|place| place.load(Ordering::Acquire)).count()
    }

    /// How many hints have not settled: at most 1.
    pub fn hints(&self) -> usize {
        self.hint.load(Ordering::Acquire).into()
    }

    pub(super) fn begin_rpc(&self, to: Slot) -> Option<Task> {
        Task::begin(&self.rpcs[to.index()], to)
    }

    pub(super) fn begin_hint(&self, to: Slot) -> Option<Task> {
        Task::begin(&self.hint, to)
    }
}

/// One call's place in the [`TaskRegistry`].
#[derive(Debug)]
pub struct Task {
    place: Arc<AtomicBool>,
    to: Slot,
}

impl Task {
    /// Whom the call goes to.
    pub fn to(&self) -> Slot {
        self.to
    }

    fn begin(place: &Arc<AtomicBool>, to: Slot) -> Option<Self> {
        (!place.swap(true, Ordering::AcqRel)).then(|| Self { place: Arc::clone(place), to })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.place.store(false, Ordering::Release);
    }
}
