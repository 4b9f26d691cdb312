//! Commands on keys of any type.

use crate::args::{Args, is};
use crate::database::{Db, Entry};
use crate::reader::Reader;
use crate::reply::{Outcome, Refusal, Reply};
use crate::table::New;
use crate::writer::Writer;

pub fn exists(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(args.iter().filter_map(|key| reader.peek(key)).count());
    Ok(())
}

pub fn touch(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(args.iter().filter_map(|key| reader.get(key)).count());
    Ok(())
}

pub fn type_of(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    reply.status(reader.peek(&args[0]).map_or("none", Entry::type_name));
    Ok(())
}

pub fn dbsize(reader: &mut Reader, _: Args, reply: &mut Reply) -> Outcome {
    reply.count(reader.database().keys.len());
    Ok(())
}

pub fn del(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    let mut deleted = 0;
    for key in args.iter() {
        let place = writer.open(key);
        deleted += usize::from(writer.delete(place));
    }
    reply.count(deleted);
    Ok(())
}

pub fn rename(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    move_key(writer, &args[0], &args[1], true)?;
    reply.ok();
    Ok(())
}

pub fn renamenx(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(move_key(writer, &args[0], &args[1], false)?.into());
    Ok(())
}

fn move_key(writer: &mut Writer, from: &[u8], to: &[u8], replace: bool) -> Result<bool, Refusal> {
    let taken = writer.open(to).exists();
    let source = writer.open(from);
    if !source.exists() {
        return Err(Refusal::new("ERR no such key"));
    }
    if from == to || taken && !replace {
        return Ok(false);
    }
    let deadline = writer.deadline(&source);
    let inline;
    let value = match writer.boxed(&source) {
        Some(boxed) => New::Boxed(boxed),
        None => {
            inline = writer.string(&source)?.unwrap_or_default().to_vec();
            New::Inline(&inline)
        }
    };
    writer.delete(source);
    let target = writer.open(to);
    writer.put(target, value, deadline);
    Ok(true)
}

pub fn flushdb(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    flush(writer, std::iter::once(writer.db), args, reply)
}

pub fn flushall(writer: &mut Writer, args: Args, reply: &mut Reply) -> Outcome {
    flush(writer, Db::all(), args, reply)
}

fn flush(
    writer: &mut Writer,
    dbs: impl Iterator<Item = Db>,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    if args.len() > 1 || args.iter().any(|mode| !is(mode, "sync") && !is(mode, "async")) {
        return Err(Refusal::SYNTAX);
    }
    dbs.for_each(|db| writer.flush(db));
    reply.ok();
    Ok(())
}
