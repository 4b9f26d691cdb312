//! Stock clients, unchanged, writing through one silo and reading through another.

use std::collections::HashMap;
use std::process::Command;

use redis::Commands;
use trilease_server::Access;

use crate::cluster::Cluster;

fn start() -> (Cluster, Vec<String>) {
    let cluster = Cluster::with_access(|| Access::password("sesame".to_owned().into()));
    let urls =
        cluster.addresses.iter().map(|address| format!("redis://:sesame@{address}")).collect();
    (cluster, urls)
}

fn run(interpreter: &str, script: &str) {
    let (_cluster, urls) = start();
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");
    let output =
        Command::new(interpreter).arg(script).args(urls).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs Python with redis-py"]
fn redis_py_works_also_with_its_client_side_cache() {
    run("python3", "redis_py.py");
}

#[test]
#[ignore = "needs Python with Django"]
fn djangos_cache_sessions_and_cached_pages_work() {
    run("python3", "django_cache.py");
}

#[test]
#[ignore = "needs Node with node-redis"]
fn node_redis_works_also_with_its_client_side_cache() {
    run("node", "node_redis.js");
}

#[test]
#[ignore = "needs Node with ioredis"]
fn ioredis_works() {
    run("node", "io_redis.js");
}

#[test]
fn redis_rs_works() -> redis::RedisResult<()> {
    let (_cluster, urls) = start();
    for protocol in [2, 3] {
        let connect = |slot: usize| {
            redis::Client::open(format!("{}/{protocol}?protocol=resp{protocol}", urls[slot]))?
                .get_connection()
        };
        let (mut writer, mut reader) = (connect(0)?, connect(1)?);
        for n in 0..100 {
            let () = writer.set_ex("k", n, 1000)?;
            assert_eq!(reader.get::<_, i32>("k")?, n);
        }
        let () = writer.hset_multiple("session", &[("visits", 1), ("cart", 2)])?;
        let session: HashMap<String, i32> = reader.hgetall("session")?;
        assert_eq!(session, HashMap::from([("visits".into(), 1), ("cart".into(), 2)]));

        let mut pipeline = redis::pipe();
        for n in 0..2000 {
            pipeline.set(format!("item:{n}"), n).ignore();
        }
        pipeline.exec(&mut writer)?;
        assert_eq!(
            reader.scan_match::<_, String>("item:*")?.collect::<Result<Vec<_>, _>>()?.len(),
            2000
        );

        let mut attempts = 0;
        let (doubled,): (i32,) = redis::transaction(&mut reader, &["k"], |reader, transaction| {
            let value: i32 = reader.get("k")?;
            attempts += 1;
            if attempts == 1 {
                let () = writer.set("k", 4)?;
            }
            transaction.set("k", value * 2).ignore().get("k").query(reader)
        })?;
        assert_eq!((doubled, attempts), (8, 2));
    }
    Ok(())
}
