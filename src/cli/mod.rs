//! The command line. Each subcommand is a module with its `Args` and a `run`.

mod call;
mod dev;
mod init;
mod ledger;
mod policy;
mod process;
mod run;
mod status;
mod target;
mod wire;

use std::process::ExitCode;

/// A three-node cache cluster whose reads are local and never stale.
#[derive(clap::Parser)]
#[command(name = "trilease", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Dev(dev::Args),
    Init(init::Args),
    Run(run::Args),
    Status(status::Args),
    Call(call::Args),
    Policy(policy::Args),
    Ledger(ledger::Args),
    Wire(wire::Args),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Dev(args) => dev::run(args),
            Command::Init(args) => init::run(args),
            Command::Run(args) => run::run(args),
            Command::Status(args) => status::run(args),
            Command::Call(args) => call::run(args),
            Command::Policy(args) => policy::run(args),
            Command::Ledger(args) => ledger::run(args),
            Command::Wire(args) => wire::run(args),
        }
    }
}
