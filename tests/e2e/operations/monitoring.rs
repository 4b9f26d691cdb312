use redis::Commands;
use serde_json::Value;
use trilease_wire::Slot;

use super::{FIRST, get, series};
use crate::harness::{Cluster, wait_for, wait_until};

#[test]
fn metrics_follow_the_silo_from_hot_to_cold_and_are_all_in_the_manual() {
    let mut cluster = Cluster::start();
    let (leader, lost) = (cluster.leader(), cluster.follower());
    let mut connection = cluster.connect(leader);
    let () = connection.set("price", 1).unwrap();
    let hot = wait_for("a local read", || {
        assert_eq!(connection.get("price"), Ok(1));
        let metrics = get(&cluster, leader, "/metrics");
        (series(&metrics, r#"trilease_reads_total{path="local"}"#) > 0.0).then_some(metrics)
    });
    assert_eq!(series(&hot, "trilease_keys"), 1.0);
    assert_eq!(series(&hot, "trilease_write_seconds_count"), 1.0);
    assert!(series(&hot, r#"trilease_file_bytes{file="log"}"#) > 0.0);
    let granted = r#"trilease_rounds_total{status="granted"}"#;
    assert!(Slot::ALL.iter().any(|slot| get(&cluster, *slot, "/metrics").contains(granted)));
    let manual = include_str!("../../../docs/operations.md");
    for line in hot.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = line.split(' ').next().unwrap().strip_prefix("trilease_").unwrap();
        assert!(manual.contains(&format!("`{name}")), "{name}");
    }

    cluster.kill(&[lost]);
    let reason = r#"trilease_cold{reason="peer_out_of_reach"}"#;
    wait_until("the reason", || series(&get(&cluster, leader, "/metrics"), reason) == 1.0);
    assert_eq!(connection.get("price"), Ok(1));
    let cold = get(&cluster, leader, "/metrics");
    assert_eq!(series(&cold, "trilease_hot"), 0.0);
    assert!(series(&cold, r#"trilease_reads_total{path="barrier"}"#) > 0.0);
    assert!(series(&cold, "trilease_barrier_seconds_count") > 0.0);
    wait_until("readiness", || get(&cluster, leader, "/readyz").contains("200 OK"));
    let event = format!("Silo {lost} is out of reach");
    wait_until("the event", || get(&cluster, leader, "/status.json").contains(&event));
}

#[test]
fn a_silo_without_a_quorum_is_healthy_but_not_ready_and_can_log_json() {
    let mut cluster = Cluster::init(None);
    cluster.run_with(FIRST, &[("TRILEASE_LOG_FORMAT", "json")]);
    assert!(get(&cluster, FIRST, "/healthz").contains("200 OK"));
    assert!(get(&cluster, FIRST, "/readyz").contains("503"));
    let mut process = cluster.take(FIRST);
    process.signal(rustix::process::Signal::TERM);
    assert!(process.ends().success());
    let lines: Vec<Value> =
        process.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "listening" && line["level"] == "INFO"));
}
