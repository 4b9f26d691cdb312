//! Three silos in one process, for development, examples and tests.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use trilease_wire::Slot;

use crate::directory::{DEFAULT_PORT, Ports, SetupError, SiloDirectory, init, silo_paths};
use crate::node::Node;

/// A whole cluster on 127.0.0.1.
pub struct LocalCluster {
    nodes: Vec<Node>,
}

impl LocalCluster {
    /// Starts the cluster that is kept in `root`, or a new one there, on `ports` or else on free ones.
    pub async fn start(root: &Path, ports: Option<Ports>) -> Result<Self, SetupError> {
        let mut cluster = Self { nodes: Vec::new() };
        for directory in Self::prepare(root, ports).await? {
            match Node::start(&directory).await {
                Ok(node) => cluster.nodes.push(node),
                Err(error) => {
                    cluster.stop().await;
                    return Err(error);
                }
            }
        }
        Ok(cluster)
    }

    /// The three directories in `root`, made if need be, and set to these ports for this run.
    pub async fn prepare(
        root: &Path,
        ports: Option<Ports>,
    ) -> Result<Vec<SiloDirectory>, SetupError> {
        let layout = ports.map_or(Ports::new(DEFAULT_PORT), Ok)?;
        let paths = silo_paths(root);
        let mut directories = if paths[0].exists() {
            paths.into_iter().map(SiloDirectory::open).collect::<Result<_, _>>()?
        } else {
            init(root, &layout.into()).await?
        };
        let mut listens = Slot::ALL.map(|slot| layout.listen(Ipv4Addr::LOCALHOST.into(), slot));
        if ports.is_none() {
            // Peers must know each other's QUIC ports beforehand, so all three are held until each is known.
            let any = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
            let failed = |cause| SetupError::Listen { address: any, cause };
            let mut held = Vec::new();
            for listen in &mut listens {
                let socket = UdpSocket::bind(any).map_err(failed)?;
                (listen.redis, listen.http, listen.quic) =
                    (any, any, socket.local_addr().map_err(failed)?);
                held.push(socket);
            }
        }
        for (directory, listen) in directories.iter_mut().zip(&listens) {
            directory.settings.listen = listen.clone();
            directory.settings.cluster.members =
                listens.clone().map(|listen| listen.quic.to_string());
        }
        Ok(directories)
    }

    /// The silos, by slot.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn into_nodes(self) -> [Node; 3] {
        self.nodes.try_into().unwrap_or_else(|_| unreachable!("a start gives all three or fails"))
    }

    /// Waits until all three are hot. They answer correctly before that too.
    pub async fn hot(&self) {
        while !self.nodes.iter().all(|node| node.silo().status().is_hot()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Stops all three.
    pub async fn stop(self) {
        futures_util::future::join_all(self.nodes.into_iter().map(Node::stop)).await;
    }
}
