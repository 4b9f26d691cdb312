//! Why a request, or a whole silo, failed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Why a request got no answer. The text starts with the code that Redis clients see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    /// The request was never proposed, and has no effect.
    #[error("CLUSTERDOWN this silo cannot reach a quorum; the command had no effect")]
    ClusterDown,
    /// The request was proposed, and may or may not take effect.
    #[error(
        "UNKNOWN the write was proposed but not confirmed in time; it may or may not take effect"
    )]
    Unknown,
    /// The write was never proposed, since this silo's disk is full or both its peers' are.
    #[error("CLUSTERDOWN the disk is full, so writes are refused; the command had no effect")]
    DiskFull,
}

/// Why a silo cannot start, or stopped by itself.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// The configuration is wrong.
    #[error("{0}")]
    Config(String),
    /// Another process has the data directory.
    #[error("the data directory is in use by another silo")]
    Locked,
    /// The data directory already belongs to a silo.
    #[error("the data directory is not empty")]
    NotEmpty,
    /// This copy of the data may have forgotten a vote or a write, so it must not take part.
    #[error("this silo is refused: {0}. Give it a fresh copy with `trilease rejoin`")]
    Refused(Refusal),
    /// The QUIC port cannot be bound.
    #[error("cannot listen for QUIC on {0}: {1}")]
    Listen(SocketAddr, Arc<io::Error>),
    /// A file cannot be read or written, is damaged, or has an unknown format.
    #[error("{0}")]
    Disk(Arc<io::Error>),
    /// Raft or the control actors stopped.
    #[error("{0}")]
    Stopped(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Disk(Arc::new(error))
    }
}

/// How a silo's data was found to have gone back in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// Its files are gone.
    #[error("its data directory has lost its files")]
    Wiped,
    /// It does not remember a start that a peer saw.
    #[error("its data is an old copy, from before a start that a peer saw")]
    OldGeneration,
    /// It does not hold entries that it acknowledged.
    #[error("its log is shorter than it had acknowledged")]
    ShortLog,
    /// Another data directory has taken its slot.
    #[error("another data directory has taken its slot")]
    Replaced,
}
