//! The real Trilease silo on a simulated network, disk and clock, and the checks that judge it.

pub mod history;
