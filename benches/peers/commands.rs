//! Operator commands at two sizes of the keyspace and of the arbiter's memory.

use std::time::Instant;

use anyhow::{Context, ensure};
use trilease_cluster::{Action, Flush, Order, Outcome, PolicyChange};
use trilease_ledger::arbiter::ExecutionState;
use trilease_wire::Slot;

use crate::Method;
use crate::load::{Load, median};
use crate::report::{Report, Unit, count};
use crate::resp::Resp;
use crate::system::System;

/// The commands that the arbiter remembers, and the keys.
const SIZES: [(usize, u64); 2] = [(800, 100_000), (8_000, 1_000_000)];

/// The commands of one run, and of one measurement.
const RUN: usize = 100;

async fn ask(client: &mut Resp, words: &[&[u8]]) -> anyhow::Result<Vec<u8>> {
    let words = [&[&b"TRILEASE"[..], b"ARBITER"], words].concat();
    client.call(&words).await?.context("no reply")
}

/// Sees the command with this number to its end, as the command line does. Gives the milliseconds.
async fn give(client: &mut Resp, number: usize, action: Action) -> anyhow::Result<(f64, Outcome)> {
    let (run, step) = (Some(format!("run-{}", number / RUN)), Some(number.to_string()));
    let (json, start) = (serde_json::to_vec(&action)?, Instant::now());
    let lease =
        ask(client, &[b"LEASE", &serde_json::to_vec(&Order { action, run, step })?]).await?;
    loop {
        let outcome: Outcome =
            serde_json::from_slice(&ask(client, &[b"SUBMIT", &lease, &json]).await?)?;
        ensure!(outcome.fault().is_none(), "{:?}", outcome.fault());
        if outcome.state() == ExecutionState::Completed {
            return Ok((start.elapsed().as_secs_f64() * 1e3, outcome));
        }
    }
}

/// The median time of the last run among the first `commands`.
async fn give_many(client: &mut Resp, first: usize, commands: usize) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for number in first..commands {
        let change = PolicyChange { memory_limit: Some(4 << 30), ..PolicyChange::default() };
        times.push(give(client, number, Action::Policy(change)).await?.0);
    }
    Ok(median(times.split_off(times.len() - RUN)))
}

pub async fn at_two_sizes(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (commands, keys) in SIZES {
        let system = System::trilease(method).await?;
        Load { keys, clients: 16, depth: 64, ..Load::GET }.fill(&system).await?;
        let client = &mut Resp::connect(system.addresses[0]).await?;
        let new = give_many(client, 0, commands).await?;
        let repeated = give_many(client, commands - RUN, commands).await?;
        system.ready().await?;

        let leader = Slot::ALL[system.leader().await?];
        let (drain, _) = give(client, commands, Action::Drain(leader)).await?;
        give(client, commands + 1, Action::Resume(leader)).await?;
        system.ready().await?;
        let flush =
            |prefix: &str| Action::Flush(Flush { prefix: prefix.into(), db: 0, caches: vec![] });
        let (none, _) = give(client, commands + 2, flush("other:")).await?;
        let (all, outcome) = give(client, commands + 3, flush("key:")).await?;
        ensure!(outcome.evidence().starts_with(&format!("{keys} keys")), "{}", outcome.evidence());

        let sizes = [commands as f64, keys as f64].map(count);
        let short = [new, repeated].map(|ms| format!("{ms:.2} ms"));
        let long = [drain, none, all].map(|ms| Unit::Milliseconds.show(ms));
        rows.push([&sizes[..], &short, &long].concat());
    }
    let header = [
        "commands remembered",
        "keys",
        "policy set",
        "the same, repeated",
        "drain of the leader",
        "flush of no key",
        "flush of every key",
    ];
    report.table("command-sizes", &header, &rows);
    Ok(())
}
