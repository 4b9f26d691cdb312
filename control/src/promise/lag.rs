//! Which indexes were applied long enough ago that every holder should have reported them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;

/// Applies are remembered in this many spans a patience, whatever their rate. An index is dated
/// from the start of its span, so it falls due up to 1/32 of the patience early and never late.
const SPANS: u32 = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lag {
    patience: Duration,
    width: Duration,
    spans: VecDeque<Span>,
    overdue: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Span {
    since: Moment,
    last_index: u64,
}

impl Lag {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, width: patience / SPANS, spans: VecDeque::new(), overdue: 0 }
    }

    pub(super) fn record(&mut self, index: u64, now: Moment) {
        self.overdue(now);
        match self.spans.back_mut() {
            Some(span) if now - span.since <= self.width => span.last_index = index,
            _ => self.spans.push_back(Span { since: now, last_index: index }),
        }
    }

    /// The highest index that was applied more than the patience ago.
    pub(super) fn overdue(&mut self, now: Moment) -> u64 {
        while let Some(span) = self.spans.pop_front_if(|span| now - span.since > self.patience) {
            self.overdue = span.last_index;
        }
        self.overdue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_an_index_is_never_due_late_at_100_000_applies_a_second() {
        let mut lag = Lag::new(Duration::from_millis(250));
        for index in 1..=200_000_u64 {
            let now = Moment::from_nanos(index * 10_000);
            lag.record(index, now);
            assert!(lag.spans.len() <= SPANS as usize + 1);
            let exact = index.saturating_sub(25_001);
            assert!((exact..=exact + 25_000 / u64::from(SPANS)).contains(&lag.overdue(now)));
        }
    }
}
