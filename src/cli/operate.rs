//! `trilease drain`, `resume`, `flush` and `arbiter`, and how any command meets the arbiter.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::bail;
use trilease_cluster::{Action, ArbiterStatus, Order, Outcome};
use trilease_ledger::arbiter::{ExecutionState, Lease};
use trilease_wire::Slot;

use super::target::Target;

/// How long a command is sent again through an election. After that its sender may have moved on.
const PATIENCE: Duration = Duration::from_secs(15);

const PAUSE: Duration = Duration::from_millis(100);

/// The options of every command that passes the arbiter.
#[derive(clap::Args)]
pub struct Script {
    /// Names this run of a script. Repeated under that name, no step acts twice or out of order.
    #[arg(long, env = "TRILEASE_RUN", value_name = "NAME")]
    run: Option<String>,
    /// Names this step, so that one run can give the same command twice [default: the command itself].
    #[arg(long, value_name = "NAME", requires = "run")]
    step: Option<String>,
    /// Fail if the command is still executing after this long. It goes on all the same.
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    wait: u16,
    /// Print the signed command and disposition.
    #[arg(long)]
    json: bool,
}

/// A command about one silo.
#[derive(clap::Args)]
pub struct Service {
    /// The silo: 0, 1 or 2. It need not be the one that is asked, or be running.
    #[arg(value_parser = slot)]
    silo: Slot,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    script: Script,
}

/// Delete every key that starts with a prefix.
#[derive(clap::Args)]
pub struct Flush {
    /// Such as `price:`. It is plain text, not a pattern.
    prefix: String,
    /// The database.
    #[arg(long, default_value_t = 0)]
    db: u8,
    /// Then empty the in-process caches of this name, in every process. Repeat it for more.
    #[arg(long, value_name = "NAME")]
    cache: Vec<String>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    script: Script,
}

/// Show the arbiter of operator commands, or end its SAFE state.
#[derive(clap::Args)]
pub struct Arbiter {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: ArbiterCommand,
}

#[derive(clap::Subcommand)]
enum ArbiterCommand {
    /// Print its mode, epoch and public key, and what is executing, as JSON.
    Show,
    /// Leave SAFE. First stop every script that ran before the rollback.
    Arm,
}

fn slot(text: &str) -> Result<Slot, &'static str> {
    let number = text.strip_prefix("silo").unwrap_or(text).parse().ok();
    number.and_then(Slot::from_index).ok_or("the silos are 0, 1 and 2")
}

pub fn drain(Service { silo, target, script }: Service) -> anyhow::Result<ExitCode> {
    script.run(&target, Action::Drain(silo), |outcome| {
        Ok(format!("Drained silo {silo}: {}.", outcome.evidence()))
    })
}

pub fn resume(Service { silo, target, script }: Service) -> anyhow::Result<ExitCode> {
    script.run(&target, Action::Resume(silo), |outcome| {
        Ok(format!("Silo {silo} may lead and turn hot: {}.", outcome.evidence()))
    })
}

pub fn flush(Flush { prefix, db, cache, target, script }: Flush) -> anyhow::Result<ExitCode> {
    let action = Action::Flush(trilease_cluster::Flush { prefix, db, caches: cache });
    script.run(&target, action, |outcome| Ok(format!("Flushed: {}.", outcome.evidence())))
}

pub fn arbiter(Arbiter { target, command }: Arbiter) -> anyhow::Result<ExitCode> {
    let verb = match command {
        ArbiterCommand::Show => "GET",
        ArbiterCommand::Arm => "ARM",
    };
    let status: ArbiterStatus = target.ask(&["ARBITER", verb])?;
    println!("{}", serde_json::to_string_pretty(&status)?);
    Ok(ExitCode::SUCCESS)
}

impl Script {
    /// Has the action carried out, and prints what `describe` makes of that.
    pub fn run(
        self,
        target: &Target,
        action: Action,
        describe: impl FnOnce(&Outcome) -> anyhow::Result<String>,
    ) -> anyhow::Result<ExitCode> {
        let (order, began) = (Order { action, run: self.run, step: self.step }, Instant::now());
        let wait = Duration::from_secs(self.wait.into());
        let outcome = loop {
            let lease = target.ask(&["ARBITER", "LEASE", &serde_json::to_string(&order)?])?;
            let outcome = submit(target, &lease, &order.action, began + wait)?;
            if !order.deserves_retry(&outcome) || began.elapsed() > PATIENCE {
                break outcome;
            }
        };
        if self.json {
            println!("{}", serde_json::to_string_pretty(&outcome)?);
        }
        if outcome.replayed {
            eprintln!(
                "This run gave this command before, so nothing was done now. \
                 To give it again, name a new --step."
            );
        }
        if let Some(fault) = outcome.fault() {
            bail!(fault);
        } else if outcome.state() == ExecutionState::Executing {
            bail!("the command was admitted and is still executing: see `trilease arbiter show`");
        } else if !self.json {
            println!("{}", describe(&outcome)?);
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Sends one command until it has ended or `deadline` has passed. Every copy after the first that
/// arrives is a duplicate, which only asks how it stands.
fn submit(
    target: &Target,
    lease: &Lease,
    action: &Action,
    deadline: Instant,
) -> anyhow::Result<Outcome> {
    let (lease, action) = (serde_json::to_string(lease)?, serde_json::to_string(action)?);
    let (mut first, mut answered) = (true, Instant::now());
    let mut replayed = false;
    loop {
        match target.ask::<Outcome>(&["ARBITER", "SUBMIT", &lease, &action]) {
            Ok(outcome) => {
                replayed |= first && outcome.replayed;
                answered = Instant::now();
                if outcome.state() != ExecutionState::Executing || answered >= deadline {
                    return Ok(Outcome { replayed, ..outcome });
                }
            }
            Err(error) if first && error.to_string().starts_with("CLUSTERDOWN") => {
                return Err(error);
            }
            Err(_) if answered.elapsed() < PATIENCE => std::thread::sleep(PAUSE),
            Err(error) => bail!(
                "UNKNOWN the command may or may not take effect. With --run, it is safe to repeat. \
                 The last attempt to find out gave: {error}"
            ),
        }
        first = false;
    }
}
