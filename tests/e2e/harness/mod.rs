//! Real three-process clusters on free ports, and ways to load, break and question them.

mod cluster;
mod command;
mod load;
mod network;
mod ports;
mod stand_in;

use std::thread;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, connect};
pub use command::{Process, fails, succeeds, trilease};
pub use load::Load;
pub use network::Network;
pub use ports::Ports;
pub use stand_in::StandIn;

/// Far longer than anything should take, so that only a fault runs into it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `probe` until it gives a value. `what` completes "timed out waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `holds` does.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
