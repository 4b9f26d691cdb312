//! The command line, and what it says when it is misused.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::Value;
use trilease_wire::Slot;

use crate::harness::{Cluster, Ports, Process, fails, succeeds, trilease, wait_for, wait_until};

#[test]
fn dev_says_what_to_try_and_keeps_its_keys_between_runs() {
    let (root, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
    let dev = || {
        let mut dev = trilease(["dev", "--port", &ports.first.to_string(), "--dir"]);
        let dev = Process::spawn(dev.arg(root.path().join("dev")), &root.path().join("output"));
        wait_until("the greeting", || dev.output().contains("Ctrl-C"));
        dev
    };
    let suggestions = |dev: &Process| {
        let output = dev.output();
        let lines =
            output.lines().filter_map(|line| line.split_once(env!("CARGO_BIN_EXE_trilease")));
        Vec::from_iter(lines.map(|(_, args)| trilease(args.split_whitespace())))
    };

    let mut first = dev();
    let answers = Vec::from_iter(suggestions(&first).iter_mut().map(succeeds));
    assert_eq!(answers[..2], ["OK\n", "42\n"]);
    assert!(answers[2].contains("leader"), "{}", answers[2]);
    first.signal(Signal::INT);
    assert!(first.ends().success());

    let second = dev();
    assert_eq!(succeeds(&mut suggestions(&second)[1]), "42\n");
}

#[test]
fn init_refuses_anything_but_three_hosts_before_it_makes_a_file() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("cluster");
    for count in [1, 2, 4] {
        let hosts = (1..=count).map(|host| format!("--host=127.0.0.{host}"));
        fails(trilease(["init"]).arg(&dir).args(hosts), "three");
    }
    fails(trilease(["init", "--host=a b", "--host=c", "--host=d"]).arg(&dir), "\"a b\"");
    fails(trilease(["init", "--port=65530"]).arg(&dir), "port must be");
    assert!(!dir.exists());
}

#[test]
fn init_never_overwrites_a_cluster() {
    let cluster = Cluster::init(None);
    let dir = cluster.dir(Slot::ALL[0]);
    let key = || fs::read(dir.join("secrets/peer.key")).unwrap();
    let before = key();
    fails(trilease(["init"]).arg(dir.parent().unwrap()), "already exists");
    assert_eq!(key(), before);
}

#[test]
fn run_names_what_is_wrong_with_its_directory() {
    let cluster = Cluster::init(None);
    let dir = cluster.dir(Slot::ALL[0]);
    fails(trilease(["run"]).arg(dir.parent().unwrap()), "siloN");

    let taken = TcpListener::bind(("127.0.0.1", cluster.port(Slot::ALL[0]))).unwrap();
    fails(trilease(["run"]).arg(&dir), &taken.local_addr().unwrap().to_string());
    drop(taken);

    for (file, from, to, cause) in [
        ("trilease.toml", "promise_ms =", "promise_millis =", "promise_millis"),
        ("trilease.toml", "members = [", "members = [\"127.0.0.1:1\", ", "exactly three"),
        ("trilease.toml", "redis = \"127.0.0.1", "redis = \"0.0.0.0", "password"),
        ("secrets/peer.key", "\n", "0\n", "peer.key"),
    ] {
        let (file, text) = (dir.join(file), fs::read_to_string(dir.join(file)).unwrap());
        fs::write(&file, text.replace(from, to)).unwrap();
        fails(trilease(["run"]).arg(&dir), cause);
        fs::write(&file, text).unwrap();
    }
}

#[test]
fn files_saved_with_a_byte_order_mark_and_crlf_run_like_clean_ones() {
    let cluster = Cluster::init(None);
    for file in ["trilease.toml", "ca.pem", "silo.pem", "secrets/silo.key", "secrets/peer.key"] {
        let file = cluster.dir(Slot::ALL[0]).join(file);
        let text = fs::read_to_string(&file).unwrap();
        let text = if file.ends_with("peer.key") { text.to_uppercase() } else { text };
        fs::write(&file, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    }
    cluster.running().await_hot();
}

#[test]
fn status_says_which_silo_is_cold_and_why() {
    let mut cluster = Cluster::start();
    let (asked, lost) = (cluster.leader(), cluster.follower());
    let mut command = cluster.command(asked, &["status", "--json"]);
    let mut status_when = |state: &str| {
        wait_for("a status", || {
            let status: Value = serde_json::from_str(&succeeds(&mut command)).unwrap();
            let silos = &status["silos"];
            let [own, other] = [asked, lost].map(|slot| &silos[slot.index()]["state"]);
            (format!("{} {}", own.as_str()?, other.as_str()?) == state).then_some(status)
        })
    };
    let status = status_when("hot hot");
    assert!(status["leader"].is_u64());
    let lease_left = status["silos"][asked.index()]["lease_left_ms"].as_u64().unwrap();
    assert!((1..15_000).contains(&lease_left));

    cluster.kill(&[lost]);
    let status = status_when("cold unreachable");
    assert_eq!(status["silos"][asked.index()]["reason"], "peer_out_of_reach");
    let table = succeeds(&mut cluster.command(asked, &["status"]));
    assert!(table.contains(&format!("Silo {lost} is out of reach")), "{table}");
    fails(&mut cluster.command(lost, &["status"]), "cannot connect");
}

#[test]
fn call_and_policy_print_the_answer_or_the_error() {
    let cluster = Cluster::start();
    let at = |index: usize, line: &str| {
        cluster.command(Slot::ALL[index], &Vec::from_iter(line.split(' ')))
    };
    assert_eq!(succeeds(&mut at(0, "call SET price -1")), "OK\n");
    assert_eq!(succeeds(&mut at(1, "call MGET price nothing")), "-1\n(nil)\n");
    fails(&mut at(1, "call GET"), "wrong number of arguments");
    fails(&mut at(1, "call NONSENSE"), "unknown command");

    succeeds(&mut at(1, "policy set --memory-limit 64MiB"));
    let policy: Value = serde_json::from_str(&succeeds(&mut at(2, "policy show"))).unwrap();
    assert_eq!(policy["memory_limit"], 64 << 20);
    fails(&mut at(1, "policy set --memory-limit lots"), "lots");
    fails(&mut at(1, "policy set"), "--memory-limit");
    cluster.await_hot();
}
