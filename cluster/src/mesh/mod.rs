//! One QUIC link to each peer, made only after both ends have admitted each other.

mod admission;
mod endpoint;
mod frame;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quinn::{Connection, Endpoint};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::timeout;
use trilease_wire::{Binding, Slot};

use admission::Acknowledged;
pub(crate) use admission::{Hello, History};
pub(crate) use endpoint::slot_name;
pub(crate) use frame::{Purpose, Receiver, Sender, accept};

use crate::disk::{Durable, IdentityFile, Witness};
use crate::host::Host;
use crate::raft::{self, RaftId};
use crate::{Fault, Refusal, SiloConfig};

/// The limit on one name lookup.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The limit on the TLS handshake with one address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The limit on the exchange of hellos and verdicts, which includes a sync at each end.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// The port stays bound until every connection has drained, which takes a few round trips, so a
/// stopping silo waits for that. This limit only catches a connection that never does.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Mesh {
    host: Host,
    /// `None` once closed, which frees the port.
    endpoint: Mutex<Option<Endpoint>>,
    members: [String; 3],
    pub identity: IdentityFile,
    links: watch::Sender<Links>,
    acknowledged: Mutex<[Acknowledged; 3]>,
}

/// By slot.
pub(crate) type Links = [Option<Arc<Link>>; 3];

/// A connection to a peer that passed admission.
pub(crate) struct Link {
    pub slot: Slot,
    pub binding: Binding,
    pub witness: Witness,
    pub connection: Connection,
}

/// Why a connection did not become a link.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it belongs to another cluster or incarnation, or its certificate names another slot")]
    Foreign,
    #[error("it is refused: {0}")]
    PeerRefused(Refusal),
    /// This silo cannot go on.
    #[error(transparent)]
    Fatal(Fault),
}

impl Mesh {
    pub fn bind(host: &Host, config: &SiloConfig, identity: IdentityFile) -> Result<Self, Fault> {
        Ok(Self {
            host: host.clone(),
            endpoint: Mutex::new(Some(endpoint::bind(host, config)?)),
            members: config.members.clone(),
            identity,
            links: watch::Sender::default(),
            acknowledged: Mutex::default(),
        })
    }

    pub fn links(&self) -> watch::Receiver<Links> {
        self.links.subscribe()
    }

    pub fn link(&self, slot: Slot) -> io::Result<Arc<Link>> {
        let link = self.links.borrow()[slot.index()].clone();
        link.ok_or_else(|| {
            io::Error::new(io::ErrorKind::NotConnected, format!("no link to silo {slot}"))
        })
    }

    /// The link to this very member, and not to another that has taken its slot.
    pub fn link_to(&self, member: RaftId) -> io::Result<Arc<Link>> {
        let link = self.link(raft::slot_of(member))?;
        if link.witness.member == member {
            Ok(link)
        } else {
            Err(io::ErrorKind::NotConnected.into())
        }
    }

