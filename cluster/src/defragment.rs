//! Giving back the memory that is left in holes after many keys have come or gone.

use std::time::Duration;

use tokio::time::sleep;
use trilease_keyspace::Db;

use crate::replica::Replica;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Readers wait for a step, so steps leave them most of the time.
const STEP_GAP: Duration = Duration::from_millis(1);

/// A smaller change leaves too few holes to matter.
const LEAST_CHANGE: u64 = 16 << 20;

/// Whether the keys' memory has moved far since the last pass, and has now come to rest. So passes
/// cost no more than the changes before them.
fn is_due(at_last_pass: u64, at_last_look: u64, now: u64) -> bool {
    now.abs_diff(at_last_pass) >= LEAST_CHANGE.max(now / 4)
        && now.abs_diff(at_last_look) <= now / 256
}

/// Runs for the silo's life.
pub(crate) async fn run(replica: &Replica) {
    let memory = || replica.state.read().keyspace.usage().memory;
    let mut at_last_pass = memory();
    loop {
        let at_last_look = memory();
        sleep(LOOK_EVERY).await;
        if !is_due(at_last_pass, at_last_look, memory()) {
            continue;
        }
        at_last_pass = memory();
        for db in Db::all() {
            let mut place = Some(0);
            while let Some(from) = place {
                place = replica.state.write().keyspace.defragment(db, from);
                sleep(if place == Some(from) { LOOK_EVERY } else { STEP_GAP }).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_follows_a_large_change_that_has_ended() {
        let due = |[pass, look, now]: [u64; 3]| is_due(pass << 20, look << 20, now << 20);
        assert_eq!([[0, 100, 100], [100, 10, 10], [100, 0, 0]].map(due), [true; 3]);
        assert_eq!([[0, 90, 100], [90, 100, 100], [0, 10, 10]].map(due), [false; 3]);
    }
}
