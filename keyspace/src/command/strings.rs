//! Commands on strings.

use super::deadlines::Unit;
use super::number;
use crate::args::{Args, is};
use crate::float::Float;
use crate::limits::MAX_VALUE;
use crate::reader::Reader;
use crate::reply::{Outcome, Refusal, Reply};
use crate::table::{New, WARM};
use crate::writer::Writer;

pub fn get(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.optional(reader.string(&args[0])?);
    Ok(())
}

pub fn mget(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.array(args.len());
    for (n, key) in args.iter().enumerate() {
        if n % WARM == 0 {
            reader.warm(args.skip(n).iter());
        }
        reply.optional(reader.string(key).ok().flatten());
    }
    Ok(())
}

pub fn strlen(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(reader.string(&args[0])?.map_or(0, <[u8]>::len));
    Ok(())
}

pub fn getrange(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    let (start, end) = (number(&args[1])?, number(&args[2])?);
    let value = reader.string(&args[0])?.unwrap_or_default();
    let len = value.len() as i64;
    let from_start = |at: i64| if at < 0 { (at + len).max(0) } else { at };
    let (first, last) = (from_start(start), from_start(end).min(len - 1));
    let empty = first > last || (end < 0 && end < start && start < 0);
    reply.bulk(if empty { &[] } else { &value[first as usize..=last as usize] });
    Ok(())
}

#[derive(Clone, Copy)]
enum Condition<'a> {
    Absent,
    Present,
    Equals(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Lifetime<'a> {
    Keep,
    Persist,
    Until(Unit, &'a [u8]),
}

/// The options of `SET` and `GETEX`.
#[derive(Default)]
struct Options<'a> {
    condition: Option<Condition<'a>>,
    lifetime: Option<Lifetime<'a>>,
    get: bool,
}

impl<'a> Options<'a> {
    /// An option may be repeated, but not mixed with another of its kind.
    fn parse(args: Args<'a>) -> Result<Self, Refusal> {
        use {Condition::*, Lifetime::*};
        let (mut options, mut args) = (Self::default(), args.iter());
        while let Some(arg) = args.next() {
            let mut operand = || args.next().ok_or(Refusal::SYNTAX);
            match (Unit::of_option(arg), options.condition, options.lifetime) {
                (Some(unit), _, None) => options.lifetime = Some(Until(unit, operand()?)),
                (Some(unit), _, Some(Until(earlier, _))) if unit == earlier => {
                    options.lifetime = Some(Until(unit, operand()?));
                }
                (_, None | Some(Absent), _) if is(arg, "nx") => options.condition = Some(Absent),
                (_, None | Some(Present), _) if is(arg, "xx") => options.condition = Some(Present),
                (_, None, _) if is(arg, "ifeq") => options.condition = Some(Equals(operand()?)),
                (_, _, None | Some(Keep)) if is(arg, "keepttl") => options.lifetime = Some(Keep),
                (_, _, None | Some(Persist)) if is(arg, "persist") => {
                    options.lifetime = Some(Persist)
                }
                _ if is(arg, "get") => options.get = true,
                _ => return Err(Refusal::SYNTAX),
            }
        }
        Ok(options)
    }

    fn deadline(&self, now: i64, command: &str) -> Result<Option<i64>, Refusal> {
        match self.lifetime {
            Some(Lifetime::Until(unit, amount)) => unit.positive(amount, now, command).map(Some),
            _ => Ok(None),
        }
    }
}

pub fn set(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let options = Options::parse(args.skip(2))?;
    if matches!(options.lifetime, Some(Lifetime::Persist)) {
        return Err(Refusal::SYNTAX);
    }
    let deadline = options.deadline(writer.now, "set")?;
    let place = writer.open(&args[0]);
    if options.get {
        reply.optional(writer.string(&place)?);
    }
    let allowed = match options.condition {
        None => true,
        Some(Condition::Absent) => !place.exists(),
        Some(Condition::Present) => place.exists(),
        Some(Condition::Equals(expected)) => writer.string(&place)? == Some(expected),
    };
    match options.lifetime {
        _ if !allowed => {}
        Some(Lifetime::Keep) => writer.update(place, &args[1]),
        _ => writer.put(place, New::bytes(&args[1]), deadline),
    }
    match (options.get, allowed) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.optional(None),
    }
    Ok(())
}

pub fn setnx(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    msetnx(writer, args, reply)
}

pub fn setex(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    set_until(writer, args, Unit::Seconds.positive(&args[1], writer.now, "setex")?, reply)
}

pub fn psetex(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    set_until(writer, args, Unit::Millis.positive(&args[1], writer.now, "psetex")?, reply)
}

