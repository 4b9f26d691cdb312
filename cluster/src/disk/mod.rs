//! The files of a data directory. Each carries its format's version.

mod backend;
mod identity;
mod log;
mod sealed;
mod snapshot;
mod stored;

use std::io;

pub(crate) use backend::Backend;
pub(crate) use identity::{Identity, IdentityFile, Start, Witness};
pub(crate) use log::{Durable, Log};
pub(crate) use sealed::{read_value, write_value};
pub(crate) use snapshot::{SnapshotFile, Snapshots};

/// Puts the file's name in front of an error.
fn in_file(name: &str, error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("data file `{name}`: {error}"))
}

pub(crate) fn unknown_format(found: u32, known: u32) -> io::Error {
    io::Error::other(format!("it has format version {found}, and this build reads version {known}"))
}
