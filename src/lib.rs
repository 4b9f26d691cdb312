//! A three-node cache cluster whose reads are local and never stale.

pub mod directory;
pub mod local;
pub mod node;
