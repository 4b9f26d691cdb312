//! The ledger through its public interface, with no cluster.

mod access;
mod append;
mod cursors;
mod durability;
mod golden;
mod proofs;
mod rig;
mod vectors;
mod verify;
