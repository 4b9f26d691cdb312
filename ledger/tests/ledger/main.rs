//! The ledger through its public interface, with no cluster.

mod access;
mod append;
mod arbiter;
mod cursors;
mod disk;
mod dispatch;
mod durability;
mod erasure;
mod events;
mod golden;
mod history;
mod projections;
mod proofs;
mod rig;
mod vectors;
mod verify;
