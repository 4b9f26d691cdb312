//! Raft's answers to a peer. [`network`](super::network) is the other end.

use std::io;
use std::pin::pin;

use futures_util::{StreamExt, stream};
use openraft::ReadPolicy;
use openraft::raft::{StreamAppendResult, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::network::BULK_TIMEOUT;
use super::{Raft, Snapshot, SnapshotMeta, Types, Vote};
use crate::ledger::transfer;
use crate::mesh::{Purpose, Receiver, Sender};
use crate::replica::Replica;

/// A request with one short reply.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Answered by [`read_index`].
    ReadIndex,
}

/// Precedes a snapshot's bytes.
#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotHeader {
    pub vote: Vote,
    pub meta: SnapshotMeta,
    pub size: u64,
}

/// An index that covers every write committed before this call, if this silo leads and a quorum
/// confirms that now.
pub(crate) async fn read_index(raft: &Raft) -> Option<u64> {
    let linearizer = raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
    Some(linearizer.read_log_id().index())
}

/// Serves one stream that a peer opened.
pub(crate) async fn serve(
    replica: &Replica,
    raft: &Raft,
    purpose: Purpose,
    mut sender: Sender,
    mut receiver: Receiver,
) -> io::Result<()> {
    match purpose {
        Purpose::Call => match receiver.only().await? {
            Call::Vote(request) => {
                sender.send(&raft.vote(request).await.map_err(io::Error::other)?).await
            }
            Call::PreVote(request) => {
                sender.send(&raft.pre_vote(request).await.map_err(io::Error::other)?).await
            }
            Call::TransferLeader(request) => {
                sender
                    .send(&raft.handle_transfer_leader(request).await.map_err(io::Error::other)?)
                    .await
            }
            Call::ReadIndex => sender.send(&read_index(raft).await).await,
        },
        Purpose::Heartbeat | Purpose::Append => {
            let requests = stream::unfold(receiver, |mut receiver| async {
                Some((receiver.next().await.ok()??, receiver))
            });
            let mut replies = pin!(raft.stream_append(requests));
            while let Some(reply) = replies.next().await {
                let reply: StreamAppendResult<Types> =
                    reply.map_err(io::Error::other)?.map_err(Into::into);
                sender.send(&reply).await?;
            }
            Ok(())
        }
        Purpose::Snapshot => {
            let SnapshotHeader { vote, meta, size } = receiver.expect().await?;
            let mut snapshot = replica.snapshots.begin_receiving().await?;
            transfer::receive(&replica.ledger, &mut sender, &mut receiver).await?;
            while snapshot.size < size {
                snapshot
                    .extend(&replica.host, timeout(BULK_TIMEOUT, receiver.expect()).await??)
                    .await?;
            }
            let installed = raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
            sender.send(&installed.map_err(io::Error::other)?).await
        }
        Purpose::Link | Purpose::Control | Purpose::Propose => {
            Err(io::ErrorKind::InvalidInput.into())
        }
    }
}
