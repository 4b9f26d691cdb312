//! Pipelines, logins and the commands that describe the server.

use trilease_server::Access;

use crate::cluster::Cluster;
use crate::eventually;

#[test]
fn a_pipeline_keeps_its_order_and_its_writes_are_read_locally_elsewhere() {
    let cluster = Cluster::start();
    let [mut a, mut b, _] = cluster.clients();
    let replies = a.call("get n; incr n; get n; ping; incr n; get; mget n m; select 1; incr n; select 0; incr n; get n");
    assert_eq!(
        replies,
        "nil; 1; 1; PONG; 2; -ERR wrong number of arguments for 'get' command; [2 nil]; OK; 1; OK; 3; 3"
    );
    eventually(|| {
        let (value, before) = (a.call("incr n"), b.count("trilease_local_reads"));
        assert_eq!(b.call("get n; get n"), format!("{value}; {value}"));
        b.count("trilease_local_reads") == before + 2
    });
    assert_eq!(b.info("db1"), "keys=1,expires=0,avg_ttl=0");

    // Reads between writes share their entry.
    let before = a.count("trilease_applied");
    assert!(a.call(&["incr m; get m"; 50].join(";")).ends_with("49; 49; 50; 50"));
    assert!(a.count("trilease_applied") - before < 10);

    a.send_bytes(b"set \"a b\" 'c'\r\nget \"a b\"\nquit\r\nping\r\n");
    assert_eq!(a.rest(), "+OK\r\n$1\r\nc\r\n+OK\r\n");
}

#[test]
fn the_server_describes_itself_as_clients_need() {
    let cluster = Cluster::start();
    let [mut client, ..] = cluster.clients();
    let hello = "[server redis version 7.4.0 proto 3 id 1 mode standalone role master modules [] trilease_version ";
    assert!(client.call("hello 3 setname app").starts_with(hello));
    assert_eq!(
        client.call("client id; client getname; reset; client getname"),
        "1; app; RESET; nil"
    );
    for (name, value) in [("role", "master"), ("redis_mode", "standalone"), ("loading", "0")] {
        assert_eq!(client.info(name), value);
    }
    assert_eq!(
        client.call("info cluster PERSISTENCE"),
        "# Persistence\r\nloading:0\r\naof_enabled:1\r\n\r\n# Cluster\r\ncluster_enabled:0\r\n"
    );
    let refused = client.call("client kill; config get; command count x; multi; client id x; exec");
    assert_eq!((refused.matches("-ERR").count(), refused.matches("-EXECABORT").count()), (4, 1));
    assert!(client.call("cluster slots").contains("cluster"));
    assert_eq!(client.call("lpush a b"), "-ERR unknown command 'lpush': Trilease has no lists");
    assert!(client.call("trilease status").contains(r#""slot":0"#));

    assert!(client.call(r#"trilease policy set {"memory_limit":1}"#).contains(r#""revision":2"#));
    assert!(
        client
            .call(r#"trilease policy set {"memory":1}"#)
            .starts_with("-ERR the policy change is not valid")
    );
    assert!(cluster.connect(1).call("trilease policy get").contains(r#""memory_limit":1,"#));
    assert_eq!(client.call("config get MAXMEM*"), "[maxmemory 1 maxmemory-policy noeviction]");
    assert!(client.call("set a 1; set b 1").starts_with("OK; -OOM"));
}

#[test]
fn nothing_is_served_before_the_right_password() {
    let cluster = Cluster::with_access(|| Access::password("sesame".to_owned().into()));
    let [mut a, mut b, mut c] = cluster.clients();
    for command in [
        "get a",
        "set a 1",
        "ping",
        "info",
        "multi",
        "trilease status",
        "hello 3",
        "cache.get a",
        "watch a",
    ] {
        assert!(a.call(command).starts_with("-NOAUTH"), "{command}");
    }
    for login in ["auth sesam", "auth root sesame", "hello 3 auth default sesame1"] {
        assert!(a.call(login).starts_with("-WRONGPASS"), "{login}");
    }
    let long = "v".repeat(100_000);
    assert_eq!(
        a.call(&format!("auth sesame; set a {long}; reset; get a")),
        "OK; OK; RESET; -NOAUTH Authentication required."
    );
    assert!(b.call("hello 3 auth default sesame; strlen a").ends_with("; 100000"));
    c.send(&format!("set a {long}"));
    assert_eq!(
        c.rest(),
        "-ERR Protocol error: more than 2048 bytes in a request before logging in\r\n"
    );
}

#[test]
fn a_web_page_cannot_send_commands() {
    let cluster = Cluster::start();
    let [mut browser, mut client, _] = cluster.clients();
    browser.send_bytes(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nset a 1\r\n");
    assert_eq!((browser.rest().as_str(), client.call("get a").as_str()), ("", "nil"));
}
