//! `CACHE.GET` and `CACHE.FILL` across silos.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::cluster::Cluster;
use crate::resp::Client;

fn ticket(reply: &str) -> &str {
    reply
        .strip_prefix("[miss ")
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or_else(|| panic!("{reply}"))
}

/// Has `count` clients wait for `key`. Whoever is told to load it, does. Gives the number of loads.
fn crowd(cluster: &Cluster, count: usize, request: &str, meanwhile: impl FnOnce()) -> usize {
    let mut clients: Vec<Client> = (0..count).map(|n| cluster.connect(n)).collect();
    for client in &mut clients {
        client.send(&format!("ping; {request}"));
    }
    clients.iter_mut().for_each(|client| assert_eq!(client.read().to_string(), "PONG"));
    meanwhile();
    let loads = AtomicUsize::new(0);
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| {
                let reply = client.read().to_string();
                if reply != "[hit v]" {
                    loads.fetch_add(1, SeqCst);
                    client.call(&format!("cache.fill k {} v", ticket(&reply)));
                }
            });
        }
    });
    loads.into_inner()
}

#[test]
fn a_slow_load_cannot_overwrite_an_invalidation_through_another_silo() {
    let cluster = Cluster::start();
    let [mut a, mut b, mut c] = cluster.clients();
    let stale = a.call("cache.get k");
    b.call("del k");
    assert_eq!(c.call(&format!("cache.fill k {} old; get k", ticket(&stale))), "0; nil");
    let fresh = a.call("cache.get k");
    assert_eq!(c.call(&format!("cache.fill k {} new ex 1000", ticket(&fresh))), "1");
    assert_eq!(b.call("cache.get k; cache.get k wait 1000"), "[hit new]; [hit new]");
}

#[test]
fn a_thousand_readers_on_three_silos_cause_one_load() {
    rustix::process::setrlimit(rustix::process::Resource::Nofile, {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::Rlimit { current: limit.maximum, ..limit }
    })
    .unwrap();
    assert_eq!(crowd(&Cluster::start(), 1000, "cache.get k wait 600000", || {}), 1);
}

#[test]
fn one_waiter_takes_over_when_the_loader_leaves_is_invalidated_or_runs_out_of_time() {
    let cluster = Cluster::start();
    let (patient, mut other) = ("cache.get k wait 600000", cluster.connect(2));
    let loader = |request| {
        let mut loader = cluster.connect(0);
        loader.call("del k");
        ticket(&loader.call(request));
        loader
    };
    let leaving = loader(patient);
    assert_eq!(crowd(&cluster, 30, patient, || drop(leaving)), 1);
    let _overtaken = loader(patient);
    assert_eq!(crowd(&cluster, 30, patient, || drop(other.call("del k"))), 1);
    let _silent = loader("cache.get k wait 300");
    assert_eq!(crowd(&cluster, 30, patient, || {}), 1);

    // No client waits much longer than it asked to, and none waits for itself.
    let mut slow = loader(patient);
    ticket(&other.call("cache.get k wait 20"));
    other.call("del k");
    ticket(&slow.call(patient));
    ticket(&slow.call(patient));
}
