//! How long writes stop when a node dies, freezes or is stopped in good order.

use std::cell::Cell;
use std::iter::once;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::Method;
use crate::load::{Client, VALUE, key, median};
use crate::report::{Report, Unit};
use crate::system::{Kind, System};

/// etcd holds a write that it forwarded to a dead leader for seconds, so clients of both give up and retry.
const RETRY_AFTER: Duration = Duration::from_millis(50);

const WATCH_FOR: Duration = Duration::from_millis(2_500);

pub async fn pauses(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut systems = [System::trilease(method).await?, System::etcd().await?];
    let mut rows = Vec::new();
    for (event, signal) in
        [("is killed", Signal::KILL), ("freezes", Signal::STOP), ("gets SIGTERM", Signal::TERM)]
    {
        for (role, offset) in [("a follower", 1), ("the leader", 0)] {
            let mut figures = [const { Vec::new() }; 3];
            for _ in 0..method.rounds {
                for (side, system) in systems.iter_mut().enumerate() {
                    let victim = (system.leader().await? + offset) % 3;
                    figures[side].push(longest_pause(system, victim, signal).await?);
                    let back = Instant::now();
                    if signal == Signal::STOP {
                        system.signal(victim, Signal::CONT)?;
                    } else {
                        system.kill(victim);
                        system.start(victim)?;
                    }
                    system.ready().await?;
                    if system.kind == Kind::Trilease {
                        figures[2].push(back.elapsed().as_secs_f64() * 1e3);
                    }
                }
            }
            let figures = figures.map(|figures| Unit::Milliseconds.show(median(figures)));
            rows.push(once(format!("{role} {event}")).chain(figures).collect());
        }
    }
    report.table(
        "failover",
        &[
            "event",
            "Trilease's writes pause",
            "etcd's writes pause",
            "all hot again after its return",
        ],
        &rows,
    );
    Ok(())
}

/// The longest time between two acknowledged writes through a survivor, in milliseconds.
async fn longest_pause(system: &System, victim: usize, signal: Signal) -> anyhow::Result<f64> {
    let survivor = (victim + 1) % 3;
    let (last, longest) = (Cell::new(Instant::now()), Cell::new(Duration::ZERO));
    let write = async {
        let mut client = Client::one(system, survivor).await?;
        loop {
            match timeout(RETRY_AFTER, client.set(once(key(0)), &VALUE)).await {
                Ok(Ok(())) => {
                    longest.set(longest.get().max(last.replace(Instant::now()).elapsed()))
                }
                _ => client = Client::one(system, survivor).await?,
            }
        }
    };
    let fault = async {
        sleep(Duration::from_millis(200)).await;
        system.signal(victim, signal)?;
        sleep(WATCH_FOR).await;
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = write => outcome,
        outcome = fault => outcome,
    }?;
    Ok(longest.get().max(last.get().elapsed()).as_secs_f64() * 1e3)
}
