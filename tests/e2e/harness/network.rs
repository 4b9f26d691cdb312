use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use trilease_wire::Slot;

use super::{succeeds, wait_until};

/// Set for the copy of a test that runs in a network namespace of its own.
const ISOLATED: &str = "TRILEASE_TEST_ISOLATED";

/// No interface has this address, so frames sent to it vanish without an error.
const NOWHERE: &str = "02:00:00:00:00:ff";

/// A network namespace for each silo, bridged to the test's own.
///
/// The namespaces have no names, so they end with their processes, and the host's network is never
/// touched.
pub struct Network {
    /// Each holds a namespace open until its input closes.
    holders: [Child; 3],
}

impl Network {
    /// Runs the calling test again in a new namespace, where it gets the network. The first run
    /// gets `None`, after the second has passed or been skipped.
    pub fn isolate() -> Option<Self> {
        if env::var_os(ISOLATED).is_some() {
            return Some(Self::build());
        }
        let test = thread::current().name().unwrap().to_owned();
        let probe =
            Command::new("unshare").args(["--net", "ip", "link", "add", "type", "veth"]).output();
        if !probe.is_ok_and(|probe| probe.status.success()) {
            // Past the test runner's capture, so that the skip is seen.
            let note = format!("skipped {test}: network namespaces need root, unshare and ip\n");
            io::stderr().write_all(note.as_bytes()).unwrap();
            return None;
        }
        let mut again = Command::new("unshare");
        again.arg("--net").arg(env::current_exe().unwrap()).args(["--exact", &test]);
        let output = again.env(ISOLATED, "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
        None
    }

    pub fn address(slot: Slot) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, 10 + slot.index() as u8)
    }

    /// `command`, as run in the silo's namespace.
    pub fn inside(&self, slot: Slot, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.arg(format!("--net={}", namespace_of(&self.holders[slot.index()])));
        inside.arg(command.get_program()).args(command.get_args());
        inside
    }

    /// Silently loses all that `from` sends to `to`. Clients still reach both.
    pub fn cut(&self, from: Slot, to: Slot) {
        self.direct(from, to, NOWHERE);
    }

    /// Loses all that passes between the two.
    pub fn separate(&self, one: Slot, other: Slot) {
        self.cut(one, other);
        self.cut(other, one);
    }

    /// Mends every cut.
    pub fn heal(&self) {
        Slot::ALL.into_iter().for_each(|slot| self.introduce(slot));
    }

    fn build() -> Self {
        for line in
            ["link set lo up", "link add hub up type bridge", "addr add 10.77.0.1/24 dev hub"]
        {
            succeeds(&mut ip(line));
        }
        let own = fs::read_link("/proc/self/ns/net").unwrap();
        let holders = Slot::ALL.map(|_| {
            let mut hold = Command::new("unshare");
            hold.args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap()
        });
        let network = Self { holders };
        for (slot, holder) in Slot::ALL.into_iter().zip(&network.holders) {
            wait_until("a namespace", || fs::read_link(namespace_of(holder)).unwrap() != own);
            let peer = format!("eth0 address {} netns {}", hardware_address(slot), holder.id());
            succeeds(&mut ip(&format!(
                "link add silo{slot} up master hub type veth peer name {peer}"
            )));
            network.run_ip(slot, &format!("addr add {}/24 dev eth0", Self::address(slot)));
            network.run_ip(slot, "link set eth0 up");
            network.introduce(slot);
        }
        network
    }

    /// With fixed neighbours, a cut one way cannot spread to the other through address resolution.
    fn introduce(&self, slot: Slot) {
        for peer in slot.peers() {
            self.direct(slot, peer, &hardware_address(peer));
        }
    }

    fn direct(&self, from: Slot, to: Slot, hardware: &str) {
        let to = Self::address(to);
        self.run_ip(from, &format!("neigh replace {to} lladdr {hardware} nud permanent dev eth0"));
    }

    fn run_ip(&self, slot: Slot, line: &str) {
        succeeds(&mut self.inside(slot, &ip(line)));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes a holder's input first.
        self.holders.iter_mut().for_each(|holder| drop(holder.wait()));
    }
}

fn namespace_of(holder: &Child) -> String {
    format!("/proc/{}/ns/net", holder.id())
}

fn hardware_address(slot: Slot) -> String {
    format!("02:00:00:00:00:1{slot}")
}

fn ip(line: &str) -> Command {
    let mut ip = Command::new("ip");
    ip.args(line.split(' '));
    ip
}
