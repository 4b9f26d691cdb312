//! The library against real silos: attached caches, a silo in this process, and the permit command.

use std::convert::Infallible;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use redis::{Commands, RedisResult};
use tokio::runtime::Runtime;
use trilease::{Attach, Cache, Error, KeysError, Silo};
use trilease_wire::Slot;

use crate::harness::{Cluster, PATIENCE, wait_for, wait_until};

fn attach(cluster: &Cluster) -> Attach {
    Attach::to(Slot::ALL.map(|slot| format!("127.0.0.1:{}", cluster.port(slot))))
}

fn fill(runtime: &Runtime, cache: &Cache<u8, u32>, value: u32) -> u32 {
    let Ok(value) =
        runtime.block_on(cache.get_or_load(&0, || async { Ok::<_, Infallible>(value) }));
    value
}

/// Has every cache hold `value`, then invalidates it through each in turn.
fn invalidate_round(runtime: &Runtime, caches: &[Cache<u8, u32>], value: &mut u32) {
    for through in caches {
        *value += 1;
        for cache in caches {
            wait_until("a value to be stored", || {
                assert_eq!(fill(runtime, cache, *value), *value, "a stale value");
                runtime.block_on(cache.get(&0)) == Ok(Some(*value))
            });
        }
        wait_until("an invalidation", || runtime.block_on(through.invalidate(&0)).is_ok());
    }
}

#[test]
fn attached_caches_stay_coherent_whichever_silo_dies_or_freezes() {
    let (mut cluster, runtime, mut value) = (Cluster::start(), Runtime::new().unwrap(), 0);
    let caches = [(); 3].map(|()| runtime.block_on(attach(&cluster).connect()).unwrap());
    let caches = caches.map(|attached| attached.cache("test").build());
    wait_until("hot caches", || caches.iter().all(Cache::is_hot));
    invalidate_round(&runtime, &caches, &mut value);

    let leader = cluster.leader();
    cluster.kill(&[leader]);
    invalidate_round(&runtime, &caches, &mut value);
    cluster.run(leader);
    wait_until("hot caches", || caches.iter().all(Cache::is_hot));
    cluster.freeze(leader.peers()[0]);
    invalidate_round(&runtime, &caches, &mut value);

    wait_until("a value to be stored", || {
        fill(&runtime, &caches[0], 0) == 0 && caches[0].stats().entries == 1
    });
    cluster.kill(&Slot::ALL);
    wait_until("a cold cache", || !caches[0].is_hot());
    assert!(matches!(runtime.block_on(caches[0].get(&0)), Err(Error::Unavailable(_))));
    assert_eq!(fill(&runtime, &caches[0], 1), 1, "cut off, it must call the loader");
}

#[test]
fn attaching_and_the_permit_need_the_password() {
    let (cluster, runtime) = (Cluster::init(None), Runtime::new().unwrap());
    for slot in Slot::ALL {
        fs::write(cluster.dir(slot).join("secrets/password"), "open sesame\n").unwrap();
    }
    let mut cluster = cluster;
    Slot::ALL.into_iter().for_each(|slot| cluster.run(slot));
    let right = || attach(&cluster).password("open sesame").connect();
    let cache = wait_for("an attachment", || runtime.block_on(right()).ok()).cache("test").build();
    assert_eq!(fill(&runtime, &cache, 7), 7);
    for (attach, cause) in
        [(attach(&cluster), "NOAUTH"), (attach(&cluster).password("guess"), "WRONGPASS")]
    {
        let error = runtime.block_on(attach.connect()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let mut stranger = TcpStream::connect(("127.0.0.1", cluster.port(Slot::ALL[0]))).unwrap();
    stranger.write_all(b"TRILEASE PERMIT\r\n").unwrap();
    let mut reply = [0; 7];
    stranger.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"-NOAUTH");
}

#[test]
fn a_malformed_or_oversized_frame_ends_only_its_own_connection() {
    let cluster = Cluster::start();
    let mut redis = cluster.connect(Slot::ALL[0]);
    let version = redis::cmd("TRILEASE").arg("ATTACH").arg(2).exec(&mut redis).unwrap_err();
    assert!(version.to_string().contains("only TRILEASE ATTACH 1"), "{version}");
    for frame in [&b"\0\0\0\x01\x7f"[..], b"\0\0\0\0", b"\0\x01\0\0"] {
        let mut stream = TcpStream::connect(("127.0.0.1", cluster.port(Slot::ALL[0]))).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"TRILEASE ATTACH 1\r\n").unwrap();
        // The answer, and the length of the welcome.
        let mut start = [0; 9];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(&start[..5], b"+OK\r\n");
        stream.write_all(frame).unwrap();
        assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap(), usize::from(start[8]));
    }
    assert_eq!(redis.set("still", "serving"), Ok(()));
}

