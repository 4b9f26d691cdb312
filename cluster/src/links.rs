//! Keeps a link to each peer, and serves what arrives on it. The lower slot dials.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval, sleep};
use trilease_wire::Slot;

use crate::cohort::{BEACON_INTERVAL, Beacon};
use crate::disk::Durable;
use crate::freshness::Outbox;
use crate::mesh::{self, Link, LinkError, Purpose, Receiver, Sender};
use crate::permit::ControlLink;
use crate::replica::Replica;
use crate::{Silo, proposer, raft};

const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// The pause after a peer was reached and turned away, which no quick retry will change.
const REFUSED_PAUSE: Duration = Duration::from_secs(1);

/// TLS handshakes under way with callers who have proved nothing yet. Further ones are refused.
const MAX_HANDSHAKES: usize = 64;

/// What a link's first stream carries after the handshake.
#[derive(Serialize, Deserialize)]
enum Signal {
    Promises(Outbox),
    Beacon(Beacon),
}

/// Runs for the silo's life.
pub(crate) async fn dial(silo: Silo, peer: Slot) {
    let mut last_failure = String::new();
    loop {
        let outcome = async { run(&silo, silo.replica().mesh.dial(peer).await?).await }.await;
        let failure = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
        if failure != last_failure && outcome.is_err() {
            tracing::warn!(target: "trilease::mesh", %peer, cause = failure, "cannot link");
        }
        last_failure = failure;
        let turned_away = matches!(outcome, Err(LinkError::Foreign | LinkError::PeerRefused(_)));
        sleep(if turned_away { REFUSED_PAUSE } else { REDIAL_PAUSE }).await;
    }
}

/// Runs for the silo's life.
pub(crate) async fn listen(silo: Silo) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Some(handshake) = silo.replica().mesh.incoming().await {
        let Ok(place) = Arc::clone(&handshakes).try_acquire_owned() else { continue };
        silo.spawn("link", |silo| async move {
            // Anyone can begin a handshake, so only what follows one is worth a warning.
            let Ok(connection) = handshake.await else { return };
            drop(place);
            let address = connection.remote_address();
            if let Err(error) = run(&silo, connection).await {
                tracing::warn!(target: "trilease::mesh", %address, cause = %error, "cannot link");
            }
        });
    }
}

/// Makes a connection a link, and serves it until it ends.
async fn run(silo: &Silo, connection: quinn::Connection) -> Result<(), LinkError> {
    let replica = silo.replica();
    let established = replica.mesh.establish(connection, &replica.hello()).await;
    if let Err(LinkError::Fatal(fault)) = &established {
        silo.fail(fault.clone());
    }
    let (link, sender, receiver) = established?;
    let peer = link.slot;
    replica.cohort.hear(peer, None);
    tracing::info!(target: "trilease::mesh", %peer, generation = link.witness.start.generation, "linked");
    // Two tasks, so that waking one for each report does not poll the other.
    let (speaking, listening) = (Arc::clone(&link), Arc::clone(&link));
    silo.spawn("promise sender", |silo| async move {
        drop(speak(&silo, &speaking, sender).await);
        speaking.connection.close(0_u8.into(), b"");
    });
    silo.spawn("promise receiver", |silo| async move {
        drop(hear(silo.replica(), &listening, receiver).await);
        listening.connection.close(0_u8.into(), b"");
    });
    let cause = loop {
        match link.connection.accept_bi().await {
            Ok(stream) => {
                silo.spawn("stream", |silo| async move { serve(&silo, peer, stream).await })
            }
            Err(cause) => break cause,
        }
    };
    replica.mesh.unlink(&link);
    if replica.mesh.link(peer).is_err() {
        replica.cohort.hear(peer, None);
        tracing::warn!(target: "trilease::mesh", %peer, %cause, "link lost");
    }
    Ok(())
}

async fn speak(silo: &Silo, link: &Link, mut sender: Sender) -> io::Result<()> {
    let replica = silo.replica();
    let mut beacons = interval(BEACON_INTERVAL);
    beacons.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut ready = silo.ready();
    let mut closed = std::pin::pin!(link.connection.closed());
    loop {
        let signal = tokio::select! {
            biased;
            cause = &mut closed => return Err(cause.into()),
            _ = beacons.tick() => None,
            mail = replica.freshness.next_mail(link.slot) => Some(Signal::Promises(mail)),
            _ = ready.changed() => None,
        };
        let beacon = || Beacon {
            wall_ms: replica.host.wall_ms(),
            settled: replica.settled(),
            ready: *ready.borrow(),
            stopping: *silo.0.stopping.borrow(),
            condition: silo.condition(),
        };
        sender.send(&signal.unwrap_or_else(|| Signal::Beacon(beacon()))).await?;
    }
}

async fn hear(replica: &Replica, link: &Link, mut receiver: Receiver) -> io::Result<()> {
    loop {
        match receiver.expect().await? {
            Signal::Promises(mail) => replica.freshness.receive(link.slot, mail),
            Signal::Beacon(beacon) => {
                replica.time.sample(link.slot, beacon.wall_ms);
                replica.mesh.note_durable(link, beacon.settled, Durable::default());
                replica.cohort.hear(link.slot, Some(beacon));
            }
        }
    }
}

async fn serve(
    silo: &Silo,
    peer: Slot,
    stream: (quinn::SendStream, quinn::RecvStream),
) -> io::Result<()> {
    let (purpose, mut sender, receiver) = mesh::accept(stream).await?;
    match purpose {
        Purpose::Control => {
            let request: bytes::Bytes = receiver.only().await?;
            sender.send(&silo.handle_control(peer, &request).await).await
        }
        Purpose::Propose => proposer::receive(silo.replica(), silo.raft(), receiver).await,
        _ => raft::serve(silo.replica(), silo.raft(), purpose, sender, receiver).await,
    }
}

impl ControlLink for Replica {
    fn call(&self, to: Slot, request: Vec<u8>) -> BoxFuture<'static, io::Result<Vec<u8>>> {
        let link = self.mesh.link(to);
        Box::pin(async move {
            let reply: Option<Vec<u8>> = link?.call(Purpose::Control, &request).await?;
            reply.ok_or_else(|| io::Error::other("the peer gave no reply"))
        })
    }
}
