//! Tests of the built command, with real processes, sockets and disks.

mod commands;
mod crashes;
mod disks;
mod embedding;
mod harness;
mod ledger;
mod operations;
mod partitions;
mod reads;
mod rules;
mod timings;
mod wire;
