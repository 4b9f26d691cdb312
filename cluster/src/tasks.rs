//! A silo's own tasks, which all end when it stops.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::host::Host;

#[derive(Clone)]
pub(crate) struct Tasks {
    host: Host,
    stop: CancellationToken,
    running: TaskTracker,
}

impl Tasks {
    pub fn new(host: Host) -> Self {
        Self { host, stop: CancellationToken::new(), running: TaskTracker::new() }
    }

    pub fn spawn(&self, name: &'static str, task: impl Future + Send + 'static) {
        let stop = self.stop.clone();
        let task = async move {
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                _ = task => {}
            }
        };
        self.host.spawn(name, self.running.track_future(task));
    }

    /// Ends every task, and waits until they are gone.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.running.close();
        self.running.wait().await;
    }
}
