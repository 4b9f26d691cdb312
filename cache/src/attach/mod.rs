//! Joining a running cluster through its client ports.

mod connection;
mod session;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;
use zeroize::Zeroizing;

use self::session::{Done, Session};
use crate::link::protocol::MAX_COMMITS;
use crate::link::{Change, Link, Platform, Replica, SystemPlatform};
use crate::{AttachError, CacheBuilder, CacheKey, Error};

/// How long an invalidation or a cold `get` may take, failovers included: what a silo allows a write.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `connect` waits for the cluster: enough for silos that start with the application.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How to attach to a cluster.
#[must_use = "call `connect` to attach"]
pub struct Attach {
    addresses: [String; 3],
    user: Option<String>,
    password: Option<Zeroizing<String>>,
    platform: Arc<dyn Platform>,
}

/// This process's attachment to a cluster, which all its caches share.
///
/// It reconnects by itself, and lasts until [`close`](Self::close), or until it and all its caches
/// are dropped. Its tasks run on the runtime that connected it.
#[derive(Clone)]
pub struct Attached(Arc<Owner>);

/// Closes the session when the last user is gone. The tasks hold only the driver.
struct Owner(Arc<Driver>);

/// How each link last fared. `None` until its first attempt ends.
type Health = [Option<Result<(), Arc<io::Error>>>; 3];

struct Driver {
    addresses: [String; 3],
    user: Option<String>,
    password: Option<Zeroizing<String>>,
    platform: Arc<dyn Platform>,
    replica: Arc<Replica>,
    session: Mutex<Session>,
    health: watch::Sender<Health>,
    commit_slots: Semaphore,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Attach {
    /// Attaches to the three silos whose Redis ports are at these `host:port` addresses, in any order.
    pub fn to(addresses: [impl ToString; 3]) -> Self {
        let addresses = addresses.map(|address| address.to_string());
        Self { addresses, user: None, password: None, platform: Arc::new(SystemPlatform) }
    }

    /// Logs in with the password that Redis clients use.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(Zeroizing::new(password.into()));
        self
    }

    /// Names the user whose password that is. It must be allowed to write every key.
    pub fn user(mut self, name: impl Into<String>) -> Self {
        self.user = Some(name.into());
        self
    }

    /// Uses another transport than plain TCP, or another clock or executor. Call it before `tls`.
    pub fn platform(mut self, platform: impl Platform) -> Self {
        self.platform = Arc::new(platform);
        self
    }

    /// Attaches, and waits up to 10 s until the cluster answers. Two silos are enough for that.
    ///
    /// A wrong password, or addresses that are not three silos of one cluster, fail at once.
    pub async fn connect(self) -> Result<Attached, AttachError> {
        let attached = self.start();
        let driver = &attached.0.0;
        let mut health = driver.health.subscribe();
        let misconfigured = async {
            let is_fatal = |error: &io::Error| {
                matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData)
            };
            let fatal = |links: &Health| {
                links.iter().flatten().any(|link| link.as_ref().is_err_and(|error| is_fatal(error)))
            };
            drop(health.wait_for(fatal).await);
        };
        let ready = async {
            drop(
                driver.health.subscribe().wait_for(|links| links.iter().all(Option::is_some)).await,
            );
            while driver.request(Session::barrier).await.is_err() {}
        };
        let connected = tokio::select! {
            biased;
            () = misconfigured => false,
            ready = timeout(CONNECT_TIMEOUT, ready) => ready.is_ok(),
        };
        if !connected {
            return Err(AttachError(driver.diagnosis()));
        }
        driver.session.lock().prefer((driver.platform.random() % 3) as usize);
        Ok(attached)
    }

    /// Attaches in the background, for an application that must start while the cluster is down.
    /// Until then its caches are cut off, and a wrong password shows only in their errors and the log.
    pub fn start(self) -> Attached {
        let Self { addresses, user, password, platform } = self;
        let replica = Arc::new(Replica::new(Arc::default(), platform.clock()));
        let session = Session::new(Uuid::from_u128(platform.random()), Arc::clone(&replica));
        let driver = Arc::new(Driver {
            addresses,
            user,
            password,
            platform,
            replica,
            session: Mutex::new(session),
            health: watch::Sender::default(),
            commit_slots: Semaphore::new(MAX_COMMITS),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        for link in 0..3 {
            driver.spawn("attached-link", connection::maintain(Arc::clone(&driver), link));
        }
        driver.spawn("attached-timer", Arc::clone(&driver).keep_time());
        driver.tasks.close();
        Attached(Arc::new(Owner(driver)))
    }
}

impl Attached {
    /// Starts to set up a cache that is coherent with every other called `name` in the cluster.
    pub fn cache<K: CacheKey, V: Clone + Send + Sync + 'static>(
        &self,
        name: &str,
    ) -> CacheBuilder<K, V> {
        CacheBuilder::new(name, Arc::clone(&self.0.0.replica), Arc::clone(&self.0) as Arc<dyn Link>)
    }

    /// Leaves the cluster, so that no invalidation waits for this process. Its caches are cut off
    /// from then on.
    pub async fn close(&self) {
        self.0.0.close();
        self.0.0.tasks.wait().await;
    }
}