#[test]
fn a_silo_in_this_process_shares_keys_and_caches_with_the_others() {
    let (mut cluster, runtime) = (Cluster::init(None), Runtime::new().unwrap());
    let [own, other, third] = Slot::ALL;
    [other, third].into_iter().for_each(|slot| cluster.run(slot));
    let silo = runtime.block_on(Silo::start(cluster.dir(own))).unwrap();
    cluster.await_hot();
    let attached = runtime.block_on(attach(&cluster).connect()).unwrap();
    let caches = [silo.cache("test").build(), attached.cache("test").build()];
    invalidate_round(&runtime, &caches, &mut 0);

    let (keys, mut redis) = (silo.keys(), cluster.connect(other));
    runtime.block_on(keys.set("pair", &(1, "é"), Some(Duration::from_secs(3600)))).unwrap();
    assert_eq!(redis.get("pair"), Ok("[1,\"é\"]".to_owned()));
    assert!((1..=3600).contains(&redis.ttl("pair").unwrap()));
    let () = redis.set("text", b"\xffnot json").unwrap();
    runtime.block_on(async {
        assert_eq!(keys.get("pair").await.unwrap(), Some((1, "é".to_owned())));
        assert_eq!(keys.get_bytes("text").await.unwrap().unwrap(), b"\xffnot json");
        assert!(matches!(keys.get::<String>("text").await, Err(KeysError::Json(_))));
        assert!(matches!(keys.increment("text", 1).await, Err(KeysError::Refused(_))));
        assert!(keys.delete("text").await.unwrap() && !keys.delete("text").await.unwrap());
        assert_eq!(keys.get::<u8>("text").await.unwrap(), None);
        keys.set("brief", &1, Some(Duration::from_nanos(1))).await.unwrap();
    });
    wait_until("an expiry", || runtime.block_on(keys.get::<u8>("brief")).unwrap().is_none());
    runtime.block_on(silo.stop());
    assert!(runtime.block_on(caches[0].get(&0)).is_err());
}

#[test]
fn the_permit_command_follows_a_renewal_and_a_loss() {
    let mut cluster = Cluster::start();
    let mut redis = cluster.connect(Slot::ALL[0]);
    let mut permit = |args: &[&str]| -> RedisResult<Option<(String, u64, u64)>> {
        redis::cmd("TRILEASE").arg("PERMIT").arg(args).query(&mut redis)
    };
    let (revision, left, policy) = wait_for("a permit", || permit(&[]).unwrap());
    assert!(left <= 12_000 && policy == 1, "{left} ms under policy {policy}");
    assert!(permit(&["WAIT", "60001"]).is_err() && permit(&["WAIT"]).is_err());
    // A caller that knows another revision, or none, is not kept waiting.
    assert_eq!(permit(&["WAIT", "60000", "another"]).unwrap().unwrap().0, revision);
    assert_eq!(permit(&["WAIT", "60000"]).unwrap().unwrap().0, revision);

    let (renewed, since_asking, _) = permit(&["WAIT", "60000", &revision]).unwrap().unwrap();
    assert!(renewed == revision && since_asking > left, "{since_asking} ms after {left} ms");
    cluster.stop(Slot::ALL[2]);
    while permit(&["WAIT", "60000", &revision]).unwrap().is_some() {}
    cluster.run(Slot::ALL[2]);
    assert_ne!(wait_for("a new permit", || permit(&["WAIT", "1000"]).unwrap()).0, revision);
}
