//! The systems under test, as processes that end when their owner is dropped.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, ensure};
use rand::RngExt;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use trilease::directory::{HTTP_OFFSET, SiloDirectory};
use trilease::ledger::Token;

use crate::Method;
use crate::etcd::Etcd;
use crate::resp::Resp;

const START_TIMEOUT: Duration = Duration::from_secs(120);

const DURABLE: [&str; 6] =
    ["--appendonly", "yes", "--appendfsync", "always", "--repl-diskless-sync-delay", "0"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Trilease,
    Valkey,
    Etcd,
}

pub struct System {
    pub kind: Kind,
    /// Each node's client port.
    pub addresses: Vec<SocketAddr>,
    pub directory: TempDir,
    nodes: Vec<Node>,
}

struct Node {
    command: Command,
    process: Option<Child>,
}

/// The first of 30 free ports, below the range that the kernel hands out.
pub fn free_ports() -> u16 {
    let free =
        |port| TcpListener::bind(local(port)).is_ok() && UdpSocket::bind(local(port)).is_ok();
    let mut firsts = std::iter::repeat_with(|| rand::rng().random_range(10_000..30_000));
    firsts.find(|first| (*first..first + 30).all(free)).expect("the search is endless")
}

fn local(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Polls until `ready` says so. An error means not yet.
pub async fn until(
    what: &str,
    mut ready: impl AsyncFnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let poll = async {
        while !ready().await.unwrap_or(false) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(START_TIMEOUT, poll).await.with_context(|| format!("never {what}"))
}

impl System {
    fn new(kind: Kind, count: u16) -> io::Result<(Self, u16)> {
        // On the build's disk, since the temporary directory may be in memory.
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let port = free_ports();
        Ok((
            Self {
                kind,
                addresses: (port..port + count).map(local).collect(),
                directory,
                nodes: Vec::new(),
            },
            port,
        ))
    }

    /// Three silos with default settings, all hot.
    pub async fn trilease(method: &Method) -> anyhow::Result<Self> {
        Self::trilease_with(method, |_| Ok(())).await
    }

    /// As [`System::trilease`], after `edit` has changed what `init` wrote.
    pub async fn trilease_with(
        method: &Method,
        edit: impl FnOnce(&Path) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        let (mut system, port) = Self::new(Kind::Trilease, 3)?;
        let mut init = Command::new(&method.trilease);
        init.arg("init").arg(system.directory.path()).args(["--port", &port.to_string()]);
        ensure!(init.stdout(Stdio::null()).status()?.success(), "`trilease init` failed");
        edit(system.directory.path())?;
        for slot in 0..3 {
            let mut run = Command::new(&method.trilease);
            run.arg("run").arg(system.directory.path().join(format!("silo{slot}")));
            system.add(run)?;
        }
        system.ready().await?;
        Ok(system)
    }

    /// One Valkey that keeps nothing on disk.
    pub async fn valkey() -> anyhow::Result<Self> {
        Self::valkeys(1, &[], None).await
    }

    /// A primary and two replicas, each syncing its append-only file before it answers.
    pub async fn durable_valkey() -> anyhow::Result<Self> {
        Self::valkeys(3, &DURABLE, None).await
    }

    /// The same, with a certificate and a key that are laid out as in a silo's directory.
    pub async fn durable_valkey_with_tls(files: &Path) -> anyhow::Result<Self> {
        Self::valkeys(3, &DURABLE, Some(files)).await
    }

    async fn valkeys(count: u16, options: &[&str], tls: Option<&Path>) -> anyhow::Result<Self> {
        let (mut system, first) = Self::new(Kind::Valkey, count)?;
        let plain = |port: u16| (port + if tls.is_some() { 10 } else { 0 }).to_string();
        for port in first..first + count {
            let data = system.directory.path().join(port.to_string());
            fs::create_dir(&data)?;
            let mut run = Command::new("valkey-server");
            run.args(["--bind", "127.0.0.1", "--save", "", "--port", &plain(port), "--dir"])
                .arg(data)
                .args(options);
            if let Some(files) = tls {
                run.args(["--tls-auth-clients", "no", "--tls-port", &port.to_string()]);
                run.arg("--tls-cert-file").arg(files.join("server.pem"));
                run.arg("--tls-key-file").arg(files.join("secrets/server.key"));
            }
            if port != first {
                run.args(["--replicaof", "127.0.0.1", &plain(first)]);
            }
            system.add(run)?;
        }
        system.ready().await?;
        Ok(system)
    }

    /// Three etcd members with default settings.
    pub async fn etcd() -> anyhow::Result<Self> {
        let (mut system, first) = Self::new(Kind::Etcd, 3)?;
        let url = |port: u16| format!("http://{}", local(port));
        let members = [0, 1, 2].map(|n| format!("m{n}={}", url(first + 10 + n))).join(",");
        for n in 0..3 {
            let (client, peer) = (url(first + n), url(first + 10 + n));
            let mut run = Command::new("etcd");
            run.args(["--name", &format!("m{n}"), "--initial-cluster", &members])
                .args(["--listen-client-urls", &client, "--advertise-client-urls", &client])
                .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
                .arg("--data-dir")
                .arg(system.directory.path().join(format!("m{n}")));
            system.add(run)?;
        }
        system.ready().await?;
        Ok(system)
    }

    fn add(&mut self, mut command: Command) -> anyhow::Result<()> {
        let log =
            fs::File::create(self.directory.path().join(format!("{}.log", self.nodes.len())))?;
        command.stdout(log.try_clone()?).stderr(log);
        self.nodes.push(Node { command, process: None });
        self.start(self.nodes.len() - 1)
    }

    /// A silo's HTTP address. The nodes take turns for numbers past the last.
    pub fn http(&self, node: usize) -> SocketAddr {
        local(self.addresses[node % 3].port() + HTTP_OFFSET)
    }

    /// The token of the ledger's first administrator.
    pub fn token(&self) -> anyhow::Result<Token> {
        Ok(SiloDirectory::open(self.directory.path().join("silo0"))?.administrator_token()?)
    }

    pub fn start(&mut self, node: usize) -> anyhow::Result<()> {
        let Node { command, process } = &mut self.nodes[node];
        *process = Some(
            command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?,
        );
        Ok(())
    }

    pub fn kill(&mut self, node: usize) {
        if let Some(mut process) = self.nodes[node].process.take() {
            drop(process.kill().and_then(|()| process.wait()));
        }
    }

    pub fn signal(&self, node: usize, signal: Signal) -> anyhow::Result<()> {
        let process = self.nodes[node].process.as_ref().context("the node is not running")?;
        Ok(kill_process(Pid::from_child(process), signal)?)
    }

    /// The client ports of the nodes that are running.
    pub fn running(&self) -> Vec<SocketAddr> {
        let nodes = self.nodes.iter().zip(&self.addresses);
        nodes.filter(|(node, _)| node.process.is_some()).map(|(_, address)| *address).collect()
    }

    pub async fn info(&self, node: usize) -> anyhow::Result<String> {
        let info = Resp::connect(self.addresses[node]).await?.call(&[b"INFO"]).await?;
        Ok(String::from_utf8(info.unwrap_or_default())?)
    }

    /// Waits until all nodes are up at once: for Trilease, hot.
    pub async fn ready(&self) -> anyhow::Result<()> {
        until("became ready", async || {
            for (node, address) in self.addresses.iter().enumerate() {
                let ready = match self.kind {
                    Kind::Trilease => self.info(node).await?.contains("trilease_state:hot"),
                    Kind::Valkey => self.info(node).await?.contains(if node == 0 {
                        "role:master"
                    } else {
                        "master_link_status:up"
                    }),
                    Kind::Etcd => Etcd::connect(*address).await?.get(b"absent").await?.is_none(),
                };
                ensure!(ready, "not yet");
            }
            Ok(true)
        })
        .await
    }

    /// A silo's local reads so far, and its barrier reads.
    pub async fn reads(&self, node: usize) -> anyhow::Result<[f64; 2]> {
        let info = self.info(node).await?;
        let field = |name: &str| {
            anyhow::Ok(
                info.lines()
                    .find_map(|line| line.strip_prefix(name))
                    .context("INFO lacks a line")?
                    .parse()?,
            )
        };
        Ok([field("trilease_local_reads:")?, field("trilease_barrier_reads:")?])
    }

    /// The node that orders writes.
    pub async fn leader(&self) -> anyhow::Result<usize> {
        for (node, address) in self.addresses.iter().enumerate() {
            let leads = match self.kind {
                Kind::Trilease => self.info(node).await?.contains("trilease_role:leader"),
                Kind::Valkey => node == 0,
                Kind::Etcd => Etcd::connect(*address).await?.leads().await?,
            };
            if leads {
                return Ok(node);
            }
        }
        anyhow::bail!("there is no leader")
    }

    fn proc_files(&self, name: &str) -> io::Result<Vec<String>> {
        let processes = self.nodes.iter().filter_map(|node| node.process.as_ref());
        processes
            .map(|process| fs::read_to_string(format!("/proc/{}/{name}", process.id())))
            .collect()
    }

    /// The user and system time of all its processes so far.
    pub fn cpu(&self) -> io::Result<Duration> {
        let ticks = |stat: &String| -> u64 {
            let fields = stat.rsplit_once(") ").map_or("", |(_, fields)| fields).split(' ');
            fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum()
        };
        // Linux reports these in hundredths of a second.
        Ok(Duration::from_millis(10 * self.proc_files("stat")?.iter().map(ticks).sum::<u64>()))
    }

    /// The resident bytes of its largest process.
    pub fn resident(&self) -> io::Result<u64> {
        let kibibytes = |status: &String| {
            status.split("VmRSS:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok()
        };
        Ok(1024 * self.proc_files("status")?.iter().filter_map(kibibytes).max().unwrap_or(0))
    }
}

impl Drop for System {
    fn drop(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.kill(node));
    }
}
