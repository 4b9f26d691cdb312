//! A machine's clocks: both run at one wrong rate, and the wall clock can step.

use std::time::Duration;

use parking_lot::Mutex;
use trilease_control::clock::Moment;

/// What a right wall clock shows when a run begins: 1 January 2030.
const EPOCH: Duration = Duration::from_secs(1_893_456_000);
/// What the lease clock shows when a machine has just booted.
const BOOT: Duration = Duration::from_secs(1);

/// Maps true time to one machine's readings.
pub(crate) struct Clocks(Mutex<Line>);

#[derive(Clone, Copy)]
struct Line {
    since: Duration,
    lease: Duration,
    wall: Duration,
    /// Thousandths faster than true time.
    drift: i32,
    stepped: bool,
}

impl Line {
    fn at(self, time: Duration) -> Self {
        let nanos = time.saturating_sub(self.since).as_nanos() as u64;
        let run = Duration::from_nanos(nanos * (1000 + self.drift) as u64 / 1000);
        Self { since: time.max(self.since), lease: self.lease + run, wall: self.wall + run, ..self }
    }
}

impl Default for Clocks {
    fn default() -> Self {
        Self(Mutex::new(Line {
            since: Duration::ZERO,
            lease: BOOT,
            wall: EPOCH,
            drift: 0,
            stepped: false,
        }))
    }
}

impl Clocks {
    pub(crate) fn lease(&self, time: Duration) -> Moment {
        Moment::ZERO + self.0.lock().at(time).lease
    }

    pub(crate) fn wall(&self, time: Duration) -> Duration {
        self.0.lock().at(time).wall
    }

    pub(crate) fn set_drift(&self, time: Duration, thousandths: i32) {
        self.change(time, |line| line.drift = thousandths);
    }

    pub(crate) fn step_wall(&self, time: Duration, milliseconds: i64) {
        let step = Duration::from_millis(milliseconds.unsigned_abs());
        self.change(time, |line| {
            line.stepped = true;
            line.wall = if milliseconds < 0 { line.wall - step } else { line.wall + step };
        });
    }

    pub(crate) fn has_stepped(&self) -> bool {
        self.0.lock().stepped
    }

    /// Lease time starts again after a power cut, so a stored reading would mislead.
    pub(crate) fn reboot(&self, time: Duration) {
        self.change(time, |line| line.lease = BOOT);
    }

    fn change(&self, time: Duration, change: impl FnOnce(&mut Line)) {
        let mut line = self.0.lock();
        *line = line.at(time);
        change(&mut line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::ms;

    #[test]
    fn drift_moves_both_clocks_and_a_step_only_the_wall() {
        let clocks = Clocks::default();
        clocks.set_drift(ms(1000), -100);
        clocks.step_wall(ms(1500), -300);
        assert_eq!(clocks.lease(ms(2000)) - clocks.lease(ms(1500)), ms(450));
        assert_eq!(clocks.lease(ms(2000)), Moment::ZERO + BOOT + ms(1900));
        assert_eq!(clocks.wall(ms(2000)), EPOCH + ms(1600));
    }
}
