//! Seeded random commands get the same replies from Trilease as from Valkey.

use std::collections::BTreeSet;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use trilease_keyspace::{COMMANDS, Kind};

use crate::cluster::Cluster;
use crate::resp::{Client, Value, encode};
use crate::valkey::Valkey;

/// A word in capitals is drawn from a pool. One that ends in `?` may be left out, and one that ends
/// in `*` comes up to three times.
const SHAPES: &[&str] = &[
    "get KEY",
    "set KEY VALUE",
    "set KEY VALUE SET*",
    "set KEY INT",
    "setnx KEY VALUE",
    "setex KEY SECONDS VALUE",
    "psetex KEY MILLIS VALUE",
    "getset KEY VALUE",
    "getdel KEY",
    "getex KEY SET?",
    "delifeq KEY VALUE",
    "mget KEY KEY*",
    "mset KEY VALUE PAIR*",
    "msetnx KEY VALUE PAIR*",
    "append KEY VALUE",
    "strlen KEY",
    "getrange KEY INT INT",
    "setrange KEY OFFSET VALUE",
    "incr KEY",
    "decr KEY",
    "incrby KEY INT",
    "decrby KEY INT",
    "incrbyfloat KEY FLOAT",
    "incrbyfloat float FLOAT",
    "del float",
    "hset KEY KEY VALUE PAIR*",
    "hset KEY KEY INT",
    "hmset KEY KEY VALUE PAIR*",
    "hsetnx KEY KEY VALUE",
    "hget KEY KEY",
    "hmget KEY KEY KEY*",
    "hgetall KEY",
    "hkeys KEY",
    "hvals KEY",
    "hlen KEY",
    "hexists KEY KEY",
    "hstrlen KEY KEY",
    "hdel KEY KEY KEY*",
    "hincrby KEY KEY INT",
    "hincrbyfloat KEY KEY FLOAT",
    "hscan KEY CURSOR count 1000 SCAN*",
    "del KEY KEY*",
    "unlink KEY",
    "exists KEY KEY*",
    "touch KEY KEY*",
    "type KEY",
    "rename KEY KEY",
    "renamenx KEY KEY",
    "keys PATTERN",
    "scan CURSOR count 1000 SCAN*",
    "dbsize",
    "FLUSH MODE?",
    "expire KEY SECONDS WHEN*",
    "pexpire KEY MILLIS WHEN*",
    "expireat KEY UNIX WHEN*",
    "pexpireat KEY UNIXMS WHEN*",
    "persist KEY",
    "ttl KEY",
    "pttl KEY",
    "expiretime KEY",
    "pexpiretime KEY",
    "multi",
    "exec",
    "exec",
    "exec",
    "exec",
    "discard",
    "watch KEY KEY*",
    "unwatch",
    "select DB",
    "ping VALUE?",
    "echo VALUE",
    "client setname LABEL",
    "client getname",
    "readonly",
    "nosuch KEY*",
    "command getkeys NAME KEY*",
];

