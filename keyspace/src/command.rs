//! The one table of commands. Dispatch, transactions, the log, `COMMAND` and the manual all read it.

mod deadlines;
pub(crate) mod fills;
mod hashes;
mod keys;
mod scan;
mod strings;

use self::Handler::{Grow, Local as Here, Read, Write};
use crate::args::{Args, integer};
use crate::limits::{MAX_KEY, MAX_VALUE};
use crate::reader::Reader;
use crate::reply::{Outcome, Refusal, Reply};
use crate::writer::Writer;

/// A command that clients can send.
#[derive(Debug)]
pub struct Command {
    /// Its name, in lower case.
    pub name: &'static str,
    /// Its number of words, name included. A negative arity is a minimum.
    pub arity: i8,
    /// The family that it is listed under.
    pub group: &'static str,
    /// Stands for it in the log. A number is never reused.
    pub(crate) number: u8,
    keys: Keys,
    pub(crate) handler: Handler,
}

/// Where a command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Against this silo's copy of the keyspace.
    Read,
    /// Through the log.
    Write,
    /// In the front end.
    Local(Local),
}

/// The commands that the front end runs itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the command of that name")]
pub enum Local {
    Auth,
    Client,
    Cluster,
    Command,
    Config,
    Discard,
    Echo,
    Exec,
    Hello,
    Info,
    Multi,
    Ping,
    Quit,
    Readonly,
    Reset,
    Select,
    Time,
    Trilease,
    Unwatch,
    Watch,
}

