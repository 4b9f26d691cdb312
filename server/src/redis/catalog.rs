//! `COMMAND`, and the errors for commands that are not in the table.

use trilease_keyspace::{Args, COMMANDS, Command, Kind, Local, Refusal, Reply};

/// Redis features that Trilease lacks, with their common commands.
const ABSENT: [(&str, &str); 7] = [
    ("scripts or functions", "eval evalsha eval_ro evalsha_ro script function fcall fcall_ro"),
    (
        "lists",
        "lpush rpush lpop rpop blpop brpop lrange llen lindex lrem lset ltrim lmove blmove rpoplpush brpoplpush",
    ),
    (
        "sets",
        "sadd srem smembers sismember smismember scard spop srandmember sscan sinter sunion sdiff",
    ),
    (
        "sorted sets",
        "zadd zrem zrange zrangebyscore zrevrange zscore zcard zcount zrank zincrby zscan zpopmin bzpopmin",
    ),
    ("streams", "xadd xread xreadgroup xrange xrevrange xlen xack xdel xtrim xgroup xinfo"),
    ("pub/sub", "publish subscribe unsubscribe psubscribe punsubscribe spublish ssubscribe pubsub"),
    (
        "deadlines on hash fields",
        "hexpire hpexpire hexpireat hpexpireat hpersist httl hpttl hsetex hgetex",
    ),
];

/// The error for a request whose command is unknown.
pub fn unknown(words: Args<'_>) -> Refusal {
    let name = Refusal::excerpt(&words[0]);
    let absent = ABSENT
        .iter()
        .find(|(_, names)| names.split(' ').any(|known| known.eq_ignore_ascii_case(&name)));
    if let Some((feature, _)) = absent {
        return format!("ERR unknown command '{name}': Trilease has no {feature}").into();
    }
    let mut quoted = String::new();
    for arg in words.skip(1).iter() {
        let Some(room @ 1..) = 128usize.checked_sub(quoted.len()) else { break };
        quoted += &format!("'{}' ", Refusal::excerpt(&arg[..arg.len().min(room)]));
    }
    format!("ERR unknown command '{name}', with args beginning with: {quoted}").into()
}

/// The first argument, in lower case.
pub fn subcommand(args: Args<'_>) -> String {
    Refusal::excerpt(args.get(0).unwrap_or_default()).to_ascii_lowercase()
}

/// Checks the subcommand of a command that has them, and its number of arguments.
pub fn check_subcommand(command: Local, args: Args<'_>) -> Result<(), Refusal> {
    const MANY: usize = usize::MAX;
    // Each with the least and the most arguments that may follow it.
    let (family, known): (_, &[(&str, usize, usize)]) = match command {
        Local::Client => (
            "client",
            &[
                ("id", 0, 0),
                ("getname", 0, 0),
                ("setname", 1, 1),
                ("setinfo", 2, 2),
                ("info", 0, 0),
                ("tracking", 1, MANY),
                ("caching", 1, 1),
                ("getredir", 0, 0),
            ],
        ),
        Local::Command if !args.is_empty() => (
            "command",
            &[
                ("count", 0, 0),
                ("list", 0, 0),
                ("info", 0, MANY),
                ("docs", 0, MANY),
                ("getkeys", 1, MANY),
            ],
        ),
        Local::Config => ("config", &[("get", 1, MANY), ("set", 0, MANY)]),
        _ => return Ok(()),
    };
    let name = subcommand(args);
    match known.iter().find(|(known, ..)| *known == name) {
        Some(&(_, least, most)) if (least..=most).contains(&(args.len() - 1)) => Ok(()),
        Some(_) => Err(Refusal::arity(&format!("{family}|{name}"))),
        None => {
            Err(format!("ERR unknown subcommand '{}' of '{family}'", Refusal::excerpt(&args[0]))
                .into())
        }
    }
}

pub fn command(args: Args<'_>, reply: &mut Reply<'_>) -> Result<(), Refusal> {
    match (subcommand(args).as_str(), args.len()) {
        (_, 0) | ("info", 1) => {
            reply.array(COMMANDS.len());
            COMMANDS.iter().for_each(|command| describe(command, reply));
        }
        ("info", _) => {
            reply.array(args.len() - 1);
            for name in args.skip(1).iter() {
                match Command::named(name) {
                    Some(command) => describe(command, reply),
                    None => reply.optional(None),
                }
            }
        }
        ("count", _) => reply.count(COMMANDS.len()),
        ("list", _) => {
            reply.array(COMMANDS.len());
            COMMANDS.iter().for_each(|command| reply.bulk(command.name.as_bytes()));
        }
        ("docs", _) => {
            let named = |command: &&Command| {
                args.len() == 1
                    || args
                        .skip(1)
                        .iter()
                        .any(|name| name.eq_ignore_ascii_case(command.name.as_bytes()))
            };
            reply.map(COMMANDS.iter().filter(named).count());
            for command in COMMANDS.iter().filter(named) {
                reply.bulk(command.name.as_bytes());
                reply.map(1);
                reply.bulk(b"group");
                reply.bulk(command.group.as_bytes());
            }
        }
        // `GETKEYS`
        _ => {
            let command =
                Command::named(&args[1]).ok_or(Refusal::new("ERR Invalid command specified"))?;
            if command.key_positions().0 == 0 {
                return Err(Refusal::new("ERR The command has no key arguments"));
            }
            let invalid = Refusal::new("ERR Invalid number of arguments specified for command");
            command.check(args.skip(2)).map_err(|_| invalid)?;
            reply.array(command.keys(args.skip(2)).count());
            command.keys(args.skip(2)).for_each(|key| reply.bulk(key));
        }
    }
    Ok(())
}

fn describe(command: &Command, reply: &mut Reply<'_>) {
    let (flags, categories): (&[_], &[_]) = match command.kind() {
        Kind::Read => (&["readonly"], &["@read"]),
        Kind::Write if command.grows() => (&["write", "denyoom"], &["@write"]),
        Kind::Write => (&["write"], &["@write"]),
        Kind::Local(_) => (&["loading", "stale"], &["@connection"]),
    };
    reply.array(10);
    reply.bulk(command.name.as_bytes());
    reply.integer(command.arity.into());
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.status(flag));
    <[i64; 3]>::from(command.key_positions())
        .into_iter()
        .for_each(|position| reply.integer(position));
    reply.set(categories.len());
    categories.iter().for_each(|category| reply.status(category));
    // No tips, key specifications or subcommands.
    (0..3).for_each(|_| reply.set(0));
}
