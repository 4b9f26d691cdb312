//! The load generator: closed-loop clients on one thread, the same for every system.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};
use tokio::task::JoinSet;

use crate::Method;
use crate::etcd::Etcd;
use crate::resp::Resp;
use crate::system::{Kind, System};

pub const VALUE: [u8; 64] = [b'v'; 64];

const WARM_UP: Duration = Duration::from_millis(300);

/// A 16-byte key.
pub fn key(mut number: u64) -> [u8; 16] {
    let mut key = *b"key:000000000000";
    for digit in key.iter_mut().rev().take(12) {
        *digit += (number % 10) as u8;
        number /= 10;
        if number == 0 {
            break;
        }
    }
    key
}

/// A client of either protocol.
pub enum Client {
    Resp(Resp),
    Etcd(Etcd),
}

impl Client {
    /// `count` clients, spread over the addresses. etcd's share one connection a member, as its own
    /// client library does, which is also where it is fastest.
    pub async fn many(
        kind: Kind,
        addresses: &[SocketAddr],
        count: usize,
    ) -> anyhow::Result<Vec<Self>> {
        let mut clients = Vec::new();
        for (position, address) in addresses.iter().cycle().take(count).enumerate() {
            let shared = position.checked_sub(addresses.len()).map(|earlier| &clients[earlier]);
            clients.push(match (kind, shared) {
                (_, Some(Self::Etcd(etcd))) => Self::Etcd(etcd.clone()),
                (Kind::Etcd, _) => Self::Etcd(Etcd::connect(*address).await?),
                _ => Self::Resp(Resp::connect(*address).await?),
            });
        }
        Ok(clients)
    }

    pub async fn one(system: &System, node: usize) -> anyhow::Result<Self> {
        Ok(Self::many(system.kind, &system.addresses[node..=node], 1).await?.remove(0))
    }

    /// Sets the keys, in one pipeline where the protocol has them.
    pub async fn set(
        &mut self,
        keys: impl Iterator<Item = [u8; 16]>,
        value: &[u8],
    ) -> anyhow::Result<()> {
        match self {
            Self::Resp(resp) => {
                keys.for_each(|key| resp.push(&[b"SET", &key, value]));
                resp.exchange(|_| {}).await?;
            }
            Self::Etcd(etcd) => {
                for key in keys {
                    etcd.put(&key, value).await?;
                }
            }
        }
        Ok(())
    }

    /// Gets the keys, and shows each value to `see`.
    pub async fn get(
        &mut self,
        keys: impl Iterator<Item = [u8; 16]>,
        mut see: impl FnMut(Option<&[u8]>),
    ) -> anyhow::Result<()> {
        match self {
            Self::Resp(resp) => {
                keys.for_each(|key| resp.push(&[b"GET", &key]));
                resp.exchange(see).await?;
            }
            Self::Etcd(etcd) => {
                for key in keys {
                    see(etcd.get(&key).await?.as_deref());
                }
            }
        }
        Ok(())
    }
}

/// Gets and sets of existing keys.
#[derive(Clone, Copy)]
pub struct Load {
    pub clients: usize,
    /// Commands in one pipeline.
    pub depth: usize,
    /// The share of pipelines that read.
    pub reads: f64,
    pub keys: u64,
    /// Whether keys are drawn by Zipf's law with exponent 0.99, or evenly.
    pub zipf: bool,
    pub value: &'static [u8],
}

impl Load {
    pub const GET: Self =
        Self { clients: 256, depth: 1, reads: 1.0, keys: 100_000, zipf: false, value: &VALUE };
    pub const SET: Self = Self { reads: 0.0, ..Self::GET };

    /// Writes every key once.
    pub async fn fill(self, system: &System) -> anyhow::Result<()> {
        let (count, depth) = if system.kind == Kind::Etcd {
            (256, 1)
        } else {
            (16, (64 * VALUE.len()).div_ceil(self.value.len()))
        };
        let leader = system.leader().await?;
        let clients = Client::many(system.kind, &system.addresses[leader..=leader], count).await?;
        let next = Cell::new(0);
        let fill = async |mut client: Client| {
            while next.get() < self.keys {
                let first = next.replace(next.get() + depth as u64);
                client.set((first..next.get().min(self.keys)).map(key), self.value).await?;
            }
            anyhow::Ok(())
        };
        futures_util::future::try_join_all(clients.into_iter().map(fill)).await.map(drop)
    }

    pub async fn start(self, kind: Kind, addresses: &[SocketAddr]) -> anyhow::Result<Running> {
        let zipf = self.zipf.then(|| Zipf::new(self.keys as f64, 0.99)).transpose()?;
        let clients = Client::many(kind, addresses, self.clients).await?;
        Ok(Running::start(clients, async move |client: &mut Client, random: &mut SmallRng| {
            let reads = random.random_bool(self.reads);
            let draw = |_| match zipf {
                Some(zipf) => key(zipf.sample(random) as u64 - 1),
                None => key(random.random_range(0..self.keys)),
            };
            let keys = (0..self.depth).map(draw);
            if reads {
                let mut hits = 0;
                client
                    .get(keys, |value| {
                        hits += usize::from(value.map(<[u8]>::len) == Some(self.value.len()))
                    })
                    .await?;
                ensure!(hits == self.depth, "a key that was written is missing");
            } else {
                client.set(keys, self.value).await?;
            }
            Ok(Step { operations: self.depth as u64, timed: reads || self.reads == 0.0 })
        }))
    }

