//! openraft's runtime: tokio's timers and channels, with the host's tasks and randomness.

use std::time::Duration;

use openraft::{AsyncRuntime, TokioRuntime};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::sync::oneshot;

use crate::host::Host;

#[derive(Debug)]
pub(crate) struct HostRuntime(TokioRuntime);

impl AsyncRuntime for HostRuntime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: Send + 'static> = oneshot::Receiver<T>;
    type ThreadLocalRng = SmallRng;
    type Sleep = <TokioRuntime as AsyncRuntime>::Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + Send> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T>(future: T) -> Self::JoinHandle<T::Output>
    where
        T: Future<Output: Send + 'static> + Send + 'static,
    {
        let (done, handle) = oneshot::channel();
        Host::current().spawn("raft", async { drop(done.send(future.await)) });
        handle
    }

    /// Nothing aborts these tasks, so one that gave no result panicked.
    fn is_panic(_: &Self::JoinError) -> bool {
        true
    }

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(u64::from_le_bytes(Host::current().random()))
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(
        duration: Duration,
        future: F,
    ) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(
        deadline: Self::Instant,
        future: F,
    ) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
