//! The leader's part in commands that outlast their log entry. It keeps no state, so the next
//! leader simply goes on.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::desk::Request;
use crate::permit::Absence;
use crate::{Cold, Silo};

/// The pause after an attempt that failed, and between looks at a draining silo's beacons.
const PAUSE: Duration = Duration::from_millis(50);

/// Raft takes no writes during a handover, so one that fails is not tried again at once.
const HANDOVER_EVERY: Duration = Duration::from_secs(2);

/// Runs while this silo leads.
pub(crate) async fn carry_out(silo: &Silo) {
    tokio::join!(biased; flush(silo), drain(silo));
}

async fn flush(silo: &Silo) {
    let mut duties = silo.replica().duties.subscribe();
    while duties.wait_for(|duties| duties.flushing).await.is_ok() {
        if silo.petition("", Request::Purge).await.is_err() {
            sleep(PAUSE).await;
        }
    }
}

async fn drain(silo: &Silo) {
    let (replica, own) = (silo.replica(), silo.slot());
    let mut watch = replica.duties.subscribe();
    loop {
        let duties = *watch.borrow_and_update();
        if duties.drained == Some(own) {
            // It still stands for election, since it may be the only one with the whole log.
            // After a barrier, the peer that is furthest along is one that works.
            if silo.barrier().await.is_ok() {
                sleep(PAUSE).await;
                drop(timeout(HANDOVER_EVERY, silo.hand_over()).await);
            }
            sleep(HANDOVER_EVERY).await;
        } else if let Some((drained, index)) = duties.drained.zip(duties.withdrawal) {
            let condition = replica.cohort.condition(drained);
            let withdrawn = condition.is_none_or(|it| it.applied >= index && stays_cold(it.cold));
            if withdrawn {
                let reachable = condition.is_some();
                drop(silo.petition("", Request::Withdrawn { index, reachable }).await);
            }
            sleep(PAUSE).await;
        } else {
            drop(watch.changed().await);
        }
    }
}

fn stays_cold(cold: Option<Cold>) -> bool {
    matches!(
        cold,
        Some(Cold::Drained(_) | Cold::NoPermit(Absence::ClockGuardClosed | Absence::Stopped))
    )
}
