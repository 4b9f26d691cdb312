use std::thread;

use crate::cluster::Cluster;
use crate::eventually;

#[test]
fn watched_transfers_through_all_silos_never_show_a_wrong_total() {
    let cluster = Cluster::start();
    cluster.connect(0).call("mset from 90 to 0");
    thread::scope(|scope| {
        for mut client in cluster.clients() {
            scope.spawn(move || {
                let mut done = 0;
                while done < 30 {
                    client.send("multi; get from; get to; exec; watch from; get from");
                    let replies = [(); 6].map(|()| client.read());
                    let number =
                        |value: &crate::resp::Value| value.to_string().parse::<i32>().unwrap();
                    assert_eq!(replies[3].items().iter().map(number).sum::<i32>(), 90);
                    let transfer =
                        format!("multi; set from {}; incr to; exec", number(&replies[5]) - 1);
                    done += usize::from(!client.call(&transfer).ends_with("nil"));
                }
            });
        }
    });
    assert_eq!(cluster.connect(1).call("mget from to"), "[0 90]");
}

#[test]
fn a_transaction_that_only_reads_is_a_local_read_and_pipelined_ones_that_write_share_an_entry() {
    let cluster = Cluster::start();
    let [mut client, mut other, _] = cluster.clients();
    let before = client.count("trilease_applied");
    let replies = client.call(&["multi; incr a; ping; mget a b; exec"; 40].join(";"));
    assert!(
        replies.ends_with("[39 PONG [39 nil]]; OK; QUEUED; QUEUED; QUEUED; [40 PONG [40 nil]]")
    );
    assert!(client.count("trilease_applied") - before < 10);

    eventually(|| {
        let counts = |client: &mut crate::resp::Client| {
            ["trilease_applied", "trilease_local_reads"].map(|name| client.count(name))
        };
        let [applied, reads] = counts(&mut client);
        assert_eq!(client.call("multi; get a; get b; exec"), "OK; QUEUED; QUEUED; [40 nil]");
        counts(&mut client) == [applied, reads + 2]
    });

    for body in ["get a", "incr a"] {
        client.call("watch a");
        other.call("set a 40");
        assert!(client.call(&format!("multi; select 1; {body}; exec; get a")).ends_with("nil; 40"));
    }
    assert!(client.call("multi; select 1; incr a; exec; get a").ends_with("[OK 1]; 1"));
}
