//! Trilease beside Valkey and etcd: real processes on loopback, measured in one run.
//!
//! `cargo bench --bench peers -- --help` lists the options. `valkey-server` and `etcd` must be on the PATH.

mod administrator;
mod commands;
mod effects;
mod etcd;
mod failover;
mod families;
mod headline;
mod http1;
mod ledger;
mod load;
mod projections;
mod relay;
mod report;
mod resp;
mod staleness;
mod system;
mod tls;
mod wide;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use report::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    /// What to measure [default: everything].
    sections: Vec<Section>,
    /// The length of one measurement.
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// How often each system is measured, taking turns. The median counts.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Put the results into docs/performance.md.
    #[arg(long)]
    write: bool,
    /// The command to measure.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_trilease"))]
    trilease: PathBuf,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// GET beside one Valkey.
    Get,
    /// Pipelined SET beside a synced, replicated Valkey.
    Set,
    /// Writes, reads and a mix beside three etcd members.
    Etcd,
    /// Resident memory beside Valkey.
    Memory,
    /// Stale reads in each system under a write load.
    Stale,
    /// Each family of Redis commands beside Valkey.
    Families,
    /// Ledger appends beside etcd's puts.
    Ledger,
    /// The ledger at 500,000 and at 5 million records. It takes minutes, and 7 GB of disk.
    LedgerSizes,
    /// Key history, its rebuild and erasure, at two sizes.
    ProjectionSizes,
    /// Operator commands at two sizes.
    CommandSizes,
    /// Following, publishing and purging, each at two sizes. It needs `nats-server`.
    EffectSizes,
    /// How long writes pause when a node fails, beside etcd.
    Failover,
    /// Up to ten million keys.
    Scale,
    /// Large values, a hot key, many connections and idling, beside Valkey.
    Shapes,
    /// Clients that use TLS, beside Valkey.
    Tls,
    /// Silos 1 ms and 20 ms apart.
    Distance,
    /// Reads during a snapshot, a catch-up and a mass expiry.
    Disturbances,
}

/// How every measurement is taken.
struct Method {
    length: Duration,
    rounds: usize,
    trilease: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let method = Method {
        length: Duration::try_from_secs_f64(args.seconds)?,
        rounds: args.rounds,
        trilease: args.trilease,
    };
    let sections =
        if args.sections.is_empty() { Section::value_variants() } else { &args.sections };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut report = Report::default();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        for section in sections {
            let (method, report) = (&method, &mut report);
            match section {
                Section::Get => headline::get(method, report).await?,
                Section::Set => headline::pipelined_set(method, report).await?,
                Section::Etcd => headline::beside_etcd(method, report).await?,
                Section::Memory => headline::memory(method, report).await?,
                Section::Ledger => ledger::beside_etcd(method, report).await?,
                Section::LedgerSizes => ledger::at_two_sizes(method, report).await?,
                Section::ProjectionSizes => projections::at_two_sizes(method, report).await?,
                Section::CommandSizes => commands::at_two_sizes(method, report).await?,
                Section::EffectSizes => effects::at_two_sizes(method, report).await?,
                Section::Families => families::time(method, report).await?,
                Section::Stale => staleness::count(method, report).await?,
                Section::Failover => failover::pauses(method, report).await?,
                Section::Scale => wide::scale(method, report).await?,
                Section::Shapes => wide::shapes(method, report).await?,
                Section::Tls => tls::time(method, report).await?,
                Section::Distance => wide::distance(method, report).await?,
                Section::Disturbances => wide::disturbances(method, report).await?,
            }
        }
        anyhow::Ok(())
    })?;
    if args.write {
        report.write(&method)?;
    }
    Ok(())
}
