//! The command line. Each subcommand is a module with its `Args` and a `run`.

mod backup;
mod call;
mod cert;
mod dev;
mod init;
mod ledger;
mod operate;
mod policy;
mod process;
mod rejoin;
mod run;
mod status;
mod target;
mod user;
mod wire;

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;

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
    /// Withdraw a silo from local reads and leadership, until `resume`.
    Drain(operate::Service),
    /// Undo a drain.
    Resume(operate::Service),
    Flush(operate::Flush),
    Arbiter(operate::Arbiter),
    Ledger(ledger::Args),
    Wire(wire::Args),
    User(user::Args),
    Cert(cert::Args),
    Rejoin(rejoin::Args),
    Backup(backup::Backup),
    Restore(backup::Restore),
    /// Print the completions for a shell.
    Completions {
        shell: clap_complete::Shell,
    },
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
            Command::Drain(args) => operate::drain(args),
            Command::Resume(args) => operate::resume(args),
            Command::Flush(args) => operate::flush(args),
            Command::Arbiter(args) => operate::arbiter(args),
            Command::Ledger(args) => ledger::run(args),
            Command::Wire(args) => wire::run(args),
            Command::User(args) => user::run(args),
            Command::Cert(args) => cert::run(args),
            Command::Rejoin(args) => rejoin::run(args),
            Command::Backup(args) => backup::backup(args),
            Command::Restore(args) => backup::restore(args),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "trilease", &mut script);
                std::io::stdout().write_all(&script)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