    pub async fn measure(
        self,
        method: &Method,
        system: &System,
        addresses: &[SocketAddr],
    ) -> anyhow::Result<Measure> {
        self.start(system.kind, addresses).await?.measure(method.length, system).await
    }
}

/// What one turn of a client did.
pub struct Step {
    pub operations: u64,
    /// Whether its latency counts.
    pub timed: bool,
}

/// Clients that repeat their step until they are measured or dropped.
pub struct Running {
    clients: JoinSet<anyhow::Result<()>>,
    tally: Rc<RefCell<Tally>>,
}

#[derive(Default)]
struct Tally {
    stopped: bool,
    operations: u64,
    latencies: Vec<Duration>,
}

pub struct Measure {
    pub per_second: f64,
    /// Operations for each second of CPU time that the system's processes took.
    pub per_cpu_second: f64,
    latencies: Vec<Duration>,
}

impl Running {
    pub fn start<C: 'static>(
        clients: Vec<C>,
        step: impl AsyncFn(&mut C, &mut SmallRng) -> anyhow::Result<Step> + Clone + 'static,
    ) -> Self {
        let mut running = Self { clients: JoinSet::new(), tally: Rc::default() };
        for (seed, mut client) in (0..).zip(clients) {
            let (step, tally) = (step.clone(), Rc::clone(&running.tally));
            running.clients.spawn_local(async move {
                let (mut random, mut since) = (SmallRng::seed_from_u64(seed), Instant::now());
                while !tally.borrow().stopped {
                    let Step { operations, timed } = step(&mut client, &mut random).await?;
                    let (now, tally) = (Instant::now(), &mut *tally.borrow_mut());
                    tally.operations += operations;
                    tally.latencies.extend(timed.then(|| now - since));
                    since = now;
                }
                Ok(())
            });
        }
        running
    }

    pub async fn measure(self, length: Duration, system: &System) -> anyhow::Result<Measure> {
        self.during(system, async {
            tokio::time::sleep(length).await;
            Ok(())
        })
        .await
    }

    /// Warms up, then measures for as long as `event` takes.
    pub async fn during(
        mut self,
        system: &System,
        event: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<Measure> {
        tokio::time::sleep(WARM_UP).await;
        self.tally.take();
        let (start, cpu) = (Instant::now(), system.cpu()?);
        event.await?;
        let (elapsed, cpu) = (start.elapsed(), system.cpu()? - cpu);
        let Tally { operations, mut latencies, .. } =
            self.tally.replace(Tally { stopped: true, ..Tally::default() });
        while let Some(outcome) = self.clients.join_next().await {
            outcome??;
        }
        ensure!(operations > 0, "nothing was answered");
        latencies.sort_unstable();
        let operations = operations as f64;
        Ok(Measure {
            per_second: operations / elapsed.as_secs_f64(),
            per_cpu_second: operations / cpu.as_secs_f64(),
            latencies,
        })
    }
}

impl Measure {
    /// The latency in milliseconds that this share of the timed steps stayed within.
    pub fn latency_ms(&self, share: f64) -> f64 {
        let position = (self.latencies.len().saturating_sub(1) as f64 * share) as usize;
        self.latencies.get(position).map_or(f64::NAN, |latency| latency.as_secs_f64() * 1e3)
    }
}

/// Measurements of Trilease and of a peer, taken in turns.
pub struct Pairs(Vec<[Measure; 2]>);

impl Pairs {
    pub async fn take(
        method: &Method,
        mut ours: impl AsyncFnMut() -> anyhow::Result<Measure>,
        mut theirs: impl AsyncFnMut() -> anyhow::Result<Measure>,
    ) -> anyhow::Result<Self> {
        let mut pairs = Vec::new();
        for _ in 0..method.rounds {
            pairs.push([ours().await?, theirs().await?]);
        }
        Ok(Self(pairs))
    }

    /// One load on both, with its clients spread over each one's given addresses.
    pub async fn of(
        method: &Method,
        load: Load,
        ours: (&System, &[SocketAddr]),
        theirs: (&System, &[SocketAddr]),
    ) -> anyhow::Result<Self> {
        Self::take(
            method,
            async || load.measure(method, ours.0, ours.1).await,
            async || load.measure(method, theirs.0, theirs.1).await,
        )
        .await
    }

    /// Trilease's median of a figure, then the peer's.
    pub fn medians(&self, figure: impl Fn(&Measure) -> f64) -> [f64; 2] {
        [0, 1].map(|side| median(self.0.iter().map(|pair| figure(&pair[side])).collect()))
    }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}
