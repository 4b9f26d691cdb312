//! True time, which no silo can read.

use std::cell::Cell;
use std::time::Duration;

thread_local! {
    static TICK_START: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The time since the run began.
pub(crate) fn now() -> Duration {
    // A crash runs destructors outside any runtime, where turmoil would read the real clock.
    let inside = tokio::runtime::Handle::try_current().ok().and_then(|_| turmoil::sim_elapsed());
    inside.unwrap_or_else(|| TICK_START.get())
}

/// Sets what [`now`] answers between ticks.
pub(crate) fn begin_tick(start: Duration) {
    TICK_START.set(start);
}

/// Scenarios count in milliseconds.
pub(crate) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Waits until [`now`] has reached `time`.
pub(crate) async fn until(time: Duration) {
    tokio::time::sleep(time.saturating_sub(now())).await;
}
