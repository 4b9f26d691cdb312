//! The ledger, through its HTTP API and its commands.

mod api;
mod commands;
mod described;
