//! `CLIENT TRACKING`. A reply to `ping` shows that no push is waiting before it: a write is applied
//! on every hot silo before it is acknowledged, and a read through a cold one catches it up.

use crate::cluster::Cluster;
use crate::resp::Client;

fn tracker(cluster: &Cluster, options: &str) -> Client {
    let mut client = cluster.connect(0);
    assert!(client.call(&format!("hello 3; client tracking on {options}")).ends_with("; OK"));
    client
}

/// The pushes that a write through another silo causes.
fn pushes(cluster: &Cluster, client: &mut Client, write: &str) -> String {
    cluster.connect(1).call(write);
    cluster.connect(0).call("dbsize");
    client
        .call("ping")
        .replace(">[invalidate ", "")
        .replace("]; ", " ")
        .replace("PONG", "")
        .trim()
        .to_owned()
}

#[test]
fn a_client_hears_once_of_each_change_to_a_key_that_it_read() {
    let cluster = Cluster::start();
    let mut client = tracker(&cluster, "");
    client.call("mget a b; hget h f; multi; ttl t; exec");
    assert_eq!(pushes(&cluster, &mut client, "del a; set other 1"), "");
    assert_eq!(
        pushes(&cluster, &mut client, "set a 1; set a 2; hset h f v; set t 1"),
        "[a] [h] [t]"
    );
    assert_eq!(pushes(&cluster, &mut client, "flushall"), "nil");

    assert_eq!(client.call("get a; set a 1"), "nil; >[invalidate [a]]; OK");
    assert!(
        client
            .call("multi; get a; set a 2; exec; ping")
            .ends_with(">[invalidate [a]]; [1 OK]; >[invalidate [a]]; PONG")
    );

    client.call("get a; client tracking off");
    assert_eq!(pushes(&cluster, &mut client, "set a 3"), "");
    assert_eq!(client.info("tracking_clients"), "0");

    let mut idle = tracker(&cluster, "bcast noloop");
    assert_eq!(idle.call("set brief 1 px 50"), "OK");
    assert_eq!(idle.read().to_string(), ">[invalidate [brief]]");
}

#[test]
fn options_choose_which_keys_a_client_hears_of() {
    let cluster = Cluster::start();
    let write = "mset a 1 b 1 c 1 user:1 1";
    for (options, reads, heard) in [
        ("optin", "get a; client caching yes; get b; get c", "[b]"),
        ("optin", "client caching yes; multi; get a; get b; exec; get c", "[a] [b]"),
        ("optout", "get a; client caching no; get b; get c", "[a] [c]"),
        ("bcast", "ping", "[a] [b] [c] [user:1]"),
        ("bcast prefix user: prefix c", "get a", "[c] [user:1]"),
    ] {
        let mut client = tracker(&cluster, options);
        client.call(reads);
        assert_eq!(pushes(&cluster, &mut client, write), heard, "{options}");
    }
    let mut client = cluster.connect(0);
    assert_eq!(
        client.call("client tracking on"),
        "-ERR CLIENT TRACKING needs RESP3: send HELLO 3 first"
    );
    assert!(client.call("client tracking on redirect 1").contains("no REDIRECT"));
}

#[test]
fn a_client_that_falls_behind_is_told_to_drop_everything() {
    let cluster = Cluster::start();
    let mut client = tracker(&cluster, "bcast");
    let keys: String = (0..40).map(|n| format!(" {n}{} v", "k".repeat(60_000))).collect();
    assert!(pushes(&cluster, &mut client, &format!("mset{keys}")).starts_with("nil"));
}
