//! The permit's rules, each on both sides of its edge.

mod bench;
mod exploration;
mod receiver;
mod rounds;
mod scenario;
