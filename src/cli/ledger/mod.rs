//! `trilease ledger`.

mod administer;
mod append;
mod client;
mod effects;
mod erase;
mod evidence;
mod follow;
mod projection;
mod show;
mod verify;

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use trilease_ledger::ShardName;

use self::client::Target;

/// Append to the ledger, read it, and check what it says.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Append(append::Args),
    Show(show::Records),
    History(show::History),
    Follow(follow::Args),
    Erase(erase::Args),
    #[command(subcommand)]
    Projection(projection::Command),
    /// Checkpoint a shard, and print the signed checkpoint. Keep it, to hold later exports against.
    Checkpoint(Shard),
    Prove(evidence::Prove),
    Export(evidence::Export),
    Verify(verify::Args),
    /// Print this silo's signed word that it holds a shard.
    Custody(Shard),
    /// Print the public key that verifies exports.
    Key,
    #[command(flatten)]
    Administer(administer::Command),
    #[command(flatten)]
    Effects(effects::Command),
}

#[derive(clap::Args)]
struct Shard {
    /// The tenant [default: the token's own].
    #[arg(long)]
    tenant: Option<String>,
    /// The tenant's logical shard.
    #[arg(long, default_value_t = 0)]
    shard: u16,
}

impl From<Shard> for ShardName {
    fn from(Shard { tenant, shard }: Shard) -> Self {
        Self { tenant, shard }
    }
}

pub fn run(Args { target, command }: Args) -> anyhow::Result<ExitCode> {
    let outcome = match command {
        Command::Verify(args) => return verify::run(args),
        Command::Append(args) => append::run(&target.connect()?, args),
        Command::Show(args) => show::records(&target.connect()?, args),
        Command::History(args) => show::history(&target.connect()?, args),
        Command::Erase(args) => erase::run(&target.connect()?, args),
        Command::Projection(command) => projection::run(&target.connect()?, command),
        Command::Checkpoint(shard) => {
            print(&evidence::checkpoint(&target.connect()?, &shard.into())?)
        }
        Command::Follow(args) => follow::run(&target.connect()?, args),
        Command::Effects(command) => effects::run(&target.connect()?, command),
        Command::Prove(args) => evidence::prove(&target.connect()?, args),
        Command::Export(args) => evidence::export(&target.connect()?, args),
        Command::Custody(shard) => evidence::custody(&target.connect()?, &shard.into()),
        Command::Key => say(evidence::store_key(&target.connect()?, 1)?),
        Command::Administer(command) => administer::run(&target.connect()?, command),
    };
    match outcome {
        // Whoever read the output, such as `head`, has had enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => {}
        outcome => outcome?,
    }
    Ok(ExitCode::SUCCESS)
}

fn say(line: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn print(value: &impl Serialize) -> anyhow::Result<()> {
    say(serde_json::to_string_pretty(value)?)
}
