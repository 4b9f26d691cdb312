use std::convert::Infallible;

use trilease_cluster::{Action, Flush, Order, Outcome, PolicyChange, Silo};
use trilease_ledger::arbiter::{ExecutionState, Mode, Reason};
use trilease_wire::Slot;

use crate::{Cluster, PATIENCE, eventually, set};

/// Repeats one step of a run until it has ended.
async fn operate(silo: &Silo, step: &str, action: Action) -> Outcome {
    let order = Order { action, run: Some("test".into()), step: Some(step.into()) };
    let ended = async {
        loop {
            match silo.operate(&order, "olga").await {
                Ok(outcome) if outcome.state() != ExecutionState::Executing => return outcome,
                _ => tokio::task::yield_now().await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, ended).await.unwrap()
}

#[tokio::test]
async fn a_flush_empties_the_caches_that_it_names_and_a_snapshot_remembers_it() {
    let mut cluster = Cluster::start().await;
    let [named, other] =
        ["named", "other"].map(|name| cluster.silos[1].cache::<u8, u8>(name).build());
    for cache in [&named, &other] {
        cache.get_or_load(&1, || async { Ok::<_, Infallible>(7) }).await.unwrap();
    }
    set(&cluster.silos[0], "a:1", b"old").await;
    let flush = Action::Flush(Flush { prefix: "a:".into(), db: 0, caches: vec!["named".into()] });
    let first = operate(&cluster.silos[0], "flush", flush.clone()).await;
    assert_eq!((named.get(&1).await.unwrap(), other.get(&1).await.unwrap()), (None, Some(7)));
    assert_eq!(cluster.silos[0].status().keys, 0);

    set(&cluster.silos[0], "a:1", b"new").await;
    cluster.fill(0).await;
    eventually("a snapshot", || cluster.silos[2].vitals().snapshot > 100).await;
    cluster.silos[2].stop().await;
    cluster.silos[2] = cluster.run(2).await.unwrap();
    let again = operate(&cluster.silos[2], "flush", flush).await;
    assert!(again.replayed);
    assert_eq!(again.disposition.disposition, first.disposition.disposition);
    cluster.settle().await;
    assert_eq!(cluster.keys(), [11; 3]);
    cluster.stop().await;
}

#[tokio::test]
async fn a_drain_ends_a_run_of_permits_and_a_lease_from_a_lost_epoch_latches_safe() {
    let cluster = Cluster::start().await;
    let (silo, permit) = (&cluster.silos[0], cluster.silos[1].permit());
    let before = permit.capture();
    assert_eq!(operate(silo, "drain", Action::Drain(Slot::ALL[1])).await.fault(), None);
    eventually("no permit", || permit.capture().is_none()).await;
    operate(silo, "resume", Action::Resume(Slot::ALL[1])).await;
    eventually("a permit", || permit.capture().is_some()).await;
    assert_ne!(permit.capture(), before);

    let change = Action::Policy(PolicyChange { memory_limit: Some(1), ..PolicyChange::default() });
    let mut lease = silo.lease(&change.clone().into()).await.unwrap();
    lease.authority_clock_ref.authority_epoch.0 += 100;
    lease.authority_clock_ref.arbiter_boot_id.push('x');
    let outcome = silo.submit(lease, &change, "olga").await.unwrap();
    assert_eq!((outcome.rejection(), silo.status().policy.revision), (Some(Reason::Safe), 1));
    assert_eq!(cluster.silos[2].arbiter().await.unwrap().mode, Mode::Safe);
    let armed = cluster.silos[2].arm("olga").await.unwrap();
    assert!(armed.mode == Mode::Armed && armed.clock.authority_epoch.0 > 100);
    assert_eq!(operate(silo, "limit", change).await.policy.unwrap().revision, 2);
    cluster.stop().await;
}
