//! The comparisons that have a goal.

use std::time::Duration;

use crate::Method;
use crate::load::{Client, Load, Pairs, key};
use crate::report::{Goal, Report, Unit};
use crate::system::{System, until};

pub async fn get(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let (ours, valkey) = (System::trilease(method).await?, System::valkey().await?);
    Load::GET.fill(&ours).await?;
    Load::GET.fill(&valkey).await?;
    for (work, clients, depth, goal) in
        [("16 connections 64 deep", 16, 64, 2.0), ("50 connections, unpipelined", 50, 1, 1.0)]
    {
        ours.ready().await?;
        let load = Load { clients, depth, ..Load::GET };
        let pairs =
            Pairs::of(method, load, (&ours, &ours.addresses[..1]), (&valkey, &valkey.addresses))
                .await?;
        let figures = pairs.medians(|measure| measure.per_cpu_second);
        report.compare(
            &format!("GET, {work}"),
            "Valkey",
            figures,
            Unit::PerCpuSecond,
            Goal::AtLeast(goal),
        );
    }
    Ok(())
}

pub async fn pipelined_set(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let (ours, valkey) = (System::trilease(method).await?, System::durable_valkey().await?);
    let (load, leader) = (Load { clients: 16, depth: 64, ..Load::SET }, ours.leader().await?);
    let pairs = Pairs::of(
        method,
        load,
        (&ours, &ours.addresses[leader..=leader]),
        (&valkey, &valkey.addresses[..1]),
    )
    .await?;
    let figures = pairs.medians(|measure| measure.per_second);
    report.compare(
        "durable SET, 16 connections 64 deep",
        "Valkey, synced, 2 replicas",
        figures,
        Unit::PerSecond,
        Goal::AtLeast(2.0),
    );
    Ok(())
}

pub async fn beside_etcd(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let mut systems = [System::trilease(method).await?, System::etcd().await?];
    let (get, set) = (Load { keys: 10_000, ..Load::GET }, Load { keys: 10_000, ..Load::SET });
    let [ours, etcd] = &systems;
    get.fill(ours).await?;
    get.fill(etcd).await?;
    let mut rate = |work: &str, pairs: &Pairs, goal: f64| {
        report.compare(
            work,
            "etcd",
            pairs.medians(|measure| measure.per_second),
            Unit::PerSecond,
            Goal::AtLeast(goal),
        );
    };
    let spread = async |load, [ours, etcd]: &[System; 2]| {
        Pairs::of(method, load, (ours, &ours.running()), (etcd, &etcd.running())).await
    };

    rate("durable SET, 256 clients", &spread(set, &systems).await?, 4.0);
    let leaders = [ours.leader().await?, etcd.leader().await?];
    let at = [[ours.addresses[leaders[0]]], [etcd.addresses[leaders[1]]]];
    let pairs =
        Pairs::of(method, Load { clients: 1, ..set }, (ours, &at[0]), (etcd, &at[1])).await?;
    rate("durable SET, one client", &pairs, 1.5);
    ours.ready().await?;
    rate("linearizable read, 256 clients, hot", &spread(get, &systems).await?, 8.0);
    let mixed = spread(Load { reads: 0.95, zipf: true, ..get }, &systems).await?;
    rate("95% reads on Zipf keys, 256 clients", &mixed, 6.0);

    for (system, leader) in systems.iter_mut().zip(leaders) {
        system.kill((leader + 1) % 3);
    }
    // Until the survivors' promises have run out, they would still read locally.
    until("turned cold", async || {
        Ok(systems[0].info(leaders[0]).await?.contains("trilease_state:cold"))
    })
    .await?;
    rate("linearizable read, 256 clients, one node down", &spread(get, &systems).await?, 4.0);

    let figures = mixed.medians(|measure| measure.latency_ms(0.99));
    report.compare(
        "95% reads on Zipf keys: read p99",
        "etcd",
        figures,
        Unit::Milliseconds,
        Goal::AtMost(0.25),
    );
    Ok(())
}

pub async fn memory(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let load = Load { keys: 1_000_000, ..Load::SET };
    let mut figures = [0.0; 2];
    for (figure, system) in
        figures.iter_mut().zip([System::trilease(method).await?, System::valkey().await?])
    {
        load.fill(&system).await?;
        for node in 0..system.addresses.len() {
            let last = std::iter::once(key(load.keys - 1));
            Client::one(&system, node)
                .await?
                .get(last, |value| assert_eq!(value, Some(load.value)))
                .await?;
        }
        // Time for a snapshot to finish, and for the allocators to give back what they will.
        tokio::time::sleep(Duration::from_secs(3)).await;
        *figure = system.resident()? as f64 / 1e6;
    }
    report.compare(
        "resident memory with a million keys",
        "Valkey",
        figures,
        Unit::Megabytes,
        Goal::AtMost(1.5),
    );
    Ok(())
}
