//! What quinn needs in order to run on the simulated network.

use std::fmt;
use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::BoxFuture;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime, UdpPoller};
use trilease_cluster::host;

use super::{Datagram, Inbox, Network, address};
use crate::machine::Process;

/// One process's connection to the network: its quinn runtime and its one socket.
#[derive(Clone)]
pub(crate) struct Interface {
    network: Arc<Network>,
    process: Arc<Process>,
    address: SocketAddr,
}

impl Interface {
    pub(crate) fn new(network: Arc<Network>, process: Arc<Process>) -> Self {
        Self { network, address: address(process.machine.slot), process }
    }
}

impl fmt::Debug for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl host::Network for Interface {
    fn runtime(&self) -> Arc<dyn Runtime> {
        Arc::new(self.clone())
    }

    fn bind(&self, wanted: SocketAddr) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        if wanted.port() != self.address.port() {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        }
        self.network.0.lock().inboxes.insert(self.address, Inbox::default());
        Ok(Arc::new(self.clone()))
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let found = address.parse().map(|address| vec![address]).map_err(io::Error::other);
        Box::pin(std::future::ready(found))
    }
}

impl Runtime for Interface {
    fn new_timer(&self, at: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(at)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.process.spawn("quic", task);
    }

    fn wrap_udp_socket(&self, _: std::net::UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn now(&self) -> Instant {
        TokioRuntime.now()
    }
}

impl AsyncUdpSocket for Interface {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        if !self.process.is_dead() {
            let (to, bytes) = (transmit.destination, transmit.contents.to_vec());
            let datagram = Datagram { from: self.address, to, bytes };
            self.network.send(self.process.machine.slot, datagram);
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.network.0.lock();
        let inbox = state.inboxes.entry(self.address).or_default();
        let mut count = 0;
        for (buffer, meta) in buffers.iter_mut().zip(metas) {
            let Some(Datagram { from, bytes, .. }) = inbox.datagrams.pop_front() else { break };
            let len = bytes.len().min(buffer.len());
            buffer[..len].copy_from_slice(&bytes[..len]);
            *meta = RecvMeta { addr: from, len, stride: len, ecn: None, dst_ip: None };
            count += 1;
        }
        if count == 0 {
            inbox.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
