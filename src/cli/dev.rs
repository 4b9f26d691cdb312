//! `trilease dev`.

use std::path::PathBuf;
use std::process::ExitCode;

use futures_util::future::select_all;
use tracing::level_filters::LevelFilter;
use trilease::directory::{DEFAULT_PORT, DEV_DIRECTORY, Ports};
use trilease::local::LocalCluster;

use super::process;

/// Run three silos in this process, on 127.0.0.1.
#[derive(clap::Args)]
pub struct Args {
    /// Where the cluster is kept between runs.
    #[arg(long, default_value = DEV_DIRECTORY)]
    dir: PathBuf,
    /// Silo n serves the Redis protocol on PORT+n, HTTP on PORT+10+n and QUIC on PORT+20+n.
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    #[command(flatten)]
    process: process::Options,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let ports = Ports::new(args.port)?;
    args.process.start(LevelFilter::ERROR)?.block_on(async {
        let termination = process::termination()?;
        let cluster = LocalCluster::start(&args.dir, Some(ports)).await?;
        println!("Three silos, kept in {}:\n", args.dir.display());
        for node in cluster.nodes() {
            println!("  silo {}  redis://{}  http://{}", node.silo().slot(), node.redis_address(), node.http_address());
        }
        let greet = async {
            cluster.hot().await;
            println!("{}", what_to_try(args.port));
            std::future::pending().await
        };
        let outcome = tokio::select! {
            () = termination => Ok(()),
            (outcome, ..) = select_all(cluster.nodes().iter().map(|node| Box::pin(node.silo().stopped()))) => outcome,
            never = greet => never,
        };
        cluster.stop().await;
        outcome?;
        Ok(ExitCode::SUCCESS)
    })
}

fn what_to_try(first: u16) -> String {
    // As it was typed, so that the lines work even where the command is not on the PATH.
    let program = std::env::args_os().next().unwrap_or_default();
    let (program, second) = (program.to_string_lossy(), first + 1);
    format!(
        "
All three are hot. In another terminal, write through one and read from another's memory:

  {program} call --port {first} SET price 42
  {program} call --port {second} GET price
  {program} status --port {first}

Any Redis client works too, such as `redis-cli -p {first}`. Ctrl-C stops the cluster."
    )
}
