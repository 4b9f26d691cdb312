//! `trilease init`.

use std::path::PathBuf;
use std::process::ExitCode;

use trilease::directory::{DEFAULT_PORT, Ports, init};

use super::process;

/// Write the configuration, secrets and empty data of a new cluster.
#[derive(clap::Args)]
pub struct Args {
    /// Where to write `silo0`, `silo1` and `silo2`.
    dir: PathBuf,
    /// A silo's host name or IP address. Give three, or none for 127.0.0.1.
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// Silo n serves the Redis protocol on PORT+n, HTTP on PORT+10+n and QUIC on PORT+20+n.
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let directories =
        process::runtime(1)?.block_on(init(&args.dir, &args.hosts, Ports::new(args.port)?))?;
    println!("Wrote a new cluster. Move each directory to its host, and run it there:\n");
    for directory in &directories {
        let settings = &directory.settings;
        println!(
            "  trilease run {}    # {}",
            directory.path().display(),
            settings.cluster.members[settings.slot.index()]
        );
    }
    if directories.iter().any(|directory| matches!(directory.password(), Ok(Some(_)))) {
        println!("\nClients need the password in secrets/password, which each directory has.");
    }
    println!("\nNo silo needs {}. Keep it somewhere safe.", args.dir.join("ca.key").display());
    Ok(ExitCode::SUCCESS)
}
