//! `CACHE.GET` and `CACHE.FILL`: storing a loaded value only if nothing overtook the load.
//!
//! A ticket is the version at which the key was seen absent. A *claim* gives one client the turn to
//! load a key while others wait; it affects only who waits, never which fill is accepted.

use super::deadlines::Unit;
use super::number;
use crate::args::{Args, is};
use crate::database::Db;
use crate::feed::ChangeKind;
use crate::history::Version;
use crate::keyspace::{KeyHash, State};
use crate::limits::MAX_FILL_WAIT_MS;
use crate::reader::Reader;
use crate::reply::{Outcome, Refusal, Reply};
use crate::table::New;
use crate::writer::Writer;

/// What a client that is willing to wait for a key should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// The key exists: read it.
    Read,
    /// Nobody is loading it: propose a [`Batch::claim`](crate::Batch::claim).
    Claim,
    /// Another client is loading it: wait for a change to the key, or for this many milliseconds.
    Wait(u64),
}

/// The `WAIT` of a `CACHE.GET` with these arguments, in milliseconds. Zero if there is none.
pub fn fill_patience(args: Args<'_>) -> Result<i64, Refusal> {
    match args.len() {
        1 => Ok(0),
        3 if is(&args[1], "wait") => match number(&args[2])? {
            patience @ 0..=MAX_FILL_WAIT_MS => Ok(patience),
            _ => Err(format!("ERR WAIT must be between 0 and {MAX_FILL_WAIT_MS} ms").into()),
        },
        _ => Err(Refusal::SYNTAX),
    }
}

impl Reader<'_> {
    /// Whose turn it is to load `key`, for a client that gives a loader `patience_ms`.
    pub fn turn(&mut self, key: &[u8], patience_ms: i64) -> Turn {
        if self.peek(key).is_some() {
            return Turn::Read;
        }
        let state = &self.keyspace.state;
        state
            .turn_left(self.db, state.hash(key), self.now, patience_ms)
            .map_or(Turn::Claim, Turn::Wait)
    }
}

impl State {
    /// The milliseconds left of the running turn to load an absent key.
    fn turn_left(&self, db: Db, hash: KeyHash, now: i64, patience: i64) -> Option<u64> {
        let [ticket, began, length] = self.history.claims.get(hash.identity(db))?;
        // Log time can step back, which must not stretch a turn without bound.
        let left = length.min(patience as u64).checked_sub(now.abs_diff(began as i64))?;
        (left > 0 && self.ticket_holds(db, hash, Version(ticket))).then_some(left)
    }

    /// Ties a ticket to its key and cluster, so that one passed with the wrong key is refused.
    fn seal(&self, db: Db, hash: KeyHash, version: Version) -> u32 {
        self.hash([hash.identity(db), version.0].map(u64::to_le_bytes).as_flattened()).short()
    }

    fn miss(&self, db: Db, hash: KeyHash, version: Version, reply: &mut Reply) {
        reply.array(2);
        reply.bulk(b"miss");
        reply.bulk(format!("{:x}-{:08x}", version.0, self.seal(db, hash, version)).as_bytes());
    }
}

fn parse_ticket(ticket: &[u8]) -> Option<(Version, u32)> {
    let (version, seal) = str::from_utf8(ticket).ok()?.split_once('-')?;
    Some((Version(u64::from_str_radix(version, 16).ok()?), u32::from_str_radix(seal, 16).ok()?))
}

pub fn get(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    fill_patience(args)?;
    let state = &reader.keyspace.state;
    if let Some(value) = reader.string(&args[0])? {
        reply.raw(b"*2\r\n$3\r\nhit\r\n");
        reply.bulk(value);
    } else {
        // The same version that `mark` returns when this read runs inside a log entry.
        state.miss(reader.db, state.hash(&args[0]), { state.version }.mark(), reply);
    }
    Ok(())
}

pub fn fill(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let deadline = match (args.get(3).map(Unit::of_option), args.len()) {
        (None, _) => None,
        (Some(Some(unit)), 5) => Some(unit.positive(&args[4], writer.now, "cache.fill")?),
        _ => return Err(Refusal::SYNTAX),
    };
    let invalid = Refusal::new("ERR invalid ticket: pass the one that CACHE.GET gave");
    let (ticket, seal) = parse_ticket(&args[1]).ok_or(invalid)?;
    let place = writer.open(&args[0]);
    let state = &writer.keyspace.state;
    let holds = !place.exists()
        && seal == state.seal(writer.db, place.hash, ticket)
        && ticket < state.version
        && state.ticket_holds(writer.db, place.hash, ticket);
    if holds {
        writer.put(place, New::bytes(&args[2]), deadline);
    }
    reply.count(holds.into());
    Ok(())
}

pub fn claim(writer: &mut Writer, key: &[u8], patience: i64, reply: &mut Reply) {
    let (place, db, now) = (writer.open(key), writer.db, writer.now);
    let state = &mut writer.keyspace.state;
    if !place.exists() && state.turn_left(db, place.hash, now, patience).is_none() {
        let ticket = state.version.mark();
        state.history.claims.put(place.hash.identity(db), [ticket.0, now as u64, patience as u64]);
        state.miss(db, place.hash, ticket, reply);
    }
}

pub fn release(writer: &mut Writer, key: &[u8], ticket: &[u8]) {
    let state = &mut writer.keyspace.state;
    let identity = state.hash(key).identity(writer.db);
    if let Some((Version(ticket), _)) = parse_ticket(ticket)
        && state.history.claims.get(identity).is_some_and(|[holder, ..]| holder == ticket)
    {
        state.history.claims.put(identity, [ticket, 0, 0]);
        writer.keyspace.feed.push(writer.db, ChangeKind::Voided, key);
    }
}
