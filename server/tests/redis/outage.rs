//! A silo that has lost both peers.

use crate::cluster::Cluster;
use crate::eventually;

#[test]
fn without_a_quorum_a_pipeline_fails_as_one_and_tracking_clients_are_flushed_and_closed() {
    let cluster = Cluster::start();
    let [mut client, mut tracker] = [0, 0].map(|slot| cluster.connect(slot));
    tracker.call("hello 3; client tracking on; get k");
    [1, 2].into_iter().for_each(|slot| cluster.stop(slot));
    eventually(|| client.info("trilease_state") == "cold");

    // Each of these would wait for seconds by itself, and together for far longer than the client does.
    let count = client.send(&["get k; set k v; select 0; multi; incr n; exec"; 1000].join(";"));
    let replies: Vec<_> = (0..count).map(|_| client.read().to_string()).collect();
    for round in replies.chunks(6) {
        let codes: Vec<_> = round.iter().map(|reply| reply.split(' ').next().unwrap()).collect();
        assert_eq!(codes, ["-CLUSTERDOWN", "-CLUSTERDOWN", "OK", "OK", "QUEUED", "-CLUSTERDOWN"]);
    }
    assert!(tracker.rest().starts_with(">2\r\n$10\r\ninvalidate\r\n_\r\n"));
}
