use std::fs;
use std::net::TcpListener;

use redis::Commands;
use trilease_wire::Slot;

use super::{FIRST, at, exchange};
use crate::harness::{Cluster, Ports, fails, succeeds, trilease};

#[test]
fn a_mistake_in_the_settings_is_named_with_its_line() {
    let cluster = Cluster::init(None);
    let file = cluster.dir(FIRST).join("trilease.toml");
    let text = fs::read_to_string(&file).unwrap();
    for (from, to, cause) in [
        ("slot = 0", "slot = 3", "slot"),
        ("promise_ms = 500", "promise_ms = 5", "a promise must last"),
        ("members = [\"127.0.0.1:", "members = [\"127.0.0.1/", "is not like"),
        ("http = \"127.0.0.1", "http = \"db1", "not an IP address with a port"),
        ("tls = false", "tls = no", "tls = no"),
        ("names = []", "names = [\"a b\"]", "not a host name"),
        ("drain_ms = 0", "drain = 0", "unknown field"),
    ] {
        fs::write(&file, text.replace(from, to)).unwrap();
        let line = 1 + text.lines().position(|line| line.starts_with(from)).unwrap();
        for expected in [format!("line {line},").as_str(), cause] {
            fails(trilease(["run"]).arg(cluster.dir(FIRST)), expected);
        }
    }
    fs::write(&file, text).unwrap();
    for name in ["TRILEASE_LISTEN_REDIS", "TRILEASE_LISTEN_RESP"] {
        fails(trilease(["run"]).arg(cluster.dir(FIRST)).env(name, "7379"), name);
    }
    fs::write(cluster.dir(FIRST).join("secrets/users.toml"), "[app]\nrole = \"boss\"").unwrap();
    fails(trilease(["run"]).arg(cluster.dir(FIRST)), "users.toml: line 2");
}

#[test]
fn variables_override_the_file_and_members_may_be_names() {
    let (mut cluster, elsewhere) = (Cluster::init(None), Ports::claim());
    let members = Slot::ALL.map(|slot| format!("localhost:{}", cluster.port(slot) + 20)).join(",");
    let http = format!("127.0.0.1:{}", elsewhere.first);
    let members = ("TRILEASE_CLUSTER_MEMBERS", members.as_str());
    cluster.run_with(FIRST, &[members, ("TRILEASE_LISTEN_HTTP", &http)]);
    FIRST.peers().into_iter().for_each(|slot| cluster.run_with(slot, &[members]));
    cluster.await_hot();
    assert!(exchange(elsewhere.first, "GET /readyz HTTP/1.0\r\n\r\n").ends_with("\nready\n"));
    assert_eq!(cluster.connect(FIRST).incr("n", 1), Ok(1));
}

#[test]
fn a_cluster_runs_on_ipv6() {
    if TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    }
    let init = trilease(["init", "--secure", "--host=::1", "--host=::1", "--host=[::1]"]);
    let mut cluster = Cluster::made_by(init, None);
    Slot::ALL.into_iter().for_each(|slot| cluster.run(slot));
    succeeds(&mut at(&cluster, FIRST, "status --wait 60"));
    assert_eq!(succeeds(&mut at(&cluster, FIRST, "call INCR n")), "1\n");
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(succeeds(&mut trilease(["completions", shell])).contains("rejoin"));
    }
}

#[test]
fn the_manual_has_every_command() {
    let (help, manual) =
        (succeeds(&mut trilease(["help"])), include_str!("../../../docs/operations.md"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(manual.contains(&format!("| `{name}")), "{name}");
    }
}
