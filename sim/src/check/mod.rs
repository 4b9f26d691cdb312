//! The checks that hold whatever the workload. Those on answers are in the workloads.

mod permits;
mod recovery;
mod samples;

pub(crate) use permits::Permits;
pub(crate) use recovery::await_recovery;
pub(crate) use samples::{Samples, sample};
