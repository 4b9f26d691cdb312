//! One client port: accepting, TLS, and the limit on connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use trilease_server::RedisServer;
use trilease_server::http::HttpServer;

use super::credentials::Credentials;
use crate::directory::SetupError;

/// Connections that may wait to be accepted, as when every client reconnects at once.
const BACKLOG: u32 = 4096;

/// The pause after a failed accept, as when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// What a client may send before its TLS handshake is done. A browser sends about 2 KiB.
const MAX_HANDSHAKE_BYTES: u64 = 8 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Descriptors that clients must leave for the data files and the credentials.
const RESERVED_DESCRIPTORS: u64 = 128;

/// What speaks on a port.
pub(super) trait Protocol: Clone + Send + Sync + 'static {
    /// Connections past this many are closed at once.
    const MAX_CONNECTIONS: usize;
    /// How many eighths of the process's descriptors the port may take.
    const EIGHTHS: u64;

    fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: SocketAddr,
    ) -> impl Future<Output = ()> + Send;
}

impl Protocol for RedisServer {
    /// A little above the front end's own limit, which tells a client why it is refused.
    const MAX_CONNECTIONS: usize = 21_000;
    const EIGHTHS: u64 = 7;

    fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: SocketAddr,
    ) -> impl Future<Output = ()> + Send {
        self.serve(stream, peer)
    }
}

impl Protocol for HttpServer {
    const MAX_CONNECTIONS: usize = 4096;
    const EIGHTHS: u64 = 1;

    fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: SocketAddr,
    ) -> impl Future<Output = ()> + Send {
        self.serve(stream, peer)
    }
}

pub(super) struct Port {
    pub address: SocketAddr,
    listener: TcpListener,
}

impl Port {
    pub fn bind(address: SocketAddr) -> Result<Self, SetupError> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // So that a client whose host has vanished gives its place back.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, listener: socket.listen(BACKLOG)? })
        };
        listen().map_err(|cause| SetupError::Listen { address, cause })
    }

    pub async fn serve<P: Protocol>(self, protocol: P, credentials: Arc<Credentials>) {
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let share = descriptors.unwrap_or(u64::MAX).saturating_sub(RESERVED_DESCRIPTORS) / 8;
        let limit = (share * P::EIGHTHS).min(P::MAX_CONNECTIONS as u64) as usize;
        let (mut connections, mut refusing) = (JoinSet::new(), false);
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = self.listener.accept() => accepted,
            };
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a client");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            if connections.len() >= limit {
                if !std::mem::replace(&mut refusing, true) {
                    tracing::warn!(port = %self.address, limit, "refusing further connections");
                }
                continue;
            }
            refusing &= connections.len() > limit / 2;
            drop(stream.set_nodelay(true));
            let protocol = protocol.clone();
            match credentials.acceptor() {
                None => connections.spawn(async move { protocol.speak(stream, peer).await }),
                Some(acceptor) => connections.spawn(async move {
                    match Box::pin(handshake(acceptor, stream)).await {
                        Ok(stream) => Box::pin(protocol.speak(stream, peer)).await,
                        Err(error) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
                    }
                }),
            };
        }
    }
}

async fn handshake(
    acceptor: TlsAcceptor,
    stream: TcpStream,
) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
    let (input, output) = stream.into_split();
    let metered = tokio::io::join(input.take(MAX_HANDSHAKE_BYTES), output);
    let mut stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(metered)).await??;
    stream.get_mut().0.reader_mut().set_limit(u64::MAX);
    Ok(Box::new(stream))
}
