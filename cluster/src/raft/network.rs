//! Raft's requests to a peer. [`service`](super::service) is the other end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, pending};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::vote::RaftLeaderId;
use openraft::{EmptyNode, RaftNetworkFactory};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::service::{Call, SnapshotHeader};
use super::{RaftId, Snapshot, Types, Vote};
use crate::disk::{Durable, SnapshotFile};
use crate::ledger::transfer;
use crate::mesh::Purpose;
use crate::replica::Replica;

/// Requests that may await their replies on one stream.
const PIPELINE: usize = 16;

/// The limit on one step of a bulk transfer. A dead link is noticed much sooner, so this only
/// needs to catch a peer that is stuck.
pub(crate) const BULK_TIMEOUT: Duration = Duration::from_secs(30);

const SNAPSHOT_CHUNK: u64 = 256 << 10;

type Rpc<T> = Result<T, RPCError<Types>>;

pub(super) struct Network(Arc<Replica>);

pub(super) struct Peer {
    replica: Arc<Replica>,
    member: RaftId,
    purpose: Purpose,
}

impl Network {
    pub fn new(replica: &Arc<Replica>) -> Self {
        Self(Arc::clone(replica))
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, member: RaftId, _: &EmptyNode) -> Peer {
        Peer { replica: Arc::clone(&self.0), member, purpose: Purpose::Append }
    }

    async fn new_heartbeat_client(&mut self, member: RaftId, node: &EmptyNode) -> Peer {
        Peer { purpose: Purpose::Heartbeat, ..self.new_client(member, node).await }
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}

impl Peer {
    async fn call<R: DeserializeOwned>(&self, call: Call, option: RPCOption) -> Rpc<R> {
        let link = self.replica.mesh.link_to(self.member).map_err(unreachable)?;
        within(option.hard_ttl(), link.call(Purpose::Call, &call)).await.map_err(unreachable)
    }

    /// Sends requests as they come, without waiting for earlier replies.
    async fn pipeline(
        &self,
        mut input: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
        limit: Duration,
    ) -> io::Result<impl Stream<Item = io::Result<AppendResult<Types>>>> {
        let link = self.replica.mesh.link_to(self.member)?;
        let (mut sender, receiver) = within(limit, link.open(self.purpose)).await?;
        let (sent, awaited) = mpsc::channel(PIPELINE);
        let requests = async move {
            while let Some(request) = input.next().await {
                sent.send(request.vote.leader_id.term()).await.map_err(io::Error::other)?;
                sender.send(&request).await?;
            }
            io::Result::Ok(())
        };
        let replies = stream::try_unfold(
            (link, awaited, receiver),
            move |(link, mut awaited, mut receiver)| async move {
                let Some(term) = awaited.recv().await else { return Ok(None) };
                let reply: StreamAppendResult<Types> = within(limit, receiver.expect()).await?;
                if let Ok(Some(matched)) = reply
                    && self.purpose == Purpose::Append
                {
                    self.replica.mesh.note_durable(
                        &link,
                        0,
                        Durable { term, index: matched.index },
                    );
                }
                Ok(Some((reply.map_err(Into::into), (link, awaited, receiver))))
            },
        );
        // A request that fails to leave gets no reply, which reports the failure in its turn. The
        // stream ends with the replies, even if a request is still waiting for room.
        Ok(replies.take_until(requests.then(|_| pending::<()>())))
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: Snapshot,
    ) -> io::Result<SnapshotResponse<Types>> {
        let Snapshot { meta, snapshot: file } = snapshot;
        let link = self.replica.mesh.link_to(self.member)?;
        let (mut sender, mut receiver) = within(BULK_TIMEOUT, link.open(Purpose::Snapshot)).await?;
        let index = meta.last_log_id.map_or(0, |id| id.index);
        within(BULK_TIMEOUT, sender.send(&SnapshotHeader { vote, meta, size: file.size })).await?;
        transfer::send(&self.replica.ledger, index, &mut sender, &mut receiver).await?;
        for offset in (0..file.size).step_by(SNAPSHOT_CHUNK as usize) {
            let chunk = Bytes::from(file.read(&self.replica.host, offset, SNAPSHOT_CHUNK).await?);
            within(BULK_TIMEOUT, sender.send(&chunk)).await?;
        }
        drop(sender);
        // Loading takes time in proportion: allow a second for each megabyte.
        within(BULK_TIMEOUT + Duration::from_secs(file.size >> 20), receiver.only()).await
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<openraft::network::Backoff> {
        None
    }
}

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        // No other heartbeat leaves while one is awaited, so that one must give up quickly.
        let limit =
            if self.purpose == Purpose::Heartbeat { option.hard_ttl() } else { BULK_TIMEOUT };
        Box::pin(async move {
            let replies = self.pipeline(input, limit).await.map_err(unreachable)?;
            Ok(replies.map(|reply| reply.map_err(unreachable)).boxed())
        })
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(Call::Vote(request), option).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(Call::PreVote(request), option).await
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(Call::TransferLeader(request), option).await
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = SnapshotFile;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }
}
