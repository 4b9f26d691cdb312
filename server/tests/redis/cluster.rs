//! Three silos with their front ends.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use trilease_cluster::host::Host;
use trilease_cluster::{Founding, Member, Silo};
use trilease_server::{Access, RedisServer};

use crate::eventually;
use crate::resp::Client;

/// Short, since a new cluster serves nothing for a little longer than this.
const PROMISE: Duration = Duration::from_millis(200);

pub struct Cluster {
    pub addresses: Vec<SocketAddr>,
    pub silos: Vec<Silo>,
    runtime: Runtime,
    _data: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with_access(Access::open)
    }

    pub fn with_access(access: impl Fn() -> Access) -> Self {
        let (runtime, data) = (Runtime::new().unwrap(), TempDir::new().unwrap());
        let (mut addresses, mut silos) = (Vec::new(), Vec::new());
        runtime.block_on(async {
            let hosts = ["0", "1", "2"].map(|name| {
                std::fs::create_dir(data.path().join(name)).unwrap();
                Host::system(data.path().join(name))
            });
            let reserved = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
            let listens = reserved.iter().map(|socket| socket.local_addr().unwrap());
            let members: Vec<_> =
                listens.map(|listen| Member { address: listen.to_string(), listen }).collect();
            let founding = Founding::new(&hosts[0], &members, PROMISE).unwrap();
            for ((host, config), port) in hosts.into_iter().zip(founding.silos).zip(reserved) {
                Silo::create(&host, &config).await.unwrap();
                drop(port);
                let silo = Silo::start(host, config).await.unwrap();
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                addresses.push(listener.local_addr().unwrap());
                tokio::spawn(accept(listener, RedisServer::new(silo.clone(), access())));
                silos.push(silo);
            }
        });
        eventually(|| silos.iter().all(|silo| silo.status().is_hot()));
        Self { addresses, silos, runtime, _data: data }
    }

    pub fn connect(&self, slot: usize) -> Client {
        Client::connect(self.addresses[slot % 3])
    }

    /// One client for each silo.
    pub fn clients(&self) -> [Client; 3] {
        [0, 1, 2].map(|slot| self.connect(slot))
    }

    pub fn stop(&self, slot: usize) {
        self.runtime.block_on(self.silos[slot].stop());
    }
}

async fn accept(listener: TcpListener, server: RedisServer) {
    while let Ok((stream, peer)) = listener.accept().await {
        let server = server.clone();
        stream.set_nodelay(true).unwrap();
        tokio::spawn(async move { server.serve(stream, peer).await });
    }
}
