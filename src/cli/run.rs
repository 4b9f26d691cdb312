//! `trilease run`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use tracing::level_filters::LevelFilter;
use trilease::directory::{SetupError, SiloDirectory};
use trilease::node::Node;
use trilease_cluster::Fault;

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
    let mut directory = SiloDirectory::open(&args.dir)?;
    directory.settings.override_from_environment()?;
    let place = args.dir.display();
    let not_started = |error| match error {
        SetupError::Silo(Fault::Disk(cause)) => anyhow!(
            "cannot start {place}: {cause}\n\
             If a file is damaged, `trilease rejoin {place}` replaces this silo's copy from its peers."
        ),
        error => anyhow!("cannot start {place}: {error}"),
    };
    args.process.start(LevelFilter::INFO)?.block_on(async {
        let termination = process::termination()?;
        let node = Node::start(&directory).await.map_err(not_started)?;
        tracing::info!(slot = %node.silo().slot(), redis = %node.redis_address(), http = %node.http_address(), "listening");
        let outcome = tokio::select! {
            () = termination => Ok(()),
            outcome = node.silo().stopped() => outcome,
        };
        node.stop().await;
        outcome.map_err(|fault| anyhow!("{place} stopped: {fault}"))?;
        Ok(ExitCode::SUCCESS)
    })
}
