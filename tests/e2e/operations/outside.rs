//! Tests that need haproxy, Chromium or systemd's tools.

use std::fs;
use std::process::Command;

use redis::Commands;
use trilease_wire::Slot;

use super::{FIRST, at};
use crate::harness::{Cluster, PATIENCE, Ports, Process, connect, succeeds, wait_for, wait_until};

#[test]
#[ignore = "needs haproxy"]
fn behind_haproxy_one_url_serves_through_a_rolling_restart() {
    let (mut cluster, front) = (Cluster::secure(), Ports::claim());
    let mut config = include_str!("../../../packaging/haproxy.cfg")
        .replace("bind :7379", &format!("bind 127.0.0.1:{}", front.first))
        .replace("/etc/haproxy/client-ca.pem", &cluster.authority().to_string_lossy());
    for slot in Slot::ALL {
        let (n, port) = (slot.index(), cluster.port(slot));
        let shipped = format!("db{n}.example:{} check port {}", 7379 + n, 7389 + n);
        assert!(config.contains(&shipped));
        config = config.replace(&shipped, &format!("127.0.0.1:{port} check port {}", port + 10));
    }
    let [file, log] = ["haproxy.cfg", "haproxy.log"].map(|name| cluster.root().join(name));
    fs::write(&file, config).unwrap();
    let drain = [("TRILEASE_CLIENTS_DRAIN_MS", "2000")];
    Slot::ALL.into_iter().for_each(|slot| cluster.run_with(slot, &drain));
    cluster.await_hot();
    let haproxy = Process::spawn(Command::new("haproxy").args(["-db", "-f"]).arg(file), &log);

    let url = cluster
        .url(FIRST)
        .replace(&format!(":{}?", cluster.port(FIRST)), &format!(":{}?", front.first));
    wait_for("haproxy", || connect(&url, PATIENCE).ok());
    let mut count = 0;
    let mut use_until = |said: String| {
        let since = haproxy.output().matches(&said).count();
        wait_until(&said, || {
            count += 1;
            assert_eq!(connect(&url, PATIENCE).unwrap().incr("n", 1), Ok(count));
            haproxy.output().matches(&said).count() > since
        });
    };
    for slot in Slot::ALL {
        let mut process = cluster.take(slot);
        process.signal(rustix::process::Signal::TERM);
        use_until(format!("silo{slot} is DOWN"));
        assert!(process.ends().success());
        cluster.run_with(slot, &drain);
        use_until(format!("silo{slot} is UP"));
    }
}

/// The status page after its script has run for two seconds.
fn render(cluster: &Cluster) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
    ]);
    chromium
        .args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    chromium.args(["--virtual-time-budget=2000", "--dump-dom"]);
    succeeds(chromium.arg(format!("http://127.0.0.1:{}/", cluster.port(FIRST) + 10)))
}

#[test]
#[ignore = "needs Chromium"]
fn the_status_page_shows_the_leases_and_what_to_do() {
    let mut cluster = Cluster::start();
    succeeds(&mut at(&cluster, FIRST, "policy set --audit <img/src=x>"));
    let page = wait_for("six promises", || {
        Some(render(&cluster)).filter(|page| page.matches(r#"class="promise""#).count() == 6)
    });
    assert!(page.contains("hot, leader") && page.contains("local reads"), "{page}");
    assert!(page.contains("&lt;img/src=x&gt;") && !page.contains("<img"), "{page}");

    cluster.kill(&[Slot::ALL[2]]);
    cluster.await_state(&[FIRST], "cold");
    let advice = "Silo 0 is cold. Silo 2 is out of reach. Start it";
    let page = wait_for("advice", || Some(render(&cluster)).filter(|page| page.contains(advice)));
    assert!(page.contains(r#"<g id="silo2" class="bad""#), "{page}");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let scratch = tempfile::tempdir().unwrap();
    let unit = include_str!("../../../packaging/trilease@.service");
    let file = scratch.path().join("trilease@0.service");
    fs::write(&file, unit.replace("/usr/local/bin/trilease", env!("CARGO_BIN_EXE_trilease")))
        .unwrap();
    let verdict = Command::new("systemd-analyze").arg("verify").arg(&file).output().unwrap();
    let complaints = String::from_utf8_lossy(&verdict.stderr);
    assert!(verdict.status.success() && !complaints.contains("trilease@"), "{complaints}");
}
