use crate::cluster::Cluster;
use crate::eventually;

#[test]
fn a_key_is_gone_on_every_silo_once_one_has_seen_it_expire() {
    let cluster = Cluster::start();
    let mut clients = cluster.clients();
    for round in 0..30 {
        clients[round % 3].call("set k v px 20");
        eventually(|| clients[(round + 1) % 3].call("get k") == "nil");
        for client in &mut clients {
            assert_eq!(client.call("get k; ttl k; keys *; dbsize"), "nil; -2; []; 0");
        }
    }
}

#[test]
fn keys_that_nobody_reads_expire_too_even_after_the_leader_has_gone() {
    let cluster = Cluster::start();
    let leader = cluster.silos.iter().position(|silo| silo.status().leads()).unwrap();
    let mut client = cluster.connect(leader + 1);
    client.call(&(0..10_000).map(|n| format!("set {n} v px 500")).collect::<Vec<_>>().join(";"));
    cluster.stop(leader);
    eventually(|| client.count("expired_keys") == 10_000);
    assert_eq!(client.count("used_memory"), 0);
}
