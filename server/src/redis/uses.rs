//! Reporting this silo's reads to eviction, in the background.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use trilease_keyspace::{Batch, Origin, Use};

use super::Shared;
use super::limits::MAX_USES;

/// How long reports gather before they are proposed. A key is evicted in this time only if the
/// whole cache turns over about as fast.
const GATHER: Duration = Duration::from_millis(2);

/// The reads that wait to be reported. `Some` while the task that reports them runs.
#[derive(Default)]
pub struct Uses(Mutex<Option<Vec<Use>>>);

pub(super) fn report(server: &Arc<Shared>, uses: &[Use]) {
    let mut slot = server.uses.0.lock();
    let idle = slot.is_none();
    let waiting = slot.get_or_insert_default();
    waiting.extend(uses.iter().take(MAX_USES - waiting.len()));
    drop(slot);
    if idle {
        server.silo.host().spawn("redis-uses", propose(Arc::clone(server)));
    }
}

async fn propose(server: Arc<Shared>) {
    loop {
        tokio::time::sleep(GATHER).await;
        let mut uses = {
            let mut slot = server.uses.0.lock();
            let Some(uses) = slot.take().filter(|uses| !uses.is_empty()) else { return };
            *slot = Some(Vec::new());
            uses
        };
        uses.sort_unstable();
        uses.dedup();
        let mut batch = Batch::new(Origin::default());
        batch.touch(&uses);
        // A lost report costs a little hit rate, and the next read repeats it.
        drop(server.write(batch).await);
    }
}
