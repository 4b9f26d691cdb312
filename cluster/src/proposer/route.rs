//! The way from this silo to the leader's log.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use tokio::sync::{mpsc, watch};

use crate::command::Proposal;
use crate::mesh::{Link, Links, Purpose, Receiver};
use crate::raft::{self, Raft};
use crate::replica::{Leader, Replica};

/// Proposals travel in order over one route. When it changes, all that are in flight are sent again.
pub(super) struct Route<'a> {
    replica: &'a Replica,
    raft: &'a Raft,
    leader: watch::Receiver<Option<Leader>>,
    links: watch::Receiver<Links>,
    open: Option<Open<'a>>,
    fresh: bool,
}

struct Open<'a> {
    /// It holds no more than the batches in flight.
    queue: mpsc::UnboundedSender<Arc<Proposal>>,
    carrier: BoxFuture<'a, ()>,
}

impl<'a> Route<'a> {
    pub fn new(replica: &'a Replica, raft: &'a Raft) -> Self {
        let (leader, links) = (replica.leader.subscribe(), replica.mesh.links());
        let mut route = Self { replica, raft, leader, links, open: None, fresh: false };
        route.reopen();
        route
    }

    pub fn reopen(&mut self) {
        let (replica, raft) = (self.replica, self.raft);
        self.fresh = true;
        self.links.mark_unchanged();
        let leader = *self.leader.borrow_and_update();
        self.open = leader.and_then(|leader| {
            let remote = leader.member != replica.origin.member;
            let link = remote.then(|| replica.mesh.link_to(leader.member)).transpose().ok()?;
            let (queue, proposals) = mpsc::unbounded_channel();
            // After a failure the route is dead until the link changes or the pipeline stalls.
            let carrier = carry(replica, raft, link, proposals).then(|_| pending()).boxed();
            Some(Open { queue, carrier })
        });
    }

    /// Whether the route has changed since this was last asked.
    pub fn take_fresh(&mut self) -> bool {
        std::mem::take(&mut self.fresh)
    }

    /// Whether a new proposal stands a chance. One that is held back can still fail for certain.
    pub fn is_usable(&self) -> bool {
        self.open.is_some()
            && self.replica.freshness.stable().is_some()
            && self.replica.hears_leader()
    }

    pub fn send(&self, proposal: Arc<Proposal>) {
        if let Some(open) = &self.open {
            drop(open.queue.send(proposal));
        }
    }

    /// Carries proposals until the route changes. Safe to cancel.
    pub async fn drive(&mut self) {
        let carry = async {
            match &mut self.open {
                Some(open) => open.carrier.as_mut().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = carry => {}
            _ = self.leader.changed() => {}
            _ = self.links.changed() => {}
        }
        self.reopen();
    }
}

async fn carry(
    replica: &Replica,
    raft: &Raft,
    link: Option<Arc<Link>>,
    mut proposals: mpsc::UnboundedReceiver<Arc<Proposal>>,
) -> io::Result<()> {
    let mut stream = match link {
        Some(link) => Some(link.open(Purpose::Propose).await?),
        None => None,
    };
    while let Some(proposal) = proposals.recv().await {
        match &mut stream {
            Some((sender, _)) => sender.send(&proposal).await?,
            None => submit(replica, raft, proposal).await?,
        }
    }
    Ok(())
}

/// The leader's end of a route.
pub(crate) async fn receive(
    replica: &Replica,
    raft: &Raft,
    mut proposals: Receiver,
) -> io::Result<()> {
    while let Some(proposal) = proposals.next().await? {
        submit(replica, raft, proposal).await?;
    }
    Ok(())
}

/// Stamps a proposal and appends it. If this silo does not lead, Raft drops it, and its origin resends.
async fn submit(replica: &Replica, raft: &Raft, proposal: Arc<Proposal>) -> io::Result<()> {
    raft::until_writable(raft).await;
    raft.client_write_ff(replica.time.stamp(Some(proposal)), None).await.map_err(io::Error::other)
}
