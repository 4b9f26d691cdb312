//! One process's view of the changes, and the caches that follow it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use trilease_control::clock::Clock;
use trilease_control::promise::Gate;
use uuid::Uuid;

use super::{Action, Change, Journal};

/// Applies changes to every cache of a process. Whoever drives it also publishes its gate.
pub struct Replica {
    pub(crate) gate: Arc<Gate>,
    pub(crate) clock: Arc<dyn Clock>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    journal: Journal,
    followers: BTreeMap<String, Vec<Weak<dyn Follower>>>,
}

/// A cache, whatever its types.
pub(crate) trait Follower: Send + Sync {
    fn apply(&self, action: &Action);

    /// Voids everything, and takes `marks` as the only updates in progress.
    fn reset(&self, marks: &mut dyn Iterator<Item = (Uuid, &str)>);
}

impl Replica {
    /// A replica that has applied nothing. Lookups are hot while `gate` is open by `clock`.
    pub fn new(gate: Arc<Gate>, clock: Arc<dyn Clock>) -> Self {
        Self { gate, clock, state: Mutex::default() }
    }

    /// A copy of what has been applied.
    pub fn journal(&self) -> Journal {
        self.state.lock().journal.clone()
    }

    /// Applies the next change. When this returns, no lookup sees what it removed.
    pub fn apply(&self, change: &Change) {
        let mut state = self.state.lock();
        state.journal.apply(change);
        let followers = state.followers.get(&change.cache).into_iter().flatten();
        for follower in followers.filter_map(Weak::upgrade) {
            // This runs the application's `Deserialize` and `Drop`, maybe inside a silo's apply.
            if catch_unwind(AssertUnwindSafe(|| follower.apply(&change.action))).is_err() {
                tracing::error!(cache = change.cache, "an invalidation panicked; voiding all");
                state.reset(&change.cache, &*follower);
            }
        }
    }

    /// Jumps to `journal` over changes that were never seen, and so voids everything.
    pub fn reset(&self, journal: Journal) {
        let mut state = self.state.lock();
        state.journal = journal;
        for (name, followers) in &state.followers {
            for follower in followers.iter().filter_map(Weak::upgrade) {
                state.reset(name, &*follower);
            }
        }
    }

    pub(crate) fn follow(&self, name: &str, follower: &Arc<impl Follower + 'static>) {
        let mut state = self.state.lock();
        state.followers.retain(|_, followers| {
            followers.retain(|follower| follower.strong_count() > 0);
            !followers.is_empty()
        });
        state.reset(name, &**follower);
        let follower = Arc::downgrade(follower);
        state.followers.entry(name.to_owned()).or_default().push(follower);
    }
}

impl State {
    fn reset(&self, name: &str, follower: &dyn Follower) {
        let marks = self.journal.marks().iter().filter(|(_, mark)| mark.cache == name);
        follower.reset(&mut marks.map(|(id, mark)| (*id, mark.key.as_str())));
    }
}
