//! Commands on hashes.

use super::number;
use crate::args::{Args, integer};
use crate::float::Float;
use crate::keyspace::Hasher;
use crate::limits::MAX_KEY;
use crate::reader::Reader;
use crate::reply::{Outcome, Refusal, Reply};
use crate::table::{Fields, New};
use crate::writer::{Place, Writer};

fn field<'a>(fields: Option<&'a Fields>, hasher: &Hasher, name: &[u8]) -> Option<&'a [u8]> {
    fields?.get(hasher.hash(name).short(), name)?.string().ok()
}

fn read_field<'a>(reader: &mut Reader<'a>, args: Args) -> Result<Option<&'a [u8]>, Refusal> {
    Ok(field(reader.hash(&args[0])?, &reader.keyspace.state.hasher, &args[1]))
}

pub fn hget(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.optional(read_field(reader, args)?);
    Ok(())
}

pub fn hexists(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(read_field(reader, args)?.is_some().into());
    Ok(())
}

pub fn hstrlen(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(read_field(reader, args)?.map_or(0, <[u8]>::len));
    Ok(())
}

pub fn hmget(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    let fields = reader.hash(&args[0])?;
    reply.array(args.len() - 1);
    for name in args.skip(1).iter() {
        reply.optional(field(fields, &reader.keyspace.state.hasher, name));
    }
    Ok(())
}

pub fn hlen(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(reader.hash(&args[0])?.map_or(0, Fields::len));
    Ok(())
}

pub fn hgetall(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    list(reader.hash(&args[0])?, true, true, reply)
}

pub fn hkeys(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    list(reader.hash(&args[0])?, true, false, reply)
}

pub fn hvals(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    list(reader.hash(&args[0])?, false, true, reply)
}

fn list(fields: Option<&Fields>, names: bool, values: bool, reply: &mut Reply) -> Outcome {
    let len = fields.map_or(0, Fields::len);
    if names && values {
        reply.map(len)
    } else {
        reply.array(len)
    }
    let Some(fields) = fields else { return Ok(()) };
    fields.iter().try_for_each(|record| {
        if names {
            reply.bulk(record.key);
        }
        if values {
            reply.bulk(record.string()?);
        }
        Ok(())
    })
}

/// Sets fields, and counts the new ones.
fn store<'a>(
    writer: &mut Writer,
    place: Place,
    pairs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
) -> Result<usize, Refusal> {
    writer.hash(&place)?;
    if pairs.clone().any(|(name, _)| name.len() > MAX_KEY) {
        return Err(Refusal::LONG_KEY);
    }
    let (hasher, mut added) = (writer.hasher(), 0);
    writer.edit_hash(place, |fields| {
        for (name, value) in pairs.clone() {
            let hash = hasher.hash(name).short();
            let spot = fields.find(hash, name);
            added += usize::from(spot.is_none());
            fields.put(spot, hash, name, [], New::bytes(value));
        }
    });
    Ok(added)
}

fn store_args(writer: &mut Writer, args: Args, command: &str) -> Result<usize, Refusal> {
    if args.len().is_multiple_of(2) {
        return Err(Refusal::arity(command));
    }
    let place = writer.open(&args[0]);
    store(writer, place, args.skip(1).pairs())
}

pub fn hset(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(store_args(writer, args, "hset")?);
    Ok(())
}

pub fn hmset(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    store_args(writer, args, "hmset")?;
    reply.ok();
    Ok(())
}

pub fn hsetnx(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let place = writer.open(&args[0]);
    let exists = field(writer.hash(&place)?, &writer.hasher(), &args[1]).is_some();
    reply.count(if exists { 0 } else { store(writer, place, args.skip(1).pairs())? });
    Ok(())
}

pub fn hdel(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let (place, hasher, names) = (writer.open(&args[0]), writer.hasher(), args.skip(1));
    let fields = writer.hash(&place)?;
    let mut removed = 0;
    if names.iter().any(|name| field(fields, &hasher, name).is_some()) {
        writer.edit_hash(place, |fields| {
            for name in names.iter() {
                if let Some(spot) = fields.find(hasher.hash(name).short(), name) {
                    fields.remove(spot);
                    removed += 1;
                }
            }
        });
    }
    reply.count(removed);
    Ok(())
}

pub fn hincrby(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let amount = number(&args[2])?;
    let place = writer.open(&args[0]);
    let before = field(writer.hash(&place)?, &writer.hasher(), &args[1]).map_or(Some(0), integer);
    let before = before.ok_or(Refusal::new("ERR hash value is not an integer"))?;
    let sum = before.checked_add(amount).ok_or(Refusal::OVERFLOW)?;
    store(writer, place, [(&args[1], itoa::Buffer::new().format(sum).as_bytes())].into_iter())?;
    reply.integer(sum);
    Ok(())
}

pub fn hincrbyfloat(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let amount = Float::parse(&args[2]).ok_or(Float::INVALID)?;
    if !amount.is_finite() {
        return Err(Refusal::new("ERR value is NaN or Infinity"));
    }
    let place = writer.open(&args[0]);
    let before = field(writer.hash(&place)?, &writer.hasher(), &args[1]);
    let before = before.map_or(Some(Float::ZERO), Float::parse);
    let sum = before.ok_or(Refusal::new("ERR hash value is not a float"))?.add(amount)?;
    store(writer, place, [(&args[1], sum.as_bytes())].into_iter())?;
    reply.bulk(sum.as_bytes());
    Ok(())
}
