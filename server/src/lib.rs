//! Trilease's Redis protocol and HTTP front ends.

pub mod http;
mod redis;

pub use redis::{Access, RedisServer};
