//! Trilease's Redis protocol and HTTP front ends.

mod access;
pub mod http;
mod redis;

pub use access::{Access, Account, DEFAULT_USER, Role};
pub use redis::RedisServer;
