//! The clock guard. The replay window forgets by lease time what freshness refuses by wall time,
//! which is sound only while the two clocks move together.

use std::time::Duration;

use crate::clock::{Clock, Moment};

/// A sample that took longer says too little about how the clocks relate.
pub const MAX_WIDTH: Duration = Duration::from_millis(100);

/// How far the wall clock may stray from its baseline.
pub const MAX_DRIFT: Duration = Duration::from_millis(250);

/// How far a request's time may lie from this silo's, either way.
pub const FRESHNESS: Duration = Duration::from_secs(30);

/// A reading of the wall clock between two readings of the lease clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// Lease time before.
    pub before: Moment,
    /// Wall time since the Unix epoch.
    pub wall: Duration,
    /// Lease time after, which counts as the sample's "now".
    pub after: Moment,
}

impl Sample {
    /// Reads `clock`.
    pub fn take(clock: &dyn Clock) -> Self {
        Self { before: clock.now(), wall: clock.wall(), after: clock.now() }
    }

    pub(super) fn finds_fresh(&self, sent_unix_ms: i64) -> bool {
        let sent = i128::from(sent_unix_ms) * 1_000_000;
        self.wall.as_nanos().cast_signed().abs_diff(sent) <= FRESHNESS.as_nanos()
    }

    /// Wall time less lease time at the midpoint, in nanoseconds.
    fn offset(&self) -> i128 {
        let midpoint = self.before.as_nanos().midpoint(self.after.as_nanos());
        self.wall.as_nanos().cast_signed() - i128::from(midpoint)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockFault {
    /// This sample is useless; the next may do.
    Wide,
    /// No sample will do again.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClockGuard {
    Unset,
    Open { baseline: i128 },
    Closed,
}

impl ClockGuard {
    /// Judges a sample. The first narrow one becomes the baseline, for good.
    pub fn check(&mut self, sample: &Sample) -> Result<(), ClockFault> {
        match *self {
            Self::Closed => Err(ClockFault::Closed),
            _ if sample.after - sample.before > MAX_WIDTH => Err(ClockFault::Wide),
            Self::Unset => {
                *self = Self::Open { baseline: sample.offset() };
                Ok(())
            }
            Self::Open { baseline }
                if sample.offset().abs_diff(baseline) > MAX_DRIFT.as_nanos() =>
            {
                *self = Self::Closed;
                Err(ClockFault::Closed)
            }
            Self::Open { .. } => Ok(()),
        }
    }
}
