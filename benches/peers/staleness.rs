//! Write through one node, then read through another, while others write too.

use std::cell::Cell;
use std::iter::once;

use futures_util::future::try_join_all;

use crate::Method;
use crate::load::{Client, Load, key};
use crate::report::{Report, count as grouped};
use crate::system::{Kind, System};

const CHECKERS: u64 = 16;

pub async fn count(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for kind in [Kind::Trilease, Kind::Valkey, Kind::Etcd] {
        let (name, system, pairs) = match kind {
            Kind::Trilease => ("Trilease", System::trilease(method).await?, 100_000),
            Kind::Valkey => {
                ("Valkey, read from a replica", System::durable_valkey().await?, 100_000)
            }
            Kind::Etcd => ("etcd", System::etcd().await?, 10_000),
        };
        let stale = stale_reads(&system, pairs).await?;
        let local = match kind {
            Kind::Trilease => format!("{:.2}%", 100.0 * local_share(&system).await?),
            Kind::Valkey => "all".to_owned(),
            Kind::Etcd => "none".to_owned(),
        };
        rows.push(vec![name.to_owned(), grouped(pairs as f64), grouped(stale as f64), local]);
    }
    report.table("stale", &["system", "pairs", "stale reads", "reads with no network hop"], &rows);
    Ok(())
}

async fn stale_reads(system: &System, pairs: u64) -> anyhow::Result<u64> {
    let writable = if system.kind == Kind::Valkey { 1 } else { 3 };
    let _writers =
        Load { clients: 32, ..Load::SET }.start(system.kind, &system.addresses[..writable]).await?;
    let stale = Cell::new(0);
    let check = async |checker: u64| {
        let here = checker as usize % writable;
        let there = (here + 1 + checker as usize % 2) % 3;
        let (mut writer, mut reader) =
            (Client::one(system, here).await?, Client::one(system, there).await?);
        let key = key(Load::SET.keys + checker);
        for round in 0..pairs / CHECKERS {
            let value = round.to_be_bytes();
            writer.set(once(key), &value).await?;
            reader
                .get(once(key), |read| stale.set(stale.get() + u64::from(read != Some(&value))))
                .await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..CHECKERS).map(check)).await?;
    Ok(stale.get())
}

/// The share of all reads so far that were answered hot.
async fn local_share(system: &System) -> anyhow::Result<f64> {
    let (mut local, mut barrier) = (0.0, 0.0);
    for node in 0..3 {
        let reads = system.reads(node).await?;
        (local, barrier) = (local + reads[0], barrier + reads[1]);
    }
    Ok(local / (local + barrier))
}
