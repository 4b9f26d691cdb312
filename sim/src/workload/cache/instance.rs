//! An attached application process: its own machine, and connections that can go wrong.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::{oneshot, watch};
use tokio_util::codec::{FramedRead, FramedWrite};
use trilease_cache::link::protocol::{Codec, Reply};
use trilease_cache::link::{Platform, Stream};
use trilease_cache::{Attach, Attached};
use trilease_control::clock::Clock;
use trilease_wire::Slot;

use super::database::{self, Rows};
use crate::journal;
use crate::machine::{Machine, Process};
use crate::time;
use crate::world::World;

/// What is wrong with a connection to one silo.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Trouble {
    #[default]
    None,
    /// Open connections break, and new ones are refused.
    Cut,
    /// Nothing moves either way.
    Held,
    /// The silo hears the process, but not the other way round.
    Deaf,
    /// Invalidations vanish, while promises go on.
    Lossy,
}

#[derive(Clone)]
pub(super) struct Instance {
    pub(super) process: Arc<Process>,
    pub(super) attached: Attached,
    pub(super) rows: Rows,
    pub(super) troubles: watch::Sender<[Trouble; 3]>,
}

struct Simulated {
    world: Arc<World>,
    process: Arc<Process>,
    troubles: watch::Receiver<[Trouble; 3]>,
    rng: Mutex<ChaCha8Rng>,
}

impl Instance {
    pub(super) fn start(world: &Arc<World>, name: &str, rng: &mut ChaCha8Rng) -> Self {
        let machine = Machine::new(Slot::ALL[0], ChaCha8Rng::from_rng(rng));
        machine.clocks.set_drift(time::now(), [-100, -100, 0, 100][rng.random_range(0..4)]);
        let process = Process::start(Arc::new(machine));
        let troubles = watch::Sender::default();
        let platform = Simulated {
            world: Arc::clone(world),
            process: Arc::clone(&process),
            troubles: troubles.subscribe(),
            rng: Mutex::new(ChaCha8Rng::from_rng(rng)),
        };
        let attached = Attach::to(Slot::ALL).platform(platform).start();
        Self { process, rows: database::build(attached.cache(name)), attached, troubles }
    }
}

/// Runs `task` in `process`, where faults can pause it. `None` if it is still there after 20 s.
pub(super) fn run_in<T: Send + 'static>(
    process: &Arc<Process>,
    task: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = Option<T>> + 'static {
    let (done, result) = oneshot::channel();
    process.spawn("application", async move { drop(done.send(task.await)) });
    async { tokio::time::timeout(time::ms(20_000), result).await.ok()?.ok() }
}

impl Platform for Simulated {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let slot = address.parse().ok().and_then(Slot::from_index).expect("a slot's number");
        let open = self.troubles.borrow()[slot.index()] != Trouble::Cut;
        let stream = open.then(|| self.world.dial(slot)).flatten().map(|silo| {
            let (near, far) = tokio::io::duplex(16 << 10);
            self.process.runtime.spawn(relay(far, silo, self.troubles.clone(), slot.index()));
            Box::new(near) as Box<dyn Stream>
        });
        Box::pin(async { stream.ok_or_else(|| io::ErrorKind::ConnectionRefused.into()) })
    }

    fn clock(&self) -> Arc<dyn Clock> {
        Arc::clone(&self.process) as _
    }

    fn random(&self) -> u128 {
        self.rng.lock().random()
    }

    fn spawn(&self, name: &'static str, task: BoxFuture<'static, ()>) {
        self.process.spawn(name, task);
    }
}

/// The network between a process and a silo.
async fn relay(
    process: DuplexStream,
    silo: DuplexStream,
    troubles: watch::Receiver<[Trouble; 3]>,
    link: usize,
) -> io::Result<()> {
    let until = |holds: fn(Trouble) -> bool| {
        let mut troubles = troubles.clone();
        async move { troubles.wait_for(|all| holds(all[link])).await.map(|all| all[link]).ok() }
    };
    let (mut from_process, mut to_process) = tokio::io::split(process);
    let (from_silo, mut to_silo) = tokio::io::split(silo);
    let outbound = async {
        let mut bytes = [0; 4096];
        while let count @ 1.. = from_process.read(&mut bytes).await? {
            until(|trouble| trouble != Trouble::Held).await;
            to_silo.write_all(&bytes[..count]).await?;
        }
        Ok(())
    };
    let inbound = async {
        let audible = || until(|trouble| !matches!(trouble, Trouble::Held | Trouble::Deaf));
        let (mut from_silo, mut line) = (BufReader::new(from_silo), String::new());
        from_silo.read_line(&mut line).await?;
        audible().await;
        to_process.write_all(line.as_bytes()).await?;
        let mut replies = FramedRead::new(from_silo, Codec::for_cache());
        let mut onward = FramedWrite::new(to_process, Codec::for_cache());
        while let Some(reply) = replies.next().await.transpose()? {
            match (audible().await, reply) {
                (Some(Trouble::Lossy), Reply::Changes { .. }) => {
                    journal::reach("cache: an invalidation was lost");
                }
                (_, reply) => onward.send(reply).await?,
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        Some(_) = until(|trouble| trouble == Trouble::Cut) => Ok(()),
        ended = outbound => ended,
        ended = inbound => ended,
    }
}
