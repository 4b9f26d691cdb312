//! Each family of Redis commands beside a synced, replicated Valkey, on small and on large values.

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::Method;
use crate::load::{Load, Measure, Pairs, Running, Step, VALUE, key};
use crate::report::{Report, Unit};
use crate::resp::Resp;
use crate::system::System;

/// Strings, small hashes and the fields of the large hash are each this many.
const KEYS: u64 = Load::GET.keys;
const LARGE_KEYS: u64 = 16;
static LARGE: [u8; 1_000_000] = [b'v'; 1_000_000];

/// Commands, separated by semicolons. `K` is a random key, `H` a small hash's, `N` a counter's and
/// `L` a large value's; `V` is a small value and `BIG` a large one.
struct Work {
    name: &'static str,
    commands: &'static str,
    writes: bool,
    /// Connections, and how often each sends the commands in one pipeline.
    shape: (usize, usize),
}

const PIPELINED: (usize, usize) = (16, 32);
const HEAVY: (usize, usize) = (4, 1);

const fn read(name: &'static str, commands: &'static str, shape: (usize, usize)) -> Work {
    Work { name, commands, writes: false, shape }
}

const fn write(name: &'static str, commands: &'static str, shape: (usize, usize)) -> Work {
    Work { writes: true, ..read(name, commands, shape) }
}

const WORKS: &[Work] = &[
    read("MGET, 10 keys", "MGET K K K K K K K K K K", PIPELINED),
    read("HGET", "HGET H c", PIPELINED),
    read("HGETALL, 5 fields", "HGETALL H", PIPELINED),
    read("EXISTS and TTL", "EXISTS K; TTL K", PIPELINED),
    read("SCAN, 100 keys", "SCAN 0 COUNT 100", PIPELINED),
    read("transaction of 2 GETs", "MULTI; GET K; GET K; EXEC", PIPELINED),
    read("PING", "PING", PIPELINED),
    read("GET, 1 MB", "GET L", HEAVY),
    read("GETRANGE in 1 MB", "GETRANGE L 500000 500063", PIPELINED),
    read("HGET in 100,000 fields", "HGET wide K", PIPELINED),
    read("HSCAN in 100,000 fields", "HSCAN wide 0 COUNT 100", PIPELINED),
    read("HGETALL, 100,000 fields", "HGETALL wide", HEAVY),
    write("SET with EX", "SET K V EX 3600", PIPELINED),
    write("MSET, 4 keys", "MSET K V K V K V K V", PIPELINED),
    write("INCR", "INCR N", PIPELINED),
    write("INCRBYFLOAT", "INCRBYFLOAT N 0.25", PIPELINED),
    write("HSET", "HSET H c V", PIPELINED),
    write("EXPIRE", "EXPIRE K 3600", PIPELINED),
    write("SET and DEL", "SET K V; DEL K", PIPELINED),
    write("SET and GET", "SET K V; GET K", PIPELINED),
    write("transaction of 2 SETs", "MULTI; SET K V; SET K V; EXEC", PIPELINED),
    write("HSET in 100,000 fields", "HSET wide K V", PIPELINED),
    write("SETRANGE in 1 MB", "SETRANGE L 500000 V", PIPELINED),
    write("APPEND to 1 MB", "APPEND L x", PIPELINED),
    write("SET, 1 MB", "SET L BIG", HEAVY),
];

pub async fn time(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let (ours, valkey) = (System::trilease(method).await?, System::durable_valkey().await?);
    fill(&ours).await?;
    fill(&valkey).await?;
    let mut rows = Vec::new();
    for work in WORKS {
        ours.ready().await?;
        let (first, second) = (
            async || measure(method, &ours, work).await,
            async || measure(method, &valkey, work).await,
        );
        let pairs = Pairs::take(method, first, second).await?;
        // The load generator is the bottleneck of fast reads, so those count the servers' CPU time.
        let ([our_rate, their_rate], unit) = match work.writes {
            true => (pairs.medians(|measure| measure.per_second), Unit::PerSecond),
            false => (pairs.medians(|measure| measure.per_cpu_second), Unit::PerCpuSecond),
        };
        let (clients, depth) = work.shape;
        rows.push(vec![
            work.name.to_owned(),
            format!("{clients} × {depth}"),
            unit.show(our_rate),
            unit.show(their_rate),
            format!("{:.2}×", our_rate / their_rate),
        ]);
    }
    report.table(
        "families",
        &["work", "connections × depth", "Trilease", "Valkey", "ratio"],
        &rows,
    );
    Ok(())
}

async fn connect(system: &System) -> anyhow::Result<Resp> {
    Resp::connect(system.addresses[system.leader().await?]).await
}

async fn fill(system: &System) -> anyhow::Result<()> {
    let mut client = connect(system).await?;
    for number in 0..KEYS {
        let mut commands = vec!["SET K V", "HSET H a V b V c V d V e V", "HSET wide K V"];
        commands.extend((number < LARGE_KEYS).then_some("SET L BIG"));
        commands.into_iter().for_each(|command| push(&mut client, &words(command), || number));
        if number % 1000 == 999 {
            client.exchange(|_| {}).await?;
        }
    }
    client.exchange(|_| {}).await
}

async fn measure(method: &Method, system: &System, work: &Work) -> anyhow::Result<Measure> {
    let ((count, depth), mut clients) = (work.shape, Vec::new());
    for _ in 0..count {
        clients.push(connect(system).await?);
    }
    let commands: Vec<_> = work.commands.split("; ").map(words).collect();
    let step = async move |client: &mut Resp, random: &mut SmallRng| {
        for command in commands.iter().cycle().take(commands.len() * depth) {
            push(client, command, || random.random_range(0..KEYS));
        }
        client.exchange(|_| {}).await?;
        Ok(Step { operations: depth as u64, timed: false })
    };
    Running::start(clients, step).measure(method.length, system).await
}

fn words(command: &'static str) -> Vec<&'static [u8]> {
    let word = |word: &'static str| match word {
        "V" => &VALUE[..],
        "BIG" => &LARGE[..],
        _ => word.as_bytes(),
    };
    command.split(' ').map(word).collect()
}

/// Queues a command, with a key of the right kind for each capital letter that stands alone.
fn push(client: &mut Resp, command: &[&[u8]], mut draw: impl FnMut() -> u64) {
    const MOST_WORDS: usize = 12;
    let keys: [Option<[u8; 16]>; MOST_WORDS] =
        std::array::from_fn(|at| match *command.get(at)? {
            b"K" => Some(key(draw())),
            b"H" => Some(key(KEYS + draw())),
            b"N" => Some(key(2 * KEYS + draw())),
            b"L" => Some(key(3 * KEYS + draw() % LARGE_KEYS)),
            _ => None,
        });
    let words: [&[u8]; MOST_WORDS] = std::array::from_fn(|at| {
        keys[at].as_ref().map_or(command.get(at).copied().unwrap_or_default(), |key| &key[..])
    });
    client.push(&words[..command.len()]);
}
