//! `trilease rejoin`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use trilease::directory::SiloDirectory;
use trilease_wire::Slot;

use super::process;

/// Prepare a silo whose data is lost, damaged or refused to copy it from its two peers.
#[derive(clap::Args)]
pub struct Args {
    /// The silo's directory. It must not be running.
    dir: PathBuf,
    /// If the whole directory is lost: a peer's, to take the settings and shared secrets from.
    #[arg(long, value_name = "PEER_DIR", requires_all = ["slot", "keys"])]
    from: Option<PathBuf>,
    /// With --from: the lost silo's slot.
    #[arg(long, requires = "from", value_name = "0|1|2")]
    slot: Option<usize>,
    /// With --from: the directory that holds ca.key and client-ca.key.
    #[arg(long, requires = "from", value_name = "DIR")]
    keys: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let directory = match (args.from, args.slot, args.keys) {
        (Some(peer), Some(slot), Some(keys)) => {
            let slot = Slot::from_index(slot).context("the slot must be 0, 1 or 2")?;
            let peer = SiloDirectory::open(peer)?;
            ensure!(peer.settings.slot != slot, "that directory is silo {slot}'s own: rejoin it");
            peer.derive(&args.dir, slot, &keys)?
        }
        _ => SiloDirectory::open(&args.dir)?,
    };
    let kept = process::runtime(1)?.block_on(directory.rejoin())?;
    println!(
        "Silo {} is ready to rejoin. With both its peers up, start it:\n",
        directory.settings.slot
    );
    println!("  trilease run {}", args.dir.display());
    if let Some(kept) = kept {
        println!("\nIts old files are in {}. Delete them once it is hot.", kept.display());
    }
    Ok(ExitCode::SUCCESS)
}
