//! Reads a log of format 1, which was a redb database, so that it can be rewritten.

use std::io;
use std::sync::Arc;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::segment::Change;
use crate::disk::Backend;
use crate::host::File;

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const REGISTERS: TableDefinition<&str, &[u8]> = TableDefinition::new("registers");

/// How every redb file begins.
pub(super) const TAG: [u8; 4] = *b"redb";

/// The changes that would make an empty log equal to this one.
pub(super) fn read(file: Arc<dyn File>) -> io::Result<Vec<Change>> {
    changes(file).map_err(io::Error::other)
}

fn changes(file: Arc<dyn File>) -> Result<Vec<Change>, Box<dyn std::error::Error + Send + Sync>> {
    let mut builder = Database::builder();
    builder.set_cache_size(2 << 20).set_check_integrity_on_open(true);
    let database = builder.create_with_backend(Backend(file))?;
    let transaction = database.begin_read()?;
    let registers = transaction.open_table(REGISTERS)?;
    let (mut changes, mut first) = (Vec::new(), 0);
    if let Some(vote) = registers.get("vote")? {
        changes.push(Change::Vote(postcard::from_bytes(vote.value())?));
    }
    if let Some(purged) = registers.get("purged")? {
        let purged = postcard::from_bytes(purged.value())?;
        changes.push(Change::Purge(purged));
        first = purged.index + 1;
    }
    for row in transaction.open_table(ENTRIES)?.range(first..)? {
        changes.push(Change::Append(postcard::from_bytes(row?.1.value())?));
    }
    Ok(changes)
}
