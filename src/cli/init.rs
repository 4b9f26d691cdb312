//! `trilease init`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use trilease::directory::{DEFAULT_PORT, Layout, Ports, SiloDirectory, init};

use super::process;

/// Write the configuration, secrets and empty data of a new cluster.
#[derive(clap::Args)]
pub struct Args {
    /// Where to write `silo0`, `silo1` and `silo2`.
    dir: PathBuf,
    #[command(flatten)]
    place: Place,
}

/// Where a new cluster will run.
#[derive(clap::Args)]
pub struct Place {
    /// A silo's host name or IP address. Give three, or none for 127.0.0.1.
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// Silo n serves the Redis protocol on PORT+n, HTTP on PORT+10+n and QUIC on PORT+20+n.
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Another name or address for the certificates, such as a load balancer's. Repeat it.
    #[arg(long = "name", value_name = "NAME")]
    names: Vec<String>,
    /// Require TLS and a password on loopback too. Beyond it they are always required.
    #[arg(long)]
    secure: bool,
}

impl Place {
    pub fn layout(self) -> anyhow::Result<Layout> {
        let Self { hosts, port, names, secure } = self;
        Ok(Layout { hosts, names, ports: Ports::new(port)?, secure })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let directories = process::runtime(1)?.block_on(init(&args.dir, &args.place.layout()?))?;
    explain(&args.dir, &directories);
    Ok(ExitCode::SUCCESS)
}

/// Says what to do with a cluster that has just been written.
pub fn explain(root: &Path, directories: &[SiloDirectory]) {
    println!("Wrote a new cluster. Copy each directory to its host, and run it there:\n");
    for directory in directories {
        let (path, settings) = (directory.path().display(), &directory.settings);
        println!("  trilease run {path}    # {}", settings.cluster.members[settings.slot.index()]);
    }
    let file = |name| root.join(name).display().to_string();
    if directories.iter().any(|directory| directory.settings.clients.tls) {
        println!("\nClients need TLS, and should trust {}.", file("client-ca.pem"));
        println!("The administrator's password is in {}.", file("silo0/secrets/password"));
        println!("Give each application a user of its own with `trilease user add`.");
    }
    println!(
        "\nKeep a copy of {} somewhere safe. Renewals need its two keys, which no silo has,\n\
         and a restore needs secrets/ledger.key.",
        root.display()
    );
}
