//! Deleting the keys with a prefix, a bounded piece of the database at a time.

use crate::database::Db;
use crate::keyspace::{Keyspace, Stamp};
use crate::limits::MAX_REMOVALS;
use crate::writer::Writer;

/// The keys that one piece looks at, in about the time that it may spend on removals.
const MAX_SEEN: usize = 8 * MAX_REMOVALS;

/// What one piece of a purge did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Purged {
    /// The keys that it deleted.
    pub keys: u64,
    /// Where the next piece starts, unless this was the last.
    pub next: Option<u32>,
}

impl Keyspace {
    /// Deletes keys that start with `prefix`, as `DEL` would, from the position `from` on.
    ///
    /// A purge starts from zero. That piece also voids the database's fill tickets, since the keys
    /// that are being loaded are not known. Like a scan, the pieces miss no key that stays in place.
    pub fn purge(&mut self, stamp: Stamp, who: &str, db: Db, prefix: &[u8], from: u32) -> Purged {
        self.enter(stamp, who, None);
        let database = &mut self.state.databases[db.index()];
        if from == 0 {
            database.flushed = self.state.version;
        }
        let (mut found, mut last, mut next) = (Vec::new(), None, None);
        for (seen, (position, spot)) in database.keys.ordered(from).enumerate() {
            // A piece cannot end between two keys with one position.
            if (seen >= MAX_SEEN || found.len() >= MAX_REMOVALS) && last != Some(position) {
                next = Some(position);
                break;
            }
            last = Some(position);
            let key = database.keys.record(spot).key;
            if key.starts_with(prefix) {
                found.push(key.to_vec());
            }
        }
        let mut writer = Writer { keyspace: self, db, now: stamp.time_ms };
        let deleted = found.iter().filter(|key| {
            let place = writer.open(key);
            writer.delete(place)
        });
        Purged { keys: deleted.count() as u64, next }
    }
}
