//! Large requests and slow readers.

use trilease_keyspace::limits::{MAX_KEY, MAX_VALUE};

use crate::cluster::Cluster;
use crate::eventually;
use crate::resp::{Value, encode};

#[test]
fn keys_values_and_transactions_are_served_up_to_their_limits_and_refused_past_them() {
    let cluster = Cluster::start();
    let [mut a, mut b, _] = cluster.clients();
    let (key, value) = ("k".repeat(MAX_KEY), vec![7; MAX_VALUE]);
    let too_long = "-ERR key or field is longer than 65536 bytes";
    assert_eq!(
        a.call(&format!("hset {key} {key} v; set {key}k v; hset h {key}k v")),
        format!("1; {too_long}; {too_long}")
    );

    let set = encode([&b"set"[..], b"big", &value]);
    a.send_bytes(&set);
    // On a busy machine, copying this much to the peers can outlast a write's deadline.
    let reply = a.read().to_string();
    assert!(reply == "OK" || reply.starts_with("-UNKNOWN"), "{reply}");
    let value = Value::Bulk('$', value);
    eventually(|| {
        b.send("get big");
        b.read() == value
    });
    eventually(|| b.call("append big x").starts_with("-ERR string exceeds maximum allowed size"));

    a.send_bytes(&[encode(["multi"]), set.clone(), set, encode(["exec"])].concat());
    let replies = [(); 4].map(|()| a.read().to_string());
    assert_eq!(replies[2], "-ERR a transaction with its watches is limited to 64 MiB");
    assert!(replies[3].starts_with("-EXECABORT"));

    // The client is still sending when it is refused, and must get to read why.
    a.send_bytes(&encode([&b"set"[..], b"big", &vec![7; MAX_VALUE + 1]]));
    assert_eq!(a.rest(), "-ERR Protocol error: more than 33554432 bytes in a string\r\n");
}

#[test]
fn a_client_that_does_not_read_is_held_back_and_loses_nothing() {
    let cluster = Cluster::start();
    let [mut slow, mut other, _] = cluster.clients();
    slow.call("setrange big 999999 x");
    slow.send(&["get big; incr sent"; 200].join(";"));
    eventually(|| other.call("get sent") != "nil");
    for _ in 0..100 {
        other.call("incr elsewhere");
    }
    assert!(other.call("get sent").parse::<u32>().unwrap() < 100);
    for sent in 1..=200 {
        assert!(matches!(slow.read(), Value::Bulk(_, value) if value.len() == 1_000_000));
        assert_eq!(slow.read().to_string(), sent.to_string());
    }
}

#[test]
fn a_pipeline_far_larger_than_the_socket_buffers_can_be_sent_before_any_reply_is_read() {
    let cluster = Cluster::start();
    let (mut client, word) = (cluster.connect(0), vec![b'e'; 10_000]);
    client.send_bytes(&encode([&b"echo"[..], &word]).repeat(5000));
    let expected = Value::Bulk('$', word);
    assert!((0..5000).all(|_| client.read() == expected));
}
