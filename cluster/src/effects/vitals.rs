//! What monitoring wants to know of events and actions.

use std::time::Duration;

use trilease_ledger::Reader;
use trilease_ledger::events::Outbox;

use crate::Silo;

/// A scrape does without these figures rather than wait for a ledger that is behind.
const PATIENCE: Duration = Duration::from_millis(250);

/// The same on every silo, but for its lag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EffectVitals {
    /// Events of each shard's current epoch that the broker is not known to have.
    pub unpublished: u64,
    /// Whether the publisher's last attempt failed.
    pub publisher_failing: bool,
    /// Actions that are unresolved.
    pub unresolved: u64,
    /// Whether purging waits for an operator.
    pub dispatch_blocked: bool,
}

fn unpublished(Outbox { published, head, .. }: &Outbox) -> u64 {
    head.sequence.saturating_sub(if published.epoch == head.epoch { published.sequence } else { 0 })
}

impl Silo {
    /// Figures for monitoring, unless the ledger cannot give them at once.
    pub async fn effect_vitals(&self) -> Option<EffectVitals> {
        let read = |reader: &Reader<'_>| {
            let (publishing, dispatching) = (reader.publishing()?, reader.dispatching()?);
            Ok(EffectVitals {
                unpublished: publishing.shards.iter().map(unpublished).sum(),
                publisher_failing: publishing.trouble.is_some(),
                unresolved: dispatching.unresolved.0,
                dispatch_blocked: dispatching.blocked.is_some(),
            })
        };
        let read = self.read_ledger(move |ledger| ledger.read_all(read));
        tokio::time::timeout(PATIENCE, read).await.ok()?.ok()
    }
}
