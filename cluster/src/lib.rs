//! The Trilease silo: actors, QUIC mesh, Raft and disk.

pub mod host;
pub mod permit;
