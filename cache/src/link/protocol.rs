//! What an attached cache and a silo say after `TRILEASE ATTACH`.
//!
//! A frame is a 32-bit big-endian length and one message in postcard's encoding.

use std::io;
use std::marker::PhantomData;

use bytes::{BufMut, BytesMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};
use trilease_control::promise::{Ask, Promise, Release, Report, Term};
use trilease_wire::Slot;
use uuid::Uuid;

use super::change::{MAX_KEY, MAX_NAME};
use super::{Change, Journal, MAX_MARKS};
use crate::Error;

/// The command that turns a Redis connection into an attached one.
pub const COMMAND: [&str; 3] = ["TRILEASE", "ATTACH", VERSION];
/// The version of this protocol.
pub const VERSION: &str = "1";
/// The most commits that one process has unanswered. Further callers wait their turn.
pub const MAX_COMMITS: usize = 1024;

/// The longest request: one change with its framing.
const MAX_REQUEST: usize = MAX_NAME + MAX_KEY + 64;
/// The longest reply: a reset with every mark at its longest.
const MAX_REPLY: usize = MAX_MARKS * MAX_REQUEST;

/// From an attached cache to a silo. Indexes in promises are [serials](Journal::serial).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Always answered, with [`Reply::Answer`], which shows that the link is alive.
    Ask(Ask),
    /// What this process has applied.
    Report(Report),
    /// This process is leaving.
    Release(Release),
    /// Sends every change after this serial from now on, or with `None` no more.
    Follow(Option<u64>),
    /// Passes a read barrier. Answered with [`Reply::Done`].
    Barrier {
        /// Echoed in the reply.
        id: u64,
    },
    /// Commits a change. Answered with [`Reply::Done`] once no cache can miss it.
    Commit {
        /// Echoed in the reply.
        id: u64,
        /// The change.
        change: Change,
    },
}

/// From a silo to an attached cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The first frame.
    Welcome(Welcome),
    /// The answer to an ask.
    Answer {
        /// The promise, if one was given.
        promise: Option<Promise>,
        /// The last serial that the silo has applied.
        head: u64,
    },
    /// Consecutive changes.
    Changes {
        /// The serial of the first.
        first: u64,
        /// Each with the silo that waits to acknowledge it, and so needs a report at once.
        changes: Vec<(Slot, Change)>,
    },
    /// The changes asked for are no longer kept. The feed goes on from this state.
    Reset(Journal),
    /// The end of a barrier or a commit.
    Done {
        /// The request's id.
        id: u64,
        /// The serial that the barrier or the change reached.
        outcome: Result<u64, Failure>,
    },
}

/// Who is at the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The cluster's incarnation. Serials of different clusters do not compare.
    pub cluster: Uuid,
    /// The silo.
    pub slot: Slot,
    /// How long its promises last.
    pub term: Term,
}

/// Why a silo did not finish a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// Another silo may do better.
    Unavailable(String),
    /// The mark would be one too many.
    TooManyUpdates,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unavailable(cause) => Self::Unavailable(cause),
            Failure::TooManyUpdates => Self::TooManyUpdates,
        }
    }
}

/// Reads frames of `M`, and writes frames of anything.
#[derive(Debug)]
pub struct Codec<M> {
    frames: LengthDelimitedCodec,
    message: PhantomData<fn() -> M>,
}

impl Codec<Request> {
    /// A silo's end.
    pub fn for_silo() -> Self {
        Self::new(MAX_REQUEST)
    }
}

impl Codec<Reply> {
    /// An attached cache's end.
    pub fn for_cache() -> Self {
        Self::new(MAX_REPLY)
    }
}

impl<M> Codec<M> {
    fn new(limit: usize) -> Self {
        let frames = LengthDelimitedCodec::builder().max_frame_length(limit).new_codec();
        Self { frames, message: PhantomData }
    }
}

impl<M: DeserializeOwned> Decoder for Codec<M> {
    type Item = M;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<M>> {
        let frame = self.frames.decode(input)?;
        frame.map(|frame| postcard::from_bytes(&frame).map_err(violation)).transpose()
    }
}

impl<M, Out: Serialize> Encoder<Out> for Codec<M> {
    type Error = io::Error;

    fn encode(&mut self, message: Out, output: &mut BytesMut) -> io::Result<()> {
        let start = output.len();
        output.put_u32(0);
        postcard::to_io(&message, output.writer()).map_err(violation)?;
        let length = u32::try_from(output.len() - start - 4).map_err(violation)?;
        output[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }
}

/// The error that ends a connection whose other end broke the protocol.
pub fn violation(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
