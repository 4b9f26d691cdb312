//! A silo with its client ports.

mod credentials;
mod port;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use trilease_cluster::Silo;
use trilease_cluster::host::Host;
use trilease_server::RedisServer;
use trilease_server::http::{Hosts, HttpServer};

use self::credentials::Credentials;
use self::port::Port;
use crate::directory::{SetupError, SiloDirectory};

/// How long the last replies have to leave, once the silo has stopped.
const LAST_REPLIES: Duration = Duration::from_millis(50);

/// A running silo that serves the Redis protocol and HTTP.
pub struct Node {
    silo: Silo,
    redis: RedisServer,
    addresses: [SocketAddr; 2],
    http: HttpServer,
    drain: Duration,
    tasks: JoinSet<()>,
}

impl Node {
    /// Starts the silo in `directory` on the current tokio runtime.
    pub async fn start(directory: &SiloDirectory) -> Result<Self, SetupError> {
        let (listen, clients) = (&directory.settings.listen, &directory.settings.clients);
        let credentials = Arc::new(Credentials::load(directory)?);
        let silo = Silo::start(Host::system(directory.data()), directory.config()?).await?;
        let bind = || Ok([Port::bind(listen.redis)?, Port::bind(listen.http)?]);
        let [redis_port, http_port] = match bind() {
            Ok(ports) => ports,
            Err(error) => {
                silo.stop().await;
                return Err(error);
            }
        };
        crate::effects::start(&silo, directory);
        let addresses = [redis_port.address, http_port.address];
        let redis = RedisServer::new(silo.clone(), credentials.access.clone());
        let hosts = if clients.tls { Hosts::Certified } else { Hosts::Named(directory.names()) };
        let http = HttpServer::new(redis.clone(), hosts);

        let mut tasks = JoinSet::new();
        tasks.spawn(redis_port.serve(redis.clone(), credentials.clone()));
        tasks.spawn(http_port.serve(http.clone(), credentials.clone()));
        tasks.spawn(credentials.follow(directory.clone(), http.clone()));
        let observer = http.clone();
        tasks.spawn(async move { observer.follow_events().await });
        Ok(Self {
            silo,
            redis,
            addresses,
            http,
            drain: Duration::from_millis(clients.drain_ms),
            tasks,
        })
    }

    /// The silo itself.
    pub fn silo(&self) -> &Silo {
        &self.silo
    }

    pub(crate) fn redis(&self) -> &RedisServer {
        &self.redis
    }

    /// Where it serves the Redis protocol.
    pub fn redis_address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Where it serves HTTP.
    pub fn http_address(&self) -> SocketAddr {
        self.addresses[1]
    }

    /// Fails `/readyz` for the drain time, stops the silo, then closes its ports and connections.
    pub async fn stop(mut self) {
        self.http.drain();
        tokio::select! {
            () = sleep(self.drain) => self.silo.stop().await,
            _ = self.silo.stopped() => {}
        }
        sleep(LAST_REPLIES).await;
        self.tasks.shutdown().await;
    }
}
