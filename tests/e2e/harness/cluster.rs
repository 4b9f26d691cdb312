use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use redis::{Client, Connection, RedisResult};
use rustix::process::{Signal, WaitOptions, waitpid};
use tempfile::TempDir;
use trilease_wire::Slot;

use super::{Network, PATIENCE, Ports, Process, succeeds, trilease, wait_for, wait_until};

/// Three silo directories, and a process for each that runs. Dropping it kills and removes them.
pub struct Cluster {
    processes: [Option<Process>; 3],
    network: Option<Network>,
    ports: Ports,
    root: TempDir,
}

impl Cluster {
    /// Three running silos on loopback, all hot.
    pub fn start() -> Self {
        Self::init(None).running()
    }

    /// What `trilease init` writes, for loopback or for `network`. Nothing runs yet.
    pub fn init(network: Option<Network>) -> Self {
        Self::made_by(trilease(["init"]), network)
    }

    /// As [`Cluster::init`] on loopback, with TLS and a password.
    pub fn secure() -> Self {
        Self::made_by(trilease(["init", "--secure"]), None)
    }

    /// What a command writes that takes `--port`, `--host` and a directory, as `init` does.
    pub fn made_by(mut init: Command, network: Option<Network>) -> Self {
        let (root, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
        init.args(["--port", &ports.first.to_string()]);
        if network.is_some() {
            init.args(Slot::ALL.map(|slot| format!("--host={}", Network::address(slot))));
        }
        succeeds(init.arg(root.path()));
        Self { processes: [None, None, None], network, ports, root }
    }

    /// Runs all three, and waits until they are hot.
    pub fn running(mut self) -> Self {
        Slot::ALL.into_iter().for_each(|slot| self.run(slot));
        self.await_hot();
        self
    }

    pub fn dir(&self, slot: Slot) -> PathBuf {
        self.root.path().join(format!("silo{slot}"))
    }

    /// The silo's Redis port. Its HTTP port is ten above.
    pub fn port(&self, slot: Slot) -> u16 {
        self.ports.first + slot.index() as u16
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("this cluster is on loopback")
    }

    /// Starts the silo's process, and does not wait for it.
    pub fn run(&mut self, slot: Slot) {
        self.run_with(slot, &[]);
    }

    /// As [`Cluster::run`], with these environment variables.
    pub fn run_with(&mut self, slot: Slot, variables: &[(&str, &str)]) {
        assert!(self.processes[slot.index()].is_none(), "silo {slot} is running");
        let mut run = trilease(["run".into(), self.dir(slot)]);
        if let Some(network) = &self.network {
            run = network.inside(slot, &run);
        }
        run.envs(variables.iter().copied());
        let log = self.root.path().join(format!("silo{slot}.log"));
        self.processes[slot.index()] = Some(Process::spawn(&mut run, &log));
    }

    /// Hands over the silo's process, which is killed when it is dropped.
    pub fn take(&mut self, slot: Slot) -> Process {
        self.processes[slot.index()].take().expect("the silo is not running")
    }

    /// `kill -9`, to all of `slots` before any is waited for.
    pub fn kill(&mut self, slots: &[Slot]) {
        let processes: Vec<_> = slots.iter().map(|&slot| self.take(slot)).collect();
        processes.iter().for_each(|process| process.signal(Signal::KILL));
    }

    /// SIGTERM, and a clean exit.
    pub fn stop(&mut self, slot: Slot) {
        let mut process = self.take(slot);
        process.signal(Signal::TERM);
        assert!(process.ends().success());
    }

    /// SIGSTOP. It has taken effect when this returns.
    pub fn freeze(&self, slot: Slot) {
        self.process(slot).signal(Signal::STOP);
        waitpid(Some(self.process(slot).id()), WaitOptions::UNTRACED).unwrap();
    }

    pub fn thaw(&self, slot: Slot) {
        self.process(slot).signal(Signal::CONT);
    }

    /// The silo's address for [`connect`], with the password and the authority if it has them.
    pub fn url(&self, slot: Slot) -> String {
        match fs::read_to_string(self.dir(slot).join("secrets/password")) {
            Ok(passwords) => self.url_as(slot, "", passwords.lines().next().unwrap()),
            Err(_) => format!("redis://127.0.0.1:{}", self.port(slot)),
        }
    }

    /// As [`Cluster::url`], for a user of a secure cluster.
    pub fn url_as(&self, slot: Slot, user: &str, password: &str) -> String {
        let (host, port, authority) = (self.host(slot), self.port(slot), self.authority());
        format!("rediss://{user}:{}@{host}:{port}?ca={}", password.trim(), authority.display())
    }

    pub fn host(&self, slot: Slot) -> Ipv4Addr {
        self.network.as_ref().map_or(Ipv4Addr::LOCALHOST, |_| Network::address(slot))
    }

    /// What `init` was given: the three silos' directories, and the authorities' keys.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// What the clients of a secure cluster trust.
    pub fn authority(&self) -> PathBuf {
        self.root().join("client-ca.pem")
    }

    /// A client command, such as `["status", "--json"]`, aimed at the silo.
    pub fn command(&self, slot: Slot, args: &[&str]) -> Command {
        let mut command = trilease(args);
        command.env("TRILEASE_URL", self.url(slot)).env("TRILEASE_CA", self.authority());
        command
    }

    /// `trilease ledger WORDS`, aimed at the silo, as the administrator.
    pub fn ledger(&self, slot: Slot, words: &str) -> Command {
        let mut command = trilease(["ledger", "--dir"]);
        command.arg(self.dir(slot)).args(words.split(' '));
        command.env_remove("TRILEASE_TOKEN").env_remove("TRILEASE_LEDGER_URL");
        command
    }

    /// A connection, once the silo listens.
    pub fn connect(&self, slot: Slot) -> Connection {
        wait_for("a connection", || connect(&self.url(slot), PATIENCE).ok())
    }

    /// One line of the silo's `INFO`, if it answers.
    pub fn info(&self, slot: Slot, name: &str) -> Option<String> {
        let mut connection = connect(&self.url(slot), Duration::from_secs(2)).ok()?;
        redis::cmd("INFO").query::<redis::InfoDict>(&mut connection).ok()?.get(name)
    }

    /// Waits until all three are hot.
    #[track_caller]
    pub fn await_hot(&self) {
        self.await_state(&Slot::ALL, "hot");
    }

    /// Waits until all of `slots` are `hot`, or `cold`.
    #[track_caller]
    pub fn await_state(&self, slots: &[Slot], state: &str) {
        wait_until(&format!("{slots:?} to be {state}"), || {
            slots.iter().all(|&slot| self.info(slot, "trilease_state").as_deref() == Some(state))
        });
    }

    /// The leader, once exactly one silo says that it is.
    pub fn leader(&self) -> Slot {
        let leads = |&slot: &Slot| self.info(slot, "trilease_role").as_deref() == Some("leader");
        wait_for("one leader", || match Vec::from_iter(Slot::ALL.into_iter().filter(leads))[..] {
            [leader] => Some(leader),
            _ => None,
        })
    }

    pub fn follower(&self) -> Slot {
        self.leader().peers()[0]
    }

    pub fn process(&self, slot: Slot) -> &Process {
        self.processes[slot.index()].as_ref().expect("the silo is not running")
    }
}

/// A connection that waits `timeout` to be made, and as long for each reply.
pub fn connect(url: &str, timeout: Duration) -> RedisResult<Connection> {
    let client = match url.split_once("?ca=") {
        None => Client::open(url)?,
        Some((url, authority)) => {
            let root_cert = Some(fs::read(authority)?);
            Client::build_with_tls(url, redis::TlsCertificates { client_tls: None, root_cert })?
        }
    };
    let connection = client.get_connection_with_timeout(timeout)?;
    connection.set_read_timeout(Some(timeout))?;
    Ok(connection)
}
