//! Read barriers, shared by all the requests that arrived before one starts.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::mesh::Purpose;
use crate::raft::{self, Call, Raft};
use crate::replica::Replica;

/// A leader that has not answered by now is asked again.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);

/// The pause after a barrier that failed, unless the leader changes first.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Barriers {
    /// Barriers are numbered as they start.
    started: AtomicU64,
    /// The highest number that a request is waiting for.
    wanted: AtomicU64,
    demand: Notify,
    /// The number and index of the latest barrier that this silo has applied through.
    passed: watch::Sender<(u64, u64)>,
}

impl Barriers {
    /// Waits until this silo has applied through a barrier that starts after this call, and gives its index.
    pub async fn pass(&self) -> u64 {
        // One that is already under way may have read its index before the request arrived.
        let needed = self.started.load(Ordering::SeqCst) + 1;
        if self.wanted.fetch_max(needed, Ordering::SeqCst) < needed {
            self.demand.notify_one();
        }
        let mut passed = self.passed.subscribe();
        let (_, index) =
            *passed.wait_for(|(number, _)| *number >= needed).await.expect("the sender is in self");
        index
    }

    /// Runs barriers one after another while any is wanted, for the silo's life.
    pub async fn run(&self, replica: &Replica, raft: &Raft) {
        let mut leader = replica.leader.subscribe();
        loop {
            while self.wanted.load(Ordering::SeqCst) <= self.passed.borrow().0 {
                self.demand.notified().await;
            }
            let number = self.started.fetch_add(1, Ordering::SeqCst) + 1;
            let member = leader.borrow_and_update().map(|leader| leader.member);
            let attempt = async {
                let index = match member {
                    Some(member) => {
                        timeout(ASK_TIMEOUT, ask(replica, raft, member)).await.ok().flatten()
                    }
                    None => None,
                };
                match index {
                    Some(index) => {
                        replica.apply_through(index).await;
                        self.passed.send_replace((number, index));
                    }
                    None => sleep(RETRY_PAUSE).await,
                }
            };
            // An old leader's index may lie beyond all that the new one will commit.
            tokio::select! {
                biased;
                () = attempt => {}
                _ = leader.changed() => {}
            }
        }
    }
}

async fn ask(replica: &Replica, raft: &Raft, leader: raft::RaftId) -> Option<u64> {
    if leader == replica.origin.member {
        return raft::read_index(raft).await;
    }
    replica.mesh.link_to(leader).ok()?.call(Purpose::Call, &Call::ReadIndex).await.ok()?
}
