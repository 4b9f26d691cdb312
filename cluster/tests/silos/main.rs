//! Three silos in one process, on real sockets and files.

mod cache;
mod erasure;
mod formats;
mod ledger;
mod operator;

use std::net::UdpSocket;
use std::time::Duration;

use tempfile::TempDir;
use trilease_cluster::host::Host;
use trilease_cluster::{
    DEFAULT_PROMISE, Fault, Founding, Member, Operation, Refusal, Silo, SiloConfig,
};
use trilease_keyspace::{Batch, Command, Origin, Request};

struct Cluster {
    configs: [SiloConfig; 3],
    directories: [TempDir; 3],
    silos: Vec<Silo>,
    /// Held until their silos start, so that no other test takes them.
    ports: Vec<UdpSocket>,
}

/// Generous, so that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never {what}"));
}

/// Sets a key, retrying until that is acknowledged.
async fn set(silo: &Silo, key: &str, value: &[u8]) {
    let mut batch = Batch::new(Origin::default());
    batch.push(Command::named(b"set").unwrap(), Request::from_iter([key.as_bytes(), value]).args());
    let operation = Operation::Keys(batch.into_bytes().into());
    let write = async {
        loop {
            if let Ok(applied) = silo.propose(operation.clone()).await.unwrap().await {
                return applied.reply;
            }
        }
    };
    assert_eq!(tokio::time::timeout(PATIENCE, write).await.unwrap(), b"+OK\r\n");
}

impl Cluster {
    async fn start() -> Self {
        let mut cluster = Self::found(|_| {});
        cluster.create_all().await;
        cluster.run_all().await;
        cluster
    }

    /// Three configurations, on free ports, and three empty directories.
    fn found(adjust: fn(&mut SiloConfig)) -> Self {
        let directories = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let sockets = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let members = sockets.each_ref().map(|socket| socket.local_addr().unwrap());
        let members = members.map(|listen| Member { address: listen.to_string(), listen });
        let mut configs =
            Founding::new(&Host::system("."), &members, DEFAULT_PROMISE).unwrap().silos;
        configs.iter_mut().for_each(|config| config.snapshot_after = 20_000);
        configs.iter_mut().for_each(adjust);
        Self { configs, directories, silos: Vec::new(), ports: sockets.into() }
    }

    async fn create_all(&self) {
        for slot in 0..3 {
            Silo::create(&self.host(slot), &self.configs[slot]).await.unwrap();
        }
    }

    async fn run_all(&mut self) {
        for slot in 0..3 {
            drop(self.ports.remove(0));
            self.silos.push(self.run(slot).await.unwrap());
        }
        self.settle().await;
    }

    fn host(&self, slot: usize) -> Host {
        Host::system(self.directories[slot].path())
    }

    async fn run(&self, slot: usize) -> Result<Silo, Fault> {
        Silo::start(self.host(slot), self.configs[slot].clone()).await
    }

    async fn settle(&self) {
        eventually("hot and equal", || {
            self.silos
                .iter()
                .all(|silo| silo.status().is_hot() && silo.digest() == self.silos[0].digest())
        })
        .await;
    }

    fn keys(&self) -> Vec<u64> {
        self.silos.iter().map(|silo| silo.status().keys).collect()
    }

    /// Writes enough for several snapshots, so that the start of the log is gone.
    async fn fill(&self, slot: usize) {
        for round in 0..200 {
            set(&self.silos[slot], &format!("key{}", round % 10), &[round; 1000]).await;
        }
    }

    async fn stop(self) {
        futures_util::future::join_all(self.silos.iter().map(Silo::stop)).await;
    }
}

#[tokio::test]
async fn a_silo_that_missed_the_log_catches_up_and_all_survive_a_restart() {
    let mut cluster = Cluster::start().await;
    cluster.silos[2].stop().await;
    cluster.fill(1).await;
    set(&cluster.silos[0], "large", &vec![7; 5 << 20]).await;
    cluster.silos[2] = cluster.run(2).await.unwrap();
    cluster.settle().await;
    assert_eq!(cluster.keys(), [11; 3]);

    for slot in 0..3 {
        cluster.silos[slot].stop().await;
    }
    for slot in 0..3 {
        cluster.silos[slot] = cluster.run(slot).await.unwrap();
    }
    cluster.settle().await;
    assert_eq!(cluster.keys(), [11; 3]);
    cluster.stop().await;
}

#[tokio::test]
async fn a_wiped_silo_is_refused_until_it_rejoins_and_then_it_votes() {
    let mut cluster = Cluster::start().await;
    assert!(matches!(cluster.run(1).await, Err(Fault::Locked)));
    cluster.fill(0).await;
    cluster.silos[1].stop().await;

    cluster.directories[1] = tempfile::tempdir().unwrap();
    assert!(matches!(cluster.run(1).await, Err(Fault::Refused(Refusal::Wiped))));
    Silo::create(&cluster.host(1), &cluster.configs[1]).await.unwrap();
    let outcome = cluster.run(1).await.unwrap().stopped().await;
    assert!(matches!(outcome, Err(Fault::Refused(Refusal::Wiped))), "{outcome:?}");

    cluster.directories[1] = tempfile::tempdir().unwrap();
    Silo::create_replacement(&cluster.host(1), &cluster.configs[1]).await.unwrap();
    cluster.silos[1] = cluster.run(1).await.unwrap();
    cluster.settle().await;
    cluster.silos[0].stop().await;
    set(&cluster.silos[1], "after", b"rejoining").await;
    assert_eq!(cluster.silos[1].status().keys, 11);
    cluster.stop().await;
}