type WriteFn = fn(&mut Writer<'_>, Args<'_>, &mut Reply<'_>) -> Outcome;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Handler {
    Read(fn(&mut Reader<'_>, Args<'_>, &mut Reply<'_>) -> Outcome),
    /// A write that needs no memory.
    Write(WriteFn),
    /// A write that is refused at the memory limit.
    Grow(WriteFn),
    Local(Local),
}

/// Which arguments are keys.
#[derive(Clone, Copy, Debug)]
enum Keys {
    None,
    One,
    Two,
    All,
    /// Every other one.
    Paired,
}

macro_rules! commands {
    ($($group:literal { $($number:literal $name:literal $arity:literal $keys:ident $handler:expr;)* })*) => {
        &[$($(Command {
            name: $name,
            arity: $arity,
            group: $group,
            number: $number,
            keys: Keys::$keys,
            handler: $handler,
        },)*)*]
    };
}

/// Every command.
pub static COMMANDS: &[Command] = commands! {
    "string" {
        1 "get" 2 One Read(strings::get);
        2 "set" -3 One Grow(strings::set);
        3 "setnx" 3 One Grow(strings::setnx);
        4 "setex" 4 One Grow(strings::setex);
        5 "psetex" 4 One Grow(strings::psetex);
        6 "getset" 3 One Grow(strings::getset);
        7 "getdel" 2 One Write(strings::getdel);
        8 "getex" -2 One Write(strings::getex);
        9 "delifeq" 3 One Write(strings::delifeq);
        10 "mget" -2 All Read(strings::mget);
        11 "mset" -3 Paired Grow(strings::mset);
        12 "msetnx" -3 Paired Grow(strings::msetnx);
        13 "append" 3 One Grow(strings::append);
        14 "strlen" 2 One Read(strings::strlen);
        15 "getrange" 4 One Read(strings::getrange);
        16 "setrange" 4 One Grow(strings::setrange);
        17 "incr" 2 One Grow(strings::incr);
        18 "decr" 2 One Grow(strings::decr);
        19 "incrby" 3 One Grow(strings::incrby);
        20 "decrby" 3 One Grow(strings::decrby);
        21 "incrbyfloat" 3 One Grow(strings::incrbyfloat);
    }
    "hash" {
        30 "hset" -4 One Grow(hashes::hset);
        31 "hmset" -4 One Grow(hashes::hmset);
        32 "hsetnx" 4 One Grow(hashes::hsetnx);
        33 "hget" 3 One Read(hashes::hget);
        34 "hmget" -3 One Read(hashes::hmget);
        35 "hgetall" 2 One Read(hashes::hgetall);
        36 "hkeys" 2 One Read(hashes::hkeys);
        37 "hvals" 2 One Read(hashes::hvals);
        38 "hlen" 2 One Read(hashes::hlen);
        39 "hexists" 3 One Read(hashes::hexists);
        40 "hstrlen" 3 One Read(hashes::hstrlen);
        41 "hdel" -3 One Write(hashes::hdel);
        42 "hincrby" 4 One Grow(hashes::hincrby);
        43 "hincrbyfloat" 4 One Grow(hashes::hincrbyfloat);
        44 "hscan" -3 One Read(scan::hscan);
    }
    "keyspace" {
        50 "del" -2 All Write(keys::del);
        51 "unlink" -2 All Write(keys::del);
        52 "exists" -2 All Read(keys::exists);
        53 "touch" -2 All Read(keys::touch);
        54 "type" 2 One Read(keys::type_of);
        55 "rename" 3 Two Write(keys::rename);
        56 "renamenx" 3 Two Write(keys::renamenx);
        57 "keys" 2 None Read(scan::keys);
        58 "scan" -2 None Read(scan::scan);
        59 "dbsize" 1 None Read(keys::dbsize);
        60 "flushdb" -1 None Write(keys::flushdb);
        61 "flushall" -1 None Write(keys::flushall);
        62 "expire" -3 One Write(deadlines::expire);
        63 "pexpire" -3 One Write(deadlines::pexpire);
        64 "expireat" -3 One Write(deadlines::expireat);
        65 "pexpireat" -3 One Write(deadlines::pexpireat);
        66 "persist" 2 One Write(deadlines::persist);
        67 "ttl" 2 One Read(deadlines::ttl);
        68 "pttl" 2 One Read(deadlines::pttl);
        69 "expiretime" 2 One Read(deadlines::expiretime);
        70 "pexpiretime" 2 One Read(deadlines::pexpiretime);
    }
    "fill" {
        80 "cache.get" -2 One Read(fills::get);
        81 "cache.fill" -4 One Grow(fills::fill);
    }
    "transaction" {
        0 "multi" 1 None Here(Local::Multi);
        0 "exec" 1 None Here(Local::Exec);
        0 "discard" 1 None Here(Local::Discard);
        0 "watch" -2 All Here(Local::Watch);
        0 "unwatch" 1 None Here(Local::Unwatch);
    }
    "connection" {
        0 "hello" -1 None Here(Local::Hello);
        0 "auth" -2 None Here(Local::Auth);
        0 "ping" -1 None Here(Local::Ping);
        0 "echo" 2 None Here(Local::Echo);
        0 "select" 2 None Here(Local::Select);
        0 "quit" -1 None Here(Local::Quit);
        0 "reset" 1 None Here(Local::Reset);
        0 "readonly" 1 None Here(Local::Readonly);
        0 "readwrite" 1 None Here(Local::Readonly);
        0 "client" -2 None Here(Local::Client);
    }
    "server" {
        0 "command" -1 None Here(Local::Command);
        0 "config" -2 None Here(Local::Config);
        0 "info" -1 None Here(Local::Info);
        0 "time" 1 None Here(Local::Time);
        0 "cluster" -2 None Here(Local::Cluster);
        0 "trilease" -2 None Here(Local::Trilease);
    }
};

const SLOTS: usize = 256;

/// The commands by the hash of their names, with linear probing.
static BY_NAME: [Option<&Command>; SLOTS] = {
    let (mut slots, mut n) = ([None; SLOTS], 0);
    while n < COMMANDS.len() {
        let mut slot = name_hash(COMMANDS[n].name.as_bytes());
        while slots[slot].is_some() {
            slot = (slot + 1) % SLOTS;
        }
        slots[slot] = Some(&COMMANDS[n]);
        n += 1;
    }
    slots
};

static BY_NUMBER: [Option<&Command>; 256] = {
    let (mut slots, mut n) = ([None; 256], 0);
    while n < COMMANDS.len() {
        let number = COMMANDS[n].number as usize;
        if number != 0 {
            assert!(slots[number].is_none(), "two commands share a number");
            slots[number] = Some(&COMMANDS[n]);
        }
        n += 1;
    }
    slots
};

#[inline]
const fn name_hash(name: &[u8]) -> usize {
    let [first, second, .., last] = *name else { return 0 };
    ((first & 31) as usize * 61
        + (second & 31) as usize * 7
        + (last & 31) as usize * 17
        + name.len())
        % SLOTS
}

impl Command {
    /// The command with this name, in any case.
    #[inline]
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        let mut slot = name_hash(name);
        loop {
            let command = BY_NAME[slot]?;
            if name.eq_ignore_ascii_case(command.name.as_bytes()) {
                return Some(command);
            }
            slot = (slot + 1) % SLOTS;
        }
    }

    #[inline]
    pub(crate) fn numbered(number: u8) -> Option<&'static Self> {
        BY_NUMBER[usize::from(number)]
    }

    /// Where it runs.
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.handler {
            Read(_) => Kind::Read,
            Write(_) | Grow(_) => Kind::Write,
            Here(local) => Kind::Local(local),
        }
    }

    /// Whether it is refused at the memory limit.
    pub fn grows(&self) -> bool {
        matches!(self.handler, Grow(_))
    }

    /// Whether it is `CACHE.GET`.
    #[inline]
    pub fn issues_tickets(&self) -> bool {
        self.number == 80
    }

    /// The most stored values that its reply can hold, or `None` if only the data sets a bound.
    #[inline]
    pub fn values_in_reply(&self, args: Args<'_>) -> Option<usize> {
        match self.name {
            "set" => Some(usize::from(args.skip(2).iter().any(|arg| crate::args::is(arg, "get")))),
            "get" | "getset" | "getdel" | "getex" | "getrange" | "hget" | "cache.get" => Some(1),
            "mget" | "hmget" => Some(args.len()),
            "hgetall" | "hkeys" | "hvals" | "hscan" | "keys" | "scan" => None,
            _ => Some(0),
        }
    }

    /// Checks the number of arguments and the lengths of keys and values. `args` leaves out the name.
    #[inline]
    pub fn check(&self, args: Args<'_>) -> Result<(), Refusal> {
        let (words, arity) = (args.len() + 1, usize::from(self.arity.unsigned_abs()));
        if words != arity && (self.arity > 0 || words < arity) {
            return Err(Refusal::arity(self.name));
        }
        if args.iter().all(|arg| arg.len() <= MAX_KEY) {
            Ok(())
        } else if self.keys(args).any(|key| key.len() > MAX_KEY) {
            Err(Refusal::LONG_KEY)
        } else if args.iter().any(|arg| arg.len() > MAX_VALUE) {
            Err(Refusal::LONG_VALUE)
        } else {
            Ok(())
        }
    }

    /// The keys among `args`.
    #[inline]
    pub fn keys<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (_, last, step) = self.key_positions();
        args.take(usize::try_from(last).unwrap_or(usize::MAX)).iter().step_by(step.max(1) as usize)
    }

    /// The first key's position, the last one's and the step between them, as `COMMAND` gives them.
    #[inline]
    pub fn key_positions(&self) -> (i64, i64, i64) {
        match self.keys {
            Keys::None => (0, 0, 0),
            Keys::One => (1, 1, 1),
            Keys::Two => (1, 2, 1),
            Keys::All => (1, -1, 1),
            Keys::Paired => (1, -1, 2),
        }
    }
}

fn number(arg: &[u8]) -> Result<i64, Refusal> {
    integer(arg).ok_or(Refusal::NOT_INTEGER)
}