impl Driver {
    fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.platform.spawn(name, Box::pin(self.tasks.track_future(task)));
    }

    async fn keep_time(self: Arc<Self>) {
        let clock = &self.replica.clock;
        let ask = async {
            // The first welcome tells how long a term is.
            let is_up = |link: &Option<Result<(), _>>| matches!(link, Some(Ok(())));
            drop(self.health.subscribe().wait_for(|links| links.iter().any(is_up)).await);
            loop {
                let next = self.session.lock().handle_timeout(clock.now());
                sleep(next - clock.now()).await;
            }
        };
        self.stop.run_until_cancelled(ask).await;
    }

    fn close(&self) {
        self.session.lock().close();
        self.stop.cancel();
    }

    /// Hands a request to the session, which keeps trying silos for as long as this waits.
    async fn request(&self, submit: impl FnOnce(&mut Session, Done)) -> Result<(), Error> {
        let (done, outcome) = oneshot::channel();
        {
            let mut session = self.session.lock();
            if !session.is_closed() {
                submit(&mut session, done);
            } else {
                drop(done);
            }
        }
        match timeout(REQUEST_TIMEOUT, outcome).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(Error::Unavailable(self.diagnosis())),
        }
    }

    fn diagnosis(&self) -> String {
        if self.stop.is_cancelled() {
            return "this process has closed its attachment".into();
        }
        let health = self.health.borrow();
        let links = self.addresses.iter().zip(&*health).map(|(address, link)| match link {
            None => format!("{address}: connecting"),
            Some(Ok(())) => format!("{address}: connected"),
            Some(Err(error)) => format!("{address}: {error}"),
        });
        links.collect::<Vec<_>>().join("; ")
    }
}

impl Link for Owner {
    fn barrier(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            let driver = &self.0;
            if driver.health.borrow().iter().all(|link| matches!(link, Some(Err(_)))) {
                return Err(Error::Unavailable(driver.diagnosis()));
            }
            driver.request(Session::barrier).await
        })
    }

    fn commit(&self, change: Change) -> BoxFuture<'_, Result<(), Error>> {
        let commit = async {
            let _slot = self.0.commit_slots.acquire().await;
            self.0.request(|session, done| session.commit(change, done)).await
        };
        Box::pin(async {
            let outcome = timeout(REQUEST_TIMEOUT, commit).await;
            outcome.unwrap_or_else(|_| Err(Error::Unavailable(self.0.diagnosis())))
        })
    }

    fn new_id(&self) -> Uuid {
        Uuid::from_u128(self.0.platform.random())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl fmt::Debug for Attached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attached").field(&self.0.0.addresses).finish()
    }
}
