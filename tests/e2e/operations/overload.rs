use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use redis::Commands;
use rustix::process::{Resource, Rlimit, prlimit};
use trilease_wire::Slot;

use super::{FIRST, memory};
use crate::harness::Cluster;

/// All that a silo may allocate. The clients below announce 6 GiB and ask for 30 GiB.
const CAP: u64 = 768 << 20;

#[test]
fn announced_sizes_slow_readers_and_floods_fit_under_a_memory_cap() {
    let mut cluster = Cluster::init(None);
    for slot in Slot::ALL {
        // The allocator would otherwise reserve a gigabyte at once, which counts against the cap.
        cluster.run_with(slot, &[("MIMALLOC_ARENA_RESERVE", "32MiB")]);
        let cap = Rlimit { current: Some(CAP), maximum: Some(CAP) };
        prlimit(Some(cluster.process(slot).id()), Resource::Data, cap).unwrap();
    }
    cluster.await_hot();
    let (mut connection, value) = (cluster.connect(FIRST), vec![7_u8; 256 << 10]);
    let () = connection.set("large", &value).unwrap();
    let open = |request: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", cluster.port(FIRST))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let announcers = Vec::from_iter((0..200).map(|_| open("*1000000\r\n$33000000\r\nabc")));
    let mut slow = Vec::from_iter((0..12).map(|_| open(&"GET large\r\n".repeat(10_000))));

    let floods = if cfg!(debug_assertions) { 4 } else { 16 };
    thread::scope(|scope| {
        for key in 0..floods {
            let (mut connection, value) = (cluster.connect(FIRST), &value);
            scope.spawn(move || {
                let mut pipeline = redis::pipe();
                (0..256).for_each(|_| _ = pipeline.set(key, value));
                // A machine that is slow enough may time a write out, which is backpressure too.
                let outcome = pipeline.exec(&mut connection);
                assert!(!outcome.is_err_and(|error| error.is_io_error()));
            });
        }
    });
    cluster.await_hot();
    assert_eq!(connection.incr("n", 1), Ok(1));
    let mut reply = vec![0; value.len()];
    slow[0].read_exact(&mut reply).unwrap();
    assert!(reply.starts_with(b"$262144\r\n\x07"));
    println!(
        "peak resident MiB: {:?}",
        Slot::ALL.map(|slot| memory(&cluster, slot, "VmHWM") >> 20)
    );
    drop(announcers);
}
