//! A silo with its client ports.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use trilease_cluster::host::Host;
use trilease_cluster::{Fault, Silo};
use trilease_server::{Access, RedisServer};

use crate::directory::{SetupError, SiloDirectory};

/// Connections that may wait to be accepted, as when every client reconnects at once.
const BACKLOG: u32 = 4096;

/// The pause after a failed accept, as when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A running silo that serves the Redis protocol and HTTP.
pub struct Node {
    silo: Silo,
    server: RedisServer,
    redis: SocketAddr,
    http: SocketAddr,
    servers: JoinSet<()>,
}

impl Node {
    /// Starts the silo in `directory` on the current tokio runtime.
    pub async fn start(directory: &SiloDirectory) -> Result<Self, SetupError> {
        let listen = &directory.settings.listen;
        let access = match directory.password()? {
            Some(password) => Access::password(password),
            None if listen.redis.ip().is_loopback() => Access::open(),
            None => {
                let refusal = format!(
                    "refusing to serve clients on {} without a password: put one in secrets/password, or listen on loopback",
                    listen.redis
                );
                return Err(Fault::Config(refusal).into());
            }
        };
        let silo = Silo::start(Host::system(directory.data()), directory.config()?).await?;
        let ((redis, redis_listener), (http, http_listener)) =
            match bind(listen.redis).and_then(|redis| Ok((redis, bind(listen.http)?))) {
                Ok(listeners) => listeners,
                Err(error) => {
                    silo.stop().await;
                    return Err(error);
                }
            };
        let mut servers = JoinSet::new();
        let server = RedisServer::new(silo.clone(), access);
        servers.spawn(serve_redis(redis_listener, server.clone()));
        let router = trilease_server::http::router(silo.clone());
        servers.spawn(async move { drop(axum::serve(http_listener, router).await) });
        Ok(Self { silo, server, redis, http, servers })
    }

    /// The silo itself.
    pub fn silo(&self) -> &Silo {
        &self.silo
    }

    pub(crate) fn redis(&self) -> &RedisServer {
        &self.server
    }

    /// Where it serves the Redis protocol.
    pub fn redis_address(&self) -> SocketAddr {
        self.redis
    }

    /// Where it serves HTTP.
    pub fn http_address(&self) -> SocketAddr {
        self.http
    }

    /// Stops the silo, then closes its ports and connections.
    pub async fn stop(mut self) {
        self.silo.stop().await;
        self.servers.shutdown().await;
    }
}

fn bind(address: SocketAddr) -> Result<(SocketAddr, TcpListener), SetupError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
    };
    listen().map_err(|cause| SetupError::Listen { address, cause })
}

async fn serve_redis(listener: TcpListener, server: RedisServer) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted.and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer)))
        {
            Ok((stream, peer)) => {
                let server = server.clone();
                connections.spawn(async move { server.serve(stream, peer).await });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
