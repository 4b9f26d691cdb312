//! The encoding of writes in the log. It is a stored format.
//!
//! ```text
//! batch: format u8, database u8, protocol u8, client varint, who string, step*
//! step:  number u8, count varint, string*
//! string: length varint, bytes
//! ```
//!
//! Numbers below 200 are those of the command table. The rest are the steps named in [`Special`].

use crate::args::{Args, Span};
use crate::command::{Command, Kind};
use crate::database::Db;
use crate::history::Watch;
use crate::reader::Use;
use crate::reply::Protocol;

const FORMAT: u8 = 1;

/// Where a batch comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin<'a> {
    /// The database that its commands start in.
    pub db: Db,
    /// The protocol of its replies.
    pub protocol: Protocol,
    /// The connection's id on the proposing silo, or zero.
    pub client: u64,
    /// The user, for the audit.
    pub who: &'a str,
}

/// A step that no client can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    /// `database`
    Select = 200,
    /// `reply`
    Echo = 201,
    /// `steps u32, replies u32`, then `database, existed, version u64` and `key` for each watch
    Transaction = 202,
    /// `database, key` for each key
    Sweep = 203,
    /// one string of `database, hash u32` for each use
    Touch = 204,
    /// `key, patience i64`
    Claim = 205,
    /// `key, ticket`
    Release = 206,
}

/// One connection's consecutive writes, encoded for [`Keyspace::apply`](crate::Keyspace::apply).
#[derive(Clone, Debug)]
pub struct Batch {
    bytes: Vec<u8>,
    steps: u32,
    replies: u32,
}

impl Batch {
    /// An empty batch.
    pub fn new(origin: Origin<'_>) -> Self {
        Self::with_capacity(origin, 0)
    }

    /// An empty batch with room for `bytes` of commands.
    pub fn with_capacity(origin: Origin<'_>, bytes: usize) -> Self {
        let bytes = Vec::with_capacity(bytes + origin.who.len() + 16);
        let mut batch = Self { bytes, steps: 0, replies: 0 };
        batch.bytes.extend([FORMAT, origin.db.number(), origin.protocol as u8]);
        batch.varint(origin.client);
        batch.string(origin.who.as_bytes());
        batch
    }

    /// Adds a read or write command that has passed [`Command::check`]. `args` leaves out its name.
    #[inline]
    pub fn push(&mut self, command: &Command, args: Args<'_>) {
        self.step(command.number, args.len(), args.iter());
        self.replies += 1;
    }

    /// Moves the commands that follow to another database. It has no reply.
    pub fn select(&mut self, db: Db) {
        self.special(Special::Select, &[&[db.number()]]);
    }

    /// Adds a reply that is already known, to keep its place in a transaction.
    pub fn echo(&mut self, reply: &[u8]) {
        self.special(Special::Echo, &[reply]);
        self.replies += 1;
    }

    /// Adds the steps of `body` as a transaction, which runs only if every watch holds. It has one
    /// reply, that of `EXEC`.
    pub fn transaction(&mut self, watches: &[Watch], body: impl FnOnce(&mut Self)) {
        self.step(Special::Transaction as u8, 1 + watches.len() * 2, [&[0; 8][..]]);
        let (counts, steps, replies) = (self.bytes.len() - 8, self.steps, self.replies);
        for watch in watches {
            let head = [watch.db.number(), watch.existed.into()];
            self.string(&[&head[..], &watch.since.0.to_le_bytes()].concat());
            self.string(&watch.key);
        }
        body(self);
        let added = [self.steps - steps, self.replies - replies].map(u32::to_le_bytes);
        self.bytes[counts..counts + 8].copy_from_slice(added.as_flattened());
        self.replies = replies + 1;
    }

    /// Expires those of `keys` that are due. It has no reply.
    pub fn sweep(&mut self, keys: &[(Db, Vec<u8>)]) {
        self.step(Special::Sweep as u8, keys.len() * 2, []);
        for (db, key) in keys {
            self.string(&[db.number()]);
            self.string(key);
        }
    }

    /// Tells eviction of reads. It has no reply.
    pub fn touch(&mut self, uses: &[Use]) {
        let packed = uses
            .iter()
            .flat_map(|Use { db, hash }| std::iter::once(db.number()).chain(hash.to_le_bytes()));
        self.special(Special::Touch, &[&packed.collect::<Vec<u8>>()]);
    }

