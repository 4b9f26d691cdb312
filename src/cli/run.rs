//! `trilease run`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use tracing::level_filters::LevelFilter;
use trilease::directory::SiloDirectory;
use trilease::node::Node;

use super::process;

/// Run one silo, until Ctrl-C or SIGTERM.
#[derive(clap::Args)]
pub struct Args {
    /// One of the `siloN` directories that `init` wrote.
    dir: PathBuf,
    #[command(flatten)]
    process: process::Options,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let directory = SiloDirectory::open(&args.dir)?;
    let place = || args.dir.display().to_string();
    args.process.start(LevelFilter::INFO)?.block_on(async {
        let termination = process::termination()?;
        let node = Node::start(&directory).await.with_context(|| format!("cannot start {}", place()))?;
        tracing::info!(slot = %node.silo().slot(), redis = %node.redis_address(), http = %node.http_address(), "listening");
        let outcome = tokio::select! {
            () = termination => Ok(()),
            outcome = node.silo().stopped() => outcome,
        };
        node.stop().await;
        outcome.with_context(|| format!("{} stopped", place()))?;
        Ok(ExitCode::SUCCESS)
    })
}
