//! The ledger, through its HTTP API and its commands.

mod api;
mod commands;
mod described;
mod follow;
mod nats;
mod purges;
