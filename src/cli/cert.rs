//! `trilease cert`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use trilease::directory::{DEFAULT_VALIDITY_DAYS, SiloDirectory};

/// Check and renew certificates.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check that the certificate for clients fits its key, and say how long it lasts.
    Show {
        /// A cluster's or a silo's directory.
        dir: PathBuf,
    },
    /// Write new keys and certificates for clients. A running silo takes them up within a second.
    Renew {
        /// A cluster's directory, to renew all silos in it, or one silo's.
        dir: PathBuf,
        /// The directory that holds the authorities' keys [default: DIR].
        #[arg(long, value_name = "DIR")]
        keys: Option<PathBuf>,
        /// How long they last.
        #[arg(long, default_value_t = DEFAULT_VALIDITY_DAYS, conflicts_with = "peers")]
        days: u16,
        /// Renew those that peers see instead. A silo takes these up when it restarts.
        #[arg(long)]
        peers: bool,
    },
}

pub fn run(Args { command }: Args) -> anyhow::Result<ExitCode> {
    match command {
        Command::Show { dir } => SiloDirectory::open_all(&dir)?.iter().try_for_each(show)?,
        Command::Renew { dir, keys, days, peers } => {
            let keys = keys.as_ref().unwrap_or(&dir);
            for silo in SiloDirectory::open_all(&dir)? {
                if peers {
                    silo.renew_for_peers(keys)?;
                    println!("{}: wrote silo.pem and secrets/silo.key", silo.path().display());
                } else {
                    silo.renew_for_clients(keys, days)?;
                    println!("{}: wrote server.pem and secrets/server.key", silo.path().display());
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show(silo: &SiloDirectory) -> anyhow::Result<()> {
    let path = silo.path().display();
    match silo.served()?.expiry.checked_sub(SystemTime::UNIX_EPOCH.elapsed()?) {
        Some(left) => println!("{path}: {} days left", left.as_secs() / 86_400),
        None => println!("{path}: it has run out"),
    }
    Ok(())
}
