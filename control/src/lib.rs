//! Trilease's permit and promise state machines. They do no I/O, and time is passed in.

pub mod clock;
pub mod permit;
pub mod promise;