fn set_until(writer: &mut Writer, args: Args, deadline: i64, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    writer.put(place, New::bytes(&args[2]), Some(deadline));
    reply.ok();
    Ok(())
}

pub fn getset(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    reply.optional(writer.string(&place)?);
    writer.put(place, New::bytes(&args[1]), None);
    Ok(())
}

pub fn getdel(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    reply.optional(writer.string(&place)?);
    writer.delete(place);
    Ok(())
}

pub fn getex(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let options = Options::parse(args.skip(1))?;
    if options.get
        || options.condition.is_some()
        || matches!(options.lifetime, Some(Lifetime::Keep))
    {
        return Err(Refusal::SYNTAX);
    }
    let deadline = options.deadline(writer.now, "getex")?;
    let place = writer.open(&args[0]);
    reply.optional(writer.string(&place)?);
    let changes = options.lifetime.is_some() && deadline.or(writer.deadline(&place)).is_some();
    if place.exists() && changes {
        writer.set_deadline(place, deadline);
    } else {
        writer.touch(&place);
    }
    Ok(())
}

pub fn delifeq(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    let differs = writer.string(&place)?.is_some_and(|value| value != &args[1]);
    reply.count((!differs && writer.delete(place)).into());
    Ok(())
}

pub fn mset(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(Refusal::arity("mset"));
    }
    set_all(writer, args);
    reply.ok();
    Ok(())
}

pub fn msetnx(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(Refusal::arity("msetnx"));
    }
    let all_absent = args.pairs().all(|(key, _)| !writer.open(key).exists());
    if all_absent {
        set_all(writer, args);
    }
    reply.count(all_absent.into());
    Ok(())
}

fn set_all(writer: &mut Writer, args: Args) {
    for (n, (key, value)) in args.pairs().enumerate() {
        if n % WARM == 0 {
            writer.keyspace.state.warm(writer.db, args.skip(n * 2).iter().step_by(2));
        }
        let place = writer.open(key);
        writer.put(place, New::bytes(value), None);
    }
}

pub fn append(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    let len = writer.string(&place)?.map_or(0, <[u8]>::len) + args[1].len();
    if len > MAX_VALUE {
        return Err(Refusal::LONG_VALUE);
    }
    writer.edit_string(place, |value| {
        grow(value, len);
        value.extend_from_slice(&args[1]);
    });
    reply.count(len);
    Ok(())
}

pub fn setrange(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let offset = u64::try_from(number(&args[1])?);
    let offset = offset.map_err(|_| Refusal::new("ERR offset is out of range"))?;
    let (place, patch) = (writer.open(&args[0]), &args[2]);
    let mut len = writer.string(&place)?.map_or(0, <[u8]>::len);
    if !patch.is_empty() {
        if offset + patch.len() as u64 > MAX_VALUE as u64 {
            return Err(Refusal::LONG_VALUE);
        }
        let range = offset as usize..offset as usize + patch.len();
        len = len.max(range.end);
        writer.edit_string(place, |value| {
            grow(value, len);
            value.resize(len, 0);
            value[range.clone()].copy_from_slice(patch);
        });
    }
    reply.count(len);
    Ok(())
}

/// Spare room is not charged against the memory limit, so it is kept to an eighth.
fn grow(value: &mut Vec<u8>, len: usize) {
    if len > value.capacity() {
        value.reserve_exact(len + len / 8 - value.len());
    }
}

pub fn incr(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    add(writer, &args[0], 1, reply)
}

pub fn decr(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    add(writer, &args[0], -1, reply)
}

pub fn incrby(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    add(writer, &args[0], number(&args[1])?, reply)
}

pub fn decrby(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let amount = number(&args[1])?.checked_neg();
    add(writer, &args[0], amount.ok_or(Refusal::new("ERR decrement would overflow"))?, reply)
}

fn add(writer: &mut Writer, key: &[u8], amount: i64, reply: &mut Reply) -> Outcome {
    let place = writer.open(key);
    let before = writer.string(&place)?.map_or(Ok(0), number)?;
    let sum = before.checked_add(amount).ok_or(Refusal::OVERFLOW)?;
    writer.update(place, itoa::Buffer::new().format(sum).as_bytes());
    reply.integer(sum);
    Ok(())
}

pub fn incrbyfloat(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    let before = writer.string(&place)?.map_or(Some(Float::ZERO), Float::parse);
    let sum = before.ok_or(Float::INVALID)?.add(Float::parse(&args[1]).ok_or(Float::INVALID)?)?;
    writer.update(place, sum.as_bytes());
    reply.bulk(sum.as_bytes());
    Ok(())
}