    fn endpoint(&self) -> io::Result<Endpoint> {
        self.endpoint.lock().clone().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Tries each address of a peer in turn.
    pub async fn dial(&self, slot: Slot) -> io::Result<Connection> {
        let mut failure = io::Error::other("its name has no address");
        for address in resolve(&self.host, &self.members[slot.index()]).await? {
            let connect = async {
                let connecting =
                    self.endpoint()?.connect(address, slot_name(slot)).map_err(io::Error::other)?;
                io::Result::Ok(timeout(CONNECT_TIMEOUT, connecting).await??)
            };
            match connect.await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The next handshake that a peer begins.
    pub async fn incoming(&self) -> Option<impl Future<Output = io::Result<Connection>> + use<>> {
        let incoming = self.endpoint().ok()?.accept().await?;
        Some(async { Ok(timeout(CONNECT_TIMEOUT, incoming).await??) })
    }

    /// Exchanges hellos, then verdicts. If both ends admit each other the link is in use from now
    /// on, and its first stream is left to the caller.
    pub async fn establish(
        &self,
        connection: Connection,
        own: &Hello,
    ) -> Result<(Arc<Link>, Sender, Receiver), LinkError> {
        let greeted = timeout(GREETING_TIMEOUT, self.greet(&connection, own)).await;
        let (peer, sender, receiver) = greeted.map_err(io::Error::from)??;
        let (slot, witness) = (peer.binding.slot, peer.history.current);
        let link = Arc::new(Link { slot, binding: peer.binding, witness, connection });
        if !self.is_current(&link) {
            return Err(io::Error::other("a later runtime has taken the slot").into());
        }
        self.links.send_modify(|links| {
            if let Some(old) = links[slot.index()].replace(Arc::clone(&link)) {
                old.connection.close(0_u8.into(), b"replaced");
            }
        });
        Ok((link, sender, receiver))
    }

    async fn greet(
        &self,
        connection: &Connection,
        own: &Hello,
    ) -> Result<(Hello, Sender, Receiver), LinkError> {
        let slot = endpoint::peer_slot(connection).ok_or(LinkError::Foreign)?;
        let (mut sender, mut receiver) = if connection.side().is_client() {
            frame::open(connection, Purpose::Link).await?
        } else {
            let (_, sender, receiver) =
                accept(connection.accept_bi().await.map_err(io::Error::from)?).await?;
            (sender, receiver)
        };
        sender.send(own).await?;
        let peer: Hello = receiver.expect().await?;
        let cohort = |hello: &Hello| (hello.cluster, hello.promise_ms, hello.binding.incarnation);
        let slots = [peer.binding.slot, raft::slot_of(peer.history.current.member)];
        if cohort(&peer) != cohort(own) || slots != [slot; 2] || slot == own.binding.slot {
            return Err(LinkError::Foreign);
        }

        let verdict = self.admit(slot, &peer.history);
        // Saved before the peer can vote, so that this silo can never forget a runtime that did.
        self.save().await?;
        sender.send(&verdict).await?;
        if let Err(refusal) = receiver.expect::<Result<(), Refusal>>().await? {
            self.identity.with(|identity| identity.refused = Some(refusal));
            self.save().await?;
            return Err(LinkError::Fatal(Fault::Refused(refusal)));
        }
        if let Err(refusal) = verdict {
            // Closing first could lose the verdict on its way.
            drop(timeout(CONNECT_TIMEOUT, connection.closed()).await);
            return Err(LinkError::PeerRefused(refusal));
        }
        Ok((peer, sender, receiver))
    }

    fn admit(&self, slot: Slot, peer: &History) -> Result<(), Refusal> {
        self.identity.with(|identity| {
            let acknowledged = &mut self.acknowledged.lock()[slot.index()];
            let seen = &mut identity.witnessed[slot.index()];
            admission::judge(peer, *seen, *acknowledged, &identity.replaced)?;
            if let Some(old) =
                seen.replace(peer.current).filter(|old| old.member != peer.current.member)
            {
                identity.replaced.push(old.member);
                *acknowledged = Acknowledged::default();
            }
            Ok(())
        })
    }

    async fn save(&self) -> Result<(), LinkError> {
        self.identity.save().await.map_err(|error| LinkError::Fatal(error.into()))
    }

    fn is_current(&self, link: &Link) -> bool {
        self.identity.with(|identity| identity.witnessed[link.slot.index()] == Some(link.witness))
    }

    /// Notes what a peer says that it holds on disk, to hold it to that after a restart.
    pub fn note_durable(&self, link: &Link, committed: u64, appended: Durable) {
        if self.is_current(link) {
            let noted = &mut self.acknowledged.lock()[link.slot.index()];
            noted.committed = noted.committed.max(committed);
            noted.appended = noted.appended.max(appended);
        }
    }

    pub fn unlink(&self, link: &Arc<Link>) {
        link.connection.close(0_u8.into(), b"");
        self.links.send_if_modified(|links| {
            links[link.slot.index()].take_if(|current| Arc::ptr_eq(current, link)).is_some()
        });
    }

    pub async fn close(&self) {
        self.links.send_replace(Links::default());
        let Some(endpoint) = self.endpoint.lock().take() else { return };
        endpoint.close(0_u8.into(), b"stopped");
        drop(timeout(CLOSE_TIMEOUT, endpoint.wait_idle()).await);
    }
}

pub(crate) async fn resolve(host: &Host, address: &str) -> io::Result<Vec<SocketAddr>> {
    timeout(LOOKUP_TIMEOUT, host.network.resolve(address)).await?
}

impl Link {
    pub async fn open(&self, purpose: Purpose) -> io::Result<(Sender, Receiver)> {
        frame::open(&self.connection, purpose).await
    }

    /// One request on a stream of its own, so that it can meet no other request's reply.
    pub async fn call<R: DeserializeOwned>(
        &self,
        purpose: Purpose,
        request: &impl Serialize,
    ) -> io::Result<R> {
        let (mut sender, receiver) = self.open(purpose).await?;
        sender.send(request).await?;
        drop(sender);
        receiver.only().await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::host::Network;

    /// The machine's network, with a name server that never answers.
    struct Silent(Arc<dyn Network>);

    impl Network for Silent {
        fn runtime(&self) -> Arc<dyn quinn::Runtime> {
            self.0.runtime()
        }

        fn bind(&self, address: SocketAddr) -> io::Result<Arc<dyn quinn::AsyncUdpSocket>> {
            self.0.bind(address)
        }

        fn resolve(&self, _: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
            Box::pin(std::future::pending())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_lookup_that_never_answers_ends_after_2_s() {
        let (mut host, start) = (Host::system("."), tokio::time::Instant::now());
        host.network = Arc::new(Silent(Arc::clone(&host.network)));
        let error = resolve(&host, "localhost:1").await.unwrap_err();
        assert_eq!((error.kind(), start.elapsed().as_secs()), (io::ErrorKind::TimedOut, 2));
    }
}