const POOLS: &[(&str, &str)] = &[
    ("KEY", "a|b|c|d|ab|e*|\u{e9}\r\n|"),
    ("VALUE", "x|x|y||7|-1|010|1.5|9223372036854775807|a_b|\0\u{ff}\r\n|LONG"),
    ("LABEL", "app|x|a_b|\u{e9}|"),
    ("PAIR", "KEY VALUE"),
    (
        "INT",
        "0|1|2|5|-1|-2|-7|100|-100|9223372036854775807|-9223372036854775808|9223372036854775808|+1|-0|1.0|x|",
    ),
    ("OFFSET", "0|1|3|600|-1|x|536870912|9223372036854775807"),
    (
        "FLOAT",
        "RANDOM|RANDOM|RANDOM|RANDOM|1|0.1|-0.2|.5|5.|-0|+3|1e3|2E-5|1e-18|3e25|1e4000|1e5000|1e-5000|0x1f|0x.8p1|inf|-Infinity|nan|1e|x|_1|1_|",
    ),
    ("SECONDS", "LIFE|LIFE|LIFE|0|-5|x|9223372036854775807|9223372036854775|-9223372036854775808"),
    ("MILLIS", "LIFEMS|LIFEMS|LIFEMS|0|-5|1.5|9223372036854775807"),
    ("UNIX", "8000000000|8000000000|8000001000|1|0|-1|x|9223372036854776"),
    ("UNIXMS", "8000000000000|8000000000499|8000000000500|1|0|-1"),
    (
        "SET",
        "nx|xx|get|GeT|keepttl|persist|ifeq VALUE|ex SECONDS|px MILLIS|exat UNIX|pxat UNIXMS|ex|what",
    ),
    ("WHEN", "nx|xx|gt|lt|Gt|lt|xx|what"),
    ("CURSOR", "0|0|0|0|0|0|x|-1"),
    (
        "SCAN",
        "match PATTERN|match PATTERN|type string|type HASH|type list|type what|novalues|count 0|count x|match|what",
    ),
    ("PATTERN", "*|?|a*|*b|[ab]|[^a]*|[c-a]|e\\*|??|**|[a|a\\|[]|[^|*[\\a]|"),
    ("FLUSH", "flushdb|flushall|dbsize|dbsize"),
    ("MODE", "sync|ASYNC|what"),
    ("DB", "0|0|0|1|15|16|-1|x"),
    ("NAME", "get|rename|del|ping|what"),
];

struct Commands {
    rng: ChaCha8Rng,
    /// Relative deadlines are all different and far apart, so that no comparison of two depends on
    /// when each server ran them.
    lives: u64,
}

impl Commands {
    fn next(&mut self) -> Vec<String> {
        let mut words = Vec::new();
        let shape = SHAPES.choose(&mut self.rng).unwrap();
        self.expand(shape, &mut words);
        match self.rng.random_range(0..60) {
            0 if words.len() > 1 && !words[0].contains("scan") => drop(words.pop()),
            1 => words.push("extra".to_owned()),
            2..10 => words[0].make_ascii_uppercase(),
            _ => {}
        }
        words
    }

    fn expand(&mut self, shape: &str, words: &mut Vec<String>) {
        for word in shape.split(' ') {
            let name = word.trim_end_matches(['?', '*']);
            if let Some((_, pool)) = POOLS.iter().find(|(pool, _)| *pool == name) {
                let times = match &word[name.len()..] {
                    "" => 1,
                    repeat => self.rng.random_range(0..=if repeat == "?" { 1 } else { 3 }),
                };
                for _ in 0..times {
                    let choice =
                        *pool.split('|').collect::<Vec<_>>().choose(&mut self.rng).unwrap();
                    self.expand(choice, words);
                }
                continue;
            }
            words.push(match word {
                "LONG" => "z".repeat(self.rng.random_range(500..530)),
                "RANDOM" => {
                    format!("{}e{}", self.rng.random::<i64>(), self.rng.random_range(-30..3))
                }
                "LIFE" | "LIFEMS" => {
                    self.lives += 1;
                    let seconds = (self.lives * 7919 % 100_003 + 1) * 1000;
                    (seconds * if word == "LIFE" { 1 } else { 1000 }).to_string()
                }
                _ => word.replace('_', " "),
            });
        }
    }
}

/// Puts in order what the protocol leaves unordered.
fn sorted(name: &str, value: &Value) -> Value {
    let chunks = |value: &Value, size| match value {
        Value::List(kind, items) => {
            let mut chunks: Vec<_> = items.chunks(size).collect();
            chunks.sort();
            Value::List(*kind, chunks.concat())
        }
        other => other.clone(),
    };
    match (name, value) {
        ("keys" | "hkeys" | "hvals", _) => chunks(value, 1),
        ("hgetall", _) => chunks(value, 2),
        ("scan" | "hscan", Value::List(kind, parts)) => {
            Value::List(*kind, vec![parts[0].clone(), chunks(&parts[1], 1)])
        }
        _ => value.clone(),
    }
}

