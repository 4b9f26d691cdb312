//! Keeps the signing of receipts from crowding out the silo's other tasks.

use tokio::sync::Mutex;

/// Receipts that are signed before other tasks get a turn: about half a millisecond's work.
pub(super) const SIGNATURES_A_TURN: usize = 16;

/// One log entry can answer thousands of appends. If all their tasks ran at once, each step of a
/// promise's renewal would wait behind them, and the silo would turn cold.
#[derive(Default)]
pub(super) struct Pace(Mutex<usize>);

impl Pace {
    /// Waits for leave to sign so many. While one task yields, the rest sleep on the lock.
    pub async fn turn(&self, signatures: usize) {
        let mut spent = self.0.lock().await;
        if *spent >= SIGNATURES_A_TURN {
            tokio::task::yield_now().await;
            *spent = 0;
        }
        *spent += signatures;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[tokio::test]
    async fn another_task_never_waits_behind_a_crowd_of_signers() {
        let shared = Arc::new((Pace::default(), AtomicUsize::new(0)));
        for shared in std::iter::repeat_n(Arc::clone(&shared), 1000) {
            tokio::spawn(async move {
                shared.0.turn(4).await;
                shared.1.fetch_add(4, Relaxed);
            });
        }
        let watch = async move {
            let (mut seen, mut longest) = (0, 0);
            while seen < 4000 {
                let now = shared.1.load(Relaxed);
                (seen, longest) = (now, longest.max(now - seen));
                tokio::task::yield_now().await;
            }
            longest
        };
        // The watcher starts behind all of them, and tokio wakes those that yielded every 61 polls.
        let longest = tokio::spawn(watch).await.unwrap();
        assert!(longest <= 20 * SIGNATURES_A_TURN, "{longest}");
    }
}