    /// Asks for the turn to load `key`. The reply is `CACHE.GET`'s miss if the turn is granted, and
    /// no bytes at all if the key exists or another's turn is running.
    pub fn claim(&mut self, key: &[u8], patience_ms: i64) {
        self.special(Special::Claim, &[key, &patience_ms.to_le_bytes()]);
    }

    /// Ends the turn that came with `ticket`, if it is still running. It has no reply.
    pub fn release(&mut self, key: &[u8], ticket: &[u8]) {
        self.special(Special::Release, &[key, ticket]);
    }

    /// How many replies applying it gives.
    pub fn replies(&self) -> usize {
        self.replies as usize
    }

    /// The encoding so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The encoding.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    fn special(&mut self, special: Special, args: &[&[u8]]) {
        self.step(special as u8, args.len(), args.iter().copied());
    }

    #[inline]
    fn step<'a>(&mut self, number: u8, count: usize, args: impl IntoIterator<Item = &'a [u8]>) {
        self.steps += 1;
        self.bytes.push(number);
        self.varint(count as u64);
        for arg in args {
            self.string(arg);
        }
    }

    #[inline]
    fn string(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Command(&'static Command),
    Special(Special),
}

/// A decoded step. Its arguments are a range of the batch's spans.
#[derive(Clone)]
pub(crate) struct Step {
    pub action: Action,
    pub args: std::ops::Range<usize>,
}

/// Decodes a whole batch before any of it runs, so a damaged one changes nothing.
pub(crate) fn decode<'a>(
    bytes: &'a [u8],
    steps: &mut Vec<Step>,
    spans: &mut Vec<Span>,
) -> Option<Origin<'a>> {
    let (db, protocol) = match *bytes.first_chunk()? {
        [FORMAT, db, 2] => (Db::new(db)?, Protocol::Resp2),
        [FORMAT, db, 3] => (Db::new(db)?, Protocol::Resp3),
        _ => return None,
    };
    let mut cursor = Cursor { bytes, at: 3 };
    let client = cursor.varint()?;
    let who = cursor.string()?;
    let who = str::from_utf8(&bytes[who.start..who.end]).ok()?;
    while let Some(number) = cursor.byte() {
        let first = spans.len();
        for _ in 0..cursor.varint()? {
            spans.push(cursor.string()?);
        }
        let action = action(number, Args::new(bytes, &spans[first..]))?;
        steps.push(Step { action, args: first..spans.len() });
    }
    Some(Origin { db, protocol, client, who })
}

/// What step `number` does, if `args` have the shape that it needs.
#[inline]
fn action(number: u8, args: Args<'_>) -> Option<Action> {
    use Special::*;
    if let Some(command) = Command::numbered(number) {
        let runs = !matches!(command.kind(), Kind::Local(_)) && command.check(args).is_ok();
        return runs.then_some(Action::Command(command));
    }
    let all = [Select, Echo, Transaction, Sweep, Touch, Claim, Release];
    let special = all.into_iter().find(|&special| special as u8 == number)?;
    let names_db = |arg: &[u8], len| arg.len() == len && Db::new(arg[0]).is_some();
    let fits = match special {
        Select => args.len() == 1 && names_db(&args[0], 1),
        Echo | Touch => args.len() == 1,
        Transaction => {
            args.len() % 2 == 1
                && args[0].len() == 8
                && args.skip(1).pairs().all(|(head, _)| names_db(head, 10))
        }
        Sweep => args.pairs().all(|(db, _)| names_db(db, 1)),
        Claim => args.len() == 2 && args[1].len() == 8,
        Release => args.len() == 2,
    };
    fits.then_some(Action::Special(special))
}

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    #[inline]
    fn byte(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.at)?;
        self.at += 1;
        Some(byte)
    }

    #[inline]
    fn varint(&mut self) -> Option<u64> {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(value);
            }
            shift += 7;
        }
    }

    #[inline]
    fn string(&mut self) -> Option<Span> {
        let len = usize::try_from(self.varint()?).ok()?;
        let span = Span { start: self.at, end: self.at.checked_add(len)? };
        self.at = span.end;
        (span.end <= self.bytes.len()).then_some(span)
    }
}
