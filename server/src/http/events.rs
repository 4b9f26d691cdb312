//! What has lately happened to the cluster, as this silo saw it.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use trilease_cluster::{Silo, Status};
use trilease_wire::Slot;

/// A change that is undone sooner than this may go unseen.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// As many as the status page lists.
const KEPT: usize = 50;

#[derive(Default)]
pub(super) struct Events(Mutex<VecDeque<Event>>);

#[derive(Clone, Serialize)]
pub(super) struct Event {
    at_ms: i64,
    trouble: bool,
    text: String,
}

/// A sentence, and whether it tells of trouble.
type Fact = (bool, String);

impl Events {
    /// The latest first.
    pub fn recent(&self) -> Vec<Event> {
        self.0.lock().iter().cloned().collect()
    }

    pub async fn follow(&self, silo: &Silo) {
        let mut before = facts(&silo.status());
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let now = facts(&silo.status());
            for (fact, old) in now.into_iter().zip(&mut before) {
                if let Some((trouble, text)) = fact.filter(|fact| Some(fact) != old.as_ref()) {
                    *old = Some((trouble, text.clone()));
                    self.add(Event { at_ms: silo.host().wall_ms(), trouble, text });
                }
            }
        }
    }

    fn add(&self, event: Event) {
        if event.trouble {
            tracing::warn!(target: "trilease::event", "{}", event.text);
        } else {
            tracing::info!(target: "trilease::event", "{}", event.text);
        }
        let mut events = self.0.lock();
        events.truncate(KEPT - 1);
        events.push_front(event);
    }
}

/// The same subjects each time, in the same order. One that cannot be seen now is `None`.
fn facts(status: &Status) -> Vec<Option<Fact>> {
    let leader = match status.leader {
        Some(leader) => (false, format!("Silo {leader} leads.")),
        None => (true, "There is no leader. Two silos must reach each other.".to_owned()),
    };
    let policy = (false, format!("The policy is at revision {}.", status.policy.revision));
    let mut facts = vec![Some(leader), Some(policy)];
    for slot in Slot::ALL {
        let condition = status.cohort[slot.index()];
        facts.push(Some(match condition.map(|condition| condition.cold) {
            None => (true, format!("Silo {slot} is out of reach.")),
            Some(None) => (false, format!("Silo {slot} is hot.")),
            Some(Some(why)) if slot == status.slot => (true, format!("Silo {slot} is cold. {why}")),
            Some(Some(_)) => (false, format!("Silo {slot} is cold.")),
        }));
        facts.push(Some(match condition.is_some_and(|condition| condition.disk_full) {
            true => (true, format!("Silo {slot}'s disk is full. Free some space there.")),
            false => (false, format!("Silo {slot}'s disk is no longer reported full.")),
        }));
    }
    facts
}
