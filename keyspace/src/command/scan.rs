//! Commands that list keys or fields.
//!
//! A cursor is a position in the order that all silos share, so it works on any of them, and no
//! split or merge of pages can make a scan skip or repeat a key.

use super::number;
use crate::args::{Args, is};
use crate::glob::glob_matches;
use crate::reader::Reader;
use crate::reply::{Outcome, Refusal, Reply};
use crate::table::{Meta, ONE_PAGE, Record, Table};

const TYPES: [&str; 6] = ["string", "list", "set", "zset", "hash", "stream"];

pub fn keys(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    let mut found = Vec::new();
    reader.database().keys.iter().filter(|entry| glob_matches(&args[0], entry.key)).for_each(
        |entry| {
            reader.show(&entry);
            found.push(entry.key);
        },
    );
    reply.array(found.len());
    found.into_iter().for_each(|key| reply.bulk(key));
    Ok(())
}

pub fn scan(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    let cursor = cursor(&args[0])?;
    let options = Options::parse(args.skip(1), false)?;
    let (next, found) = options.step(&reader.database().keys, cursor);
    header(next, found.len(), reply);
    for entry in found {
        reader.show(&entry);
        reply.bulk(entry.key);
    }
    Ok(())
}

pub fn hscan(reader: &mut Reader, args: Args, reply: &mut Reply) -> Outcome {
    let cursor = cursor(&args[1])?;
    let Some(fields) = reader.hash(&args[0])? else {
        header(0, 0, reply);
        return Ok(());
    };
    let options = Options::parse(args.skip(2), true)?;
    let (next, found) = if cursor == 0 && fields.len() <= ONE_PAGE {
        (0, fields.iter().filter(|field| options.wants(field)).collect())
    } else {
        options.step(fields, cursor)
    };
    header(next, found.len() * if options.values { 2 } else { 1 }, reply);
    for field in found {
        reply.bulk(field.key);
        if options.values {
            reply.bulk(field.string()?);
        }
    }
    Ok(())
}

fn cursor(arg: &[u8]) -> Result<u64, Refusal> {
    let cursor = str::from_utf8(arg).ok().and_then(|text| text.parse().ok());
    cursor.ok_or(Refusal::new("ERR invalid cursor"))
}

fn header(next: u32, len: usize, reply: &mut Reply) {
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(next).as_bytes());
    reply.array(len);
}

struct Options<'a> {
    pattern: &'a [u8],
    count: usize,
    type_name: Option<&'static str>,
    values: bool,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>, of_hash: bool) -> Result<Self, Refusal> {
        let mut options = Self { pattern: b"*", count: 10, type_name: None, values: true };
        let mut args = args.iter();
        while let Some(option) = args.next() {
            let mut operand = || args.next().ok_or(Refusal::SYNTAX);
            if is(option, "match") {
                options.pattern = operand()?;
            } else if is(option, "count") {
                let count = usize::try_from(number(operand()?)?).ok().filter(|&count| count > 0);
                options.count = count.ok_or(Refusal::SYNTAX)?;
            } else if is(option, "type") && !of_hash {
                let name = operand()?;
                let unknown = || format!("ERR unknown type name '{}'", Refusal::excerpt(name));
                options.type_name =
                    Some(TYPES.into_iter().find(|known| is(name, known)).ok_or_else(unknown)?);
            } else if is(option, "novalues") {
                if !of_hash {
                    return Err(Refusal::new("ERR NOVALUES option can only be used in HSCAN"));
                }
                options.values = false;
            } else {
                return Err(Refusal::SYNTAX);
            }
        }
        Ok(options)
    }

    fn wants<M: Meta>(&self, record: &Record<'_, M>) -> bool {
        self.type_name.is_none_or(|name| name == record.type_name())
            && glob_matches(self.pattern, record.key)
    }

    /// The next cursor, and the wanted ones among `count` records from `cursor` on.
    fn step<'t, M: Meta>(&self, table: &'t Table<M>, cursor: u64) -> (u32, Vec<Record<'t, M>>) {
        let (mut found, mut last) = (Vec::new(), None);
        let Ok(from) = u32::try_from(cursor) else { return (0, found) };
        for (seen, (position, spot)) in table.ordered(from).enumerate() {
            // A cursor cannot point between two records with one position.
            if seen >= self.count && last != Some(position) {
                return (position, found);
            }
            last = Some(position);
            found.extend(Some(table.record(spot)).filter(|record| self.wants(record)));
        }
        (0, found)
    }
}
