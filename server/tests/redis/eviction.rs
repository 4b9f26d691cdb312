//! Eviction against Valkey's `allkeys-lru`, on one Zipf trace.

use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand_chacha::ChaCha8Rng;

use crate::cluster::Cluster;
use crate::resp::Client;
use crate::valkey::Valkey;

const KEYS: usize = 50_000;
const READS: usize = 120_000;
const PIPELINE: usize = 100;

/// Reads the trace through each client in turn and stores what it misses. Gives the hit rate, in
/// percent, and the mean number of keys held, both over the second half.
fn replay(clients: &mut [Client], trace: &[usize]) -> (f64, u64) {
    let (mut hits, mut sizes, value) = (0, Vec::new(), "v".repeat(64));
    for (round, keys) in trace.chunks(PIPELINE).enumerate() {
        let client = &mut clients[round % clients.len()];
        client.send(
            &keys
                .iter()
                .map(|key| format!("get {key:016};"))
                .chain(["dbsize".into()])
                .collect::<String>(),
        );
        let missed: Vec<_> = keys.iter().filter(|_| client.read().to_string() == "nil").collect();
        let size: u64 = client.read().to_string().parse().unwrap();
        let fills = missed.iter().map(|key| format!("set {key:016} {value};"));
        assert!(!client.call(&fills.chain(["ping".into()]).collect::<String>()).contains("OOM"));
        if round * PIPELINE >= trace.len() / 2 {
            hits += keys.len() - missed.len();
            sizes.push(size);
        }
    }
    (200.0 * hits as f64 / trace.len() as f64, sizes.iter().sum::<u64>() / sizes.len() as u64)
}

/// True LRU, with the same pipelining. Valkey's clock has whole seconds, so at this speed it falls
/// short of what it reaches under a slower load. This is what it approaches.
fn ideal(trace: &[usize], capacity: usize) -> f64 {
    let (mut used, mut order, mut hits) = (vec![None; KEYS], std::collections::BTreeMap::new(), 0);
    for (round, keys) in trace.chunks(PIPELINE).enumerate() {
        if round * PIPELINE >= trace.len() / 2 {
            hits += keys.iter().filter(|&&key| used[key].is_some()).count();
        }
        for (now, &key) in (round * PIPELINE..).zip(keys) {
            used[key].replace(now).and_then(|before| order.remove(&before));
            order.insert(now, key);
            if order.len() > capacity {
                used[order.pop_first().unwrap().1] = None;
            }
        }
    }
    200.0 * hits as f64 / trace.len() as f64
}

#[test]
#[ignore = "needs valkey-server"]
fn eviction_with_reads_on_all_silos_comes_within_three_points_of_valkey_and_of_true_lru() {
    let zipf = WeightedIndex::new((1..=KEYS).map(|rank| (rank as f64).powf(-0.99))).unwrap();
    let trace: Vec<usize> = zipf.sample_iter(ChaCha8Rng::seed_from_u64(1)).take(READS).collect();

    let valkey = Valkey::start();
    let mut client = valkey.connect();
    let limit = client.count("used_memory") + 700_000;
    assert_eq!(
        client.call(&format!("config set maxmemory {limit} maxmemory-policy allkeys-lru")),
        "OK"
    );
    let (theirs, keys) = replay(&mut [client], &trace);

    let cluster = Cluster::start();
    let mut clients = cluster.clients();
    clients[0].call(&format!("set {:016} {}", 0, "v".repeat(64)));
    let limit = clients[0].count("used_memory") * keys;
    clients[0].call(&format!(r#"trilease policy set {{"memory_limit":{limit},"eviction":"lru"}}"#));
    let (ours, our_keys) = replay(&mut clients, &trace);

    let lru = ideal(&trace, keys as usize);
    println!("{keys} keys: Trilease {ours:.1}%, Valkey {theirs:.1}%, true LRU {lru:.1}%");
    assert!(our_keys.abs_diff(keys) <= 1 && keys < KEYS as u64 / 5);
    assert!(ours > theirs.max(lru) - 3.0);
}
