//! Commands that set and read deadlines.

use super::number;
use crate::args::{Args, is};
use crate::reader::Reader;
use crate::reply::{Outcome, Refusal, Reply};
use crate::writer::Writer;

/// How a client states a deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    pub fn of_option(option: &[u8]) -> Option<Self> {
        use Unit::*;
        let units = [("ex", Seconds), ("px", Millis), ("exat", UnixSeconds), ("pxat", UnixMillis)];
        units.into_iter().find_map(|(name, unit)| is(option, name).then_some(unit))
    }

    /// The deadline for an amount that must be above zero.
    pub fn positive(self, amount: &[u8], now: i64, command: &str) -> Result<i64, Refusal> {
        let amount = Some(number(amount)?).filter(|&amount| amount > 0);
        amount.and_then(|amount| self.deadline(amount, now)).ok_or_else(|| invalid(command))
    }

    fn deadline(self, amount: i64, now: i64) -> Option<i64> {
        amount.checked_mul(self.millis())?.checked_add(self.origin(now))
    }

    fn millis(self) -> i64 {
        if matches!(self, Self::Seconds | Self::UnixSeconds) { 1000 } else { 1 }
    }

    fn origin(self, now: i64) -> i64 {
        if matches!(self, Self::Seconds | Self::Millis) { now } else { 0 }
    }
}

fn invalid(command: &str) -> Refusal {
    format!("ERR invalid expire time in '{command}' command").into()
}

pub fn expire(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    set(writer, args, Unit::Seconds, "expire", reply)
}

pub fn pexpire(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    set(writer, args, Unit::Millis, "pexpire", reply)
}

pub fn expireat(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    set(writer, args, Unit::UnixSeconds, "expireat", reply)
}

pub fn pexpireat(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    set(writer, args, Unit::UnixMillis, "pexpireat", reply)
}

fn set(writer: &mut Writer, args: Args, unit: Unit, command: &str, reply: &mut Reply) -> Outcome {
    let mut flags = [false; 4];
    for option in args.skip(2).iter() {
        let flag = ["nx", "xx", "gt", "lt"].iter().position(|name| is(option, name));
        flags[flag
            .ok_or_else(|| format!("ERR Unsupported option {}", Refusal::excerpt(option)))?] = true;
    }
    let [nx, xx, gt, lt] = flags;
    if nx && (xx || gt || lt) {
        return Err(Refusal::new(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if gt && lt {
        return Err(Refusal::new("ERR GT and LT options at the same time are not compatible"));
    }
    let deadline = unit.deadline(number(&args[1])?, writer.now).ok_or_else(|| invalid(command))?;
    let place = writer.open(&args[0]);
    let allowed = match writer.deadline(&place) {
        None => !xx && !gt,
        Some(current) => !nx && (!gt || deadline > current) && (!lt || deadline < current),
    };
    reply.count((allowed && place.exists()).into());
    // A deadline in the past is a delete, and voids tickets even if the key is absent.
    if allowed && (place.exists() || deadline <= writer.now) {
        writer.set_deadline(place, Some(deadline));
    }
    Ok(())
}

pub fn persist(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    let had_deadline = writer.deadline(&place).is_some();
    if had_deadline {
        writer.set_deadline(place, None);
    }
    reply.count(had_deadline.into());
    Ok(())
}

pub fn ttl(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    get(reader, &args[0], Unit::Seconds, reply)
}

pub fn pttl(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    get(reader, &args[0], Unit::Millis, reply)
}

pub fn expiretime(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    get(reader, &args[0], Unit::UnixSeconds, reply)
}

pub fn pexpiretime(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    get(reader, &args[0], Unit::UnixMillis, reply)
}

fn get(reader: &mut Reader, key: &[u8], unit: Unit, reply: &mut Reply) -> Outcome {
    reply.integer(match reader.peek(key).map(|entry| entry.meta.deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => {
            let left = deadline.saturating_sub(unit.origin(reader.now)).max(0);
            left.saturating_add(unit.millis() / 2) / unit.millis()
        }
    });
    Ok(())
}
