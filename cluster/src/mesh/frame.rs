//! Length-prefixed messages on a QUIC stream.

use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::proposer::MAX_OPERATION_BYTES;

/// The largest operation, with a full batch and a full replication message around it.
const MAX_FRAME_BYTES: usize = MAX_OPERATION_BYTES + (8 << 20);

/// What a stream is for. It is the stream's first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// The handshake, then reports, asks and promises.
    Link,
    /// One v1 control message and its reply.
    Control,
    /// One short Raft request and its reply.
    Call,
    /// One Raft heartbeat.
    Heartbeat,
    /// Proposals, to the leader.
    Propose,
    /// Log entries, from the leader.
    Append,
    /// A snapshot, from the leader.
    Snapshot,
}

impl Purpose {
    /// quinn sends a stream's bytes only when no stream above it has any waiting.
    fn priority(self) -> i32 {
        match self {
            Self::Link => 3,
            Self::Control | Self::Call | Self::Heartbeat => 2,
            Self::Propose | Self::Append => 1,
            Self::Snapshot => 0,
        }
    }
}

pub(crate) struct Sender(quinn::SendStream);

pub(crate) struct Receiver(FramedRead<quinn::RecvStream, LengthDelimitedCodec>);

pub(super) async fn open(
    connection: &quinn::Connection,
    purpose: Purpose,
) -> io::Result<(Sender, Receiver)> {
    let (sender, receiver) = connection.open_bi().await?;
    sender.set_priority(purpose.priority())?;
    let mut sender = Sender(sender);
    sender.send(&purpose).await?;
    Ok((sender, Receiver::new(receiver)))
}

/// Reads what a stream that the peer opened is for.
pub(crate) async fn accept(
    (sender, receiver): (quinn::SendStream, quinn::RecvStream),
) -> io::Result<(Purpose, Sender, Receiver)> {
    let mut receiver = Receiver::new(receiver);
    let purpose: Purpose = receiver.expect().await?;
    sender.set_priority(purpose.priority())?;
    Ok((purpose, Sender(sender), receiver))
}

impl Sender {
    /// If this is cancelled, the stream is of no further use.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let length = postcard::experimental::serialized_size(message).map_err(io::Error::other)?;
        let mut frame = Vec::with_capacity(4 + length);
        frame.extend(u32::try_from(length).map_err(io::Error::other)?.to_be_bytes());
        postcard::to_io(message, &mut frame).map_err(io::Error::other)?;
        Ok(self.0.write_chunk(Bytes::from(frame)).await?)
    }
}

impl Receiver {
    fn new(stream: quinn::RecvStream) -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_read(stream))
    }

    /// The next message, or `None` at the end of the stream. Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let frame = self.0.next().await.transpose()?;
        frame.map(|frame| postcard::from_bytes(&frame).map_err(io::Error::other)).transpose()
    }

    pub async fn expect<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.next().await?.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// The only message. Reading on to the end spares the peer a request to stop sending.
    pub async fn only<T: DeserializeOwned>(mut self) -> io::Result<T> {
        let message = self.expect().await?;
        self.next::<()>().await?;
        Ok(message)
    }
}
