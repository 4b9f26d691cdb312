//! The real Trilease silo on a simulated network, disk and clock.
