//! The Redis front end of three silos in this process, over loopback.
//!
//! The tests that need Valkey or other languages' clients are ignored by default: `.ci/redis-peers`
//! installs those.

mod clients;
mod cluster;
mod connection;
mod differential;
mod eviction;
mod expiry;
mod fills;
mod limits;
mod manual;
mod outage;
mod resp;
mod tracking;
mod transactions;
mod valkey;

use std::time::{Duration, Instant};

/// Far longer than anything here takes, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(5));
    }
}
