//! Sizes, shapes and events far from the headline loads.

use std::fs;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::sleep;

use crate::Method;
use crate::load::{Load, Measure, VALUE, key};
use crate::relay::Relay;
use crate::report::{Report, Unit, count};
use crate::resp::Resp;
use crate::system::{System, until};

const PIPELINED: Load = Load { clients: 16, depth: 64, ..Load::GET };

/// One client that waits for each answer, so its latency shows every stall.
const PROBE: Load = Load { clients: 1, keys: 1_000, ..Load::GET };

static MEGABYTE: [u8; 1 << 20] = [b'v'; 1 << 20];

fn rate(measure: &Measure) -> String {
    Unit::PerSecond.show(measure.per_second)
}

fn seconds(since: Instant) -> String {
    format!("{:.1} s", since.elapsed().as_secs_f64())
}

/// The same steps at three sizes.
pub async fn scale(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for keys in [100_000, 1_000_000, 10_000_000] {
        let mut system = System::trilease(method).await?;
        let (load, start) = (Load { keys, ..PIPELINED }, Instant::now());
        load.fill(&system).await?;
        let filled = Unit::PerSecond.show(keys as f64 / start.elapsed().as_secs_f64());
        sleep(Duration::from_secs(3)).await;
        system.ready().await?;
        let reads = load.measure(method, &system, &system.addresses[..1]).await?;
        let memory = Unit::Megabytes.show(system.resident()? as f64 / 1e6);
        let follower = (system.leader().await? + 1) % 3;
        system.kill(follower);
        let start = Instant::now();
        system.start(follower)?;
        system.ready().await?;
        rows.push(vec![count(keys as f64), filled, rate(&reads), memory, seconds(start)]);
    }
    report.table(
        "scale",
        &[
            "keys",
            "pipelined SET of new keys",
            "pipelined GET",
            "resident",
            "from `kill -9` to hot",
        ],
        &rows,
    );
    Ok(())
}

/// Loads that both Trilease and Valkey can take.
pub async fn shapes(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let large = Load { clients: 4, keys: 64, value: &MEGABYTE, ..Load::GET };
    let hot_key = Load { clients: 50, keys: 1, ..Load::GET };
    let shapes = [
        ("GET of 1 MB, 4 connections", large, None),
        ("durable SET of 1 MB, 4 connections", Load { reads: 0.0, ..large }, None),
        (
            "GET of one key that 4 other connections keep writing, 50 connections",
            hot_key,
            Some(Load { clients: 4, reads: 0.0, ..hot_key }),
        ),
        ("GET, 5,000 connections", Load { clients: 5_000, ..Load::GET }, None),
        ("durable SET, 5,000 connections", Load { clients: 5_000, ..Load::SET }, None),
    ];
    let mut rows: Vec<_> = shapes.iter().map(|(work, ..)| vec![(*work).to_owned()]).collect();
    rows.push(vec!["idle, all three nodes".to_owned()]);
    for trilease in [true, false] {
        let system = if trilease {
            System::trilease(method).await?
        } else {
            System::durable_valkey().await?
        };
        let cpu = system.cpu()?;
        sleep(Duration::from_secs(5)).await;
        rows[shapes.len()]
            .push(format!("{:.1}% of a core", (system.cpu()? - cpu).as_secs_f64() / 5.0 * 100.0));
        for ((_, load, beside), row) in shapes.iter().zip(&mut rows) {
            load.fill(&system).await?;
            system.ready().await?;
            let leader = [system.addresses[system.leader().await?]];
            let _beside = match beside {
                Some(beside) => Some(beside.start(system.kind, &leader).await?),
                None => None,
            };
            let measure = load.measure(method, &system, &leader).await?;
            row.push(format!(
                "{}, p99 {}",
                rate(&measure),
                Unit::Milliseconds.show(measure.latency_ms(0.99))
            ));
        }
    }
    report.table("shapes", &["work", "Trilease", "Valkey, synced, 2 replicas"], &rows);
    Ok(())
}