fn agree(name: &str, ours: &Value, theirs: &Value) -> bool {
    let number =
        |value: &Value| value.to_string().parse::<i64>().ok().filter(|number| *number >= 0);
    match (name, number(ours), number(theirs)) {
        // The two servers ran the command at different moments.
        ("ttl" | "expiretime", Some(ours), Some(theirs)) if theirs < 7_000_000_000 => {
            ours.abs_diff(theirs) < 100
        }
        ("pttl" | "pexpiretime", Some(ours), Some(theirs)) if theirs < 7_000_000_000_000 => {
            ours.abs_diff(theirs) < 100_000
        }
        _ => sorted(name, ours) == sorted(name, theirs),
    }
}

/// One connection to each server.
struct Pair {
    clients: [Client; 2],
    queued: Vec<String>,
}

impl Pair {
    /// Sends one pipeline to both, and notes the commands that succeeded.
    fn compare(
        &mut self,
        pipeline: &[Vec<String>],
        succeeded: &mut BTreeSet<String>,
    ) -> Result<(), String> {
        let bytes = pipeline.iter().flat_map(encode).collect::<Vec<u8>>();
        self.clients.iter_mut().for_each(|client| client.send_bytes(&bytes));
        for words in pipeline {
            let ([ours, theirs], name) =
                (self.clients.each_mut().map(Client::read), words[0].to_lowercase());
            let same = match (name.as_str(), &ours, &theirs) {
                ("exec", Value::List(_, ours), Value::List(_, theirs)) => {
                    let mut replies = self.queued.iter().zip(ours).zip(theirs);
                    ours.len() == theirs.len()
                        && replies.all(|((name, ours), theirs)| agree(name, ours, theirs))
                }
                _ => agree(&name, &ours, &theirs),
            };
            if !same {
                return Err(format!(
                    "{words:?} after {:?}\n trilease: {ours:?}\n valkey: {theirs:?}",
                    self.queued
                ));
            }
            match ours.to_string().as_str() {
                "QUEUED" => self.queued.push(name),
                "OK" if name == "multi" => self.queued.clear(),
                _ if matches!(ours, Value::Line('-', _)) => {}
                _ => drop(succeeded.insert(name)),
            }
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn random_commands_through_three_silos_get_valkeys_replies() {
    let (cluster, valkey, mut succeeded) = (Cluster::start(), Valkey::start(), BTreeSet::new());
    let seeds = std::env::var("SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut pairs = [0, 1, 2].map(|slot| {
            let mut clients = [cluster.connect(slot), valkey.connect()];
            for client in &mut clients {
                client.call(&format!("hello {}; flushall", 2 + (seed + slot) % 2));
            }
            Pair { clients, queued: Vec::new() }
        });
        let mut commands = Commands { rng: ChaCha8Rng::seed_from_u64(seed as u64), lives: 0 };
        for round in 0..1000 {
            let pipeline: Vec<_> =
                (0..commands.rng.random_range(1..20)).map(|_| commands.next()).collect();
            if let Err(difference) =
                pairs[commands.rng.random_range(0..3)].compare(&pipeline, &mut succeeded)
            {
                panic!("seed {seed}, round {round}: {difference}\nin {pipeline:?}");
            }
        }
    }
    let data = COMMANDS
        .iter()
        .filter(|command| !matches!(command.kind(), Kind::Local(_)) && command.group != "fill");
    data.for_each(|command| {
        assert!(succeeded.contains(command.name), "{} never succeeded", command.name)
    });
}

#[test]
#[ignore = "needs valkey-server"]
fn the_command_table_has_valkeys_arities_keys_and_write_flags() {
    let (cluster, valkey) = (Cluster::start(), Valkey::start());
    let mut clients = [cluster.connect(0), valkey.connect()];
    for command in COMMANDS
        .iter()
        .filter(|command| command.group != "fill" && !command.name.starts_with("trilease"))
    {
        let [ours, theirs] = clients.each_mut().map(|client| {
            client.send(&format!("command info {}", command.name));
            let fields = client.read().items()[0].items().to_vec();
            let flags =
                ["readonly", "write", "denyoom"].map(|flag| fields[2].to_string().contains(flag));
            (fields[..2].to_vec(), flags, fields[3..6].to_vec())
        });
        assert_eq!(ours, theirs);
    }
}