/// Silos that are some way apart.
pub async fn distance(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for delay in [1, 20] {
        let mut relays = Vec::new();
        let system = System::trilease_with(method, |directory| {
            let files = [0, 1, 2].map(|slot| directory.join(format!("silo{slot}/trilease.toml")));
            let mut members = Vec::new();
            for file in &files {
                let settings: toml::Table = fs::read_to_string(file)?.parse()?;
                let relay = Relay::start(
                    settings["listen"]["quic"].clone().try_into()?,
                    Duration::from_millis(delay),
                )?;
                members.push(relay.address.to_string());
                relays.push(relay);
            }
            for file in &files {
                let mut settings: toml::Table = fs::read_to_string(file)?.parse()?;
                settings["cluster"]["members"] = members.clone().into();
                fs::write(file, settings.to_string())?;
            }
            Ok(())
        })
        .await?;
        PROBE.fill(&system).await?;
        let leader = system.leader().await?;
        let at = |offset: usize| [system.addresses[(leader + offset) % 3]];
        let mut row = vec![format!("{delay} ms")];
        for (load, offset) in
            [(PROBE, 1), (Load { reads: 0.0, ..PROBE }, 0), (Load { reads: 0.0, ..PROBE }, 1)]
        {
            row.push(format!(
                "{:.2} ms",
                load.measure(method, &system, &at(offset)).await?.latency_ms(0.5)
            ));
        }
        row.push(rate(&Load { reads: 0.0, ..PIPELINED }.measure(method, &system, &at(0)).await?));
        rows.push(row);
    }
    let header = [
        "each way",
        "GET, median",
        "SET at the leader",
        "SET at a follower",
        "SET, 16 connections 64 deep",
    ];
    report.table("distance", &header, &rows);
    Ok(())
}

/// One client's reads while the cluster of a million keys does something heavy.
pub async fn disturbances(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut system = System::trilease(method).await?;
    let all = Load { keys: 1_000_000, ..Load::SET };
    all.fill(&system).await?;
    let leader = system.leader().await?;
    let (follower, mut admin) = ((leader + 1) % 3, Resp::connect(system.addresses[leader]).await?);
    let mut rows = Vec::new();

    // Steady writes, until the log has grown enough for the leader to take another snapshot.
    let snapshot = system.directory.path().join(format!("silo{leader}/data/snapshot"));
    let taken = || fs::metadata(&snapshot).and_then(|file| file.modified()).ok();
    sleep(Duration::from_secs(2)).await;
    let before = taken();
    let writes = Load { clients: 1, depth: 256, ..all }
        .start(system.kind, &system.addresses[leader..=leader])
        .await?;
    let snapshotted = until("took a snapshot", async || Ok(taken() != before));
    rows.push(probe("pipelined writes, through a snapshot", &system, leader, snapshotted).await?);
    drop(writes);

    system.kill(follower);
    all.fill(&system).await?;
    system.start(follower)?;
    rows.push(
        probe("a returning silo's catch-up on a million writes", &system, leader, system.ready())
            .await?,
    );

    let deadline = SystemTime::now() + Duration::from_secs(12);
    let deadline_ms = deadline.duration_since(UNIX_EPOCH)?.as_millis().to_string();
    for number in PROBE.keys..all.keys {
        admin.push(&[b"SET", &key(number), &VALUE, b"PXAT", deadline_ms.as_bytes()]);
        if number % 2_000 == 1_999 {
            admin.exchange(|_| {}).await?;
        }
    }
    sleep((deadline - Duration::from_millis(500)).duration_since(SystemTime::now())?).await;
    let left = Some(PROBE.keys.to_string().into_bytes());
    let expired = until("expired the keys", async || Ok(admin.call(&[b"DBSIZE"]).await? == left));
    rows.push(probe("a million keys expiring at once", &system, leader, expired).await?);

    report.table("disturbances", &["reads during", "p99.9", "slowest", "local"], &rows);
    Ok(())
}

async fn probe(
    what: &str,
    system: &System,
    node: usize,
    event: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Vec<String>> {
    let before = system.reads(node).await?;
    let measure = PROBE
        .start(system.kind, &system.addresses[node..=node])
        .await?
        .during(system, event)
        .await?;
    let after = system.reads(node).await?;
    let [local, barrier] = [0, 1].map(|kind| after[kind] - before[kind]);
    let latency = |share| format!("{:.2} ms", measure.latency_ms(share));
    Ok(vec![
        what.to_owned(),
        latency(0.999),
        latency(1.0),
        format!("{:.2}%", 100.0 * local / (local + barrier)),
    ])
}
