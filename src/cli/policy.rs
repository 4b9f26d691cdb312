//! `trilease policy`.

use std::process::ExitCode;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use trilease_cluster::{Action, Eviction, Policy, PolicyChange};

use super::operate::Script;
use super::target::Target;

/// Show or change the settings that all three silos share.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the policy as JSON.
    Show,
    /// Change the policy on all three silos, and print the result.
    Set {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        script: Script,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Change {
    /// The memory that keys may take on each silo, such as `512MiB` or `4GB`.
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// At the limit, refuse writes or evict the keys used least recently.
    #[arg(long)]
    eviction: Option<EvictionChoice>,
    /// Record changes to keys with this prefix in the ledger. Repeat it; the list replaces the old one.
    #[arg(long, value_name = "PREFIX")]
    audit: Vec<String>,
    /// Audit no keys.
    #[arg(long, conflicts_with = "audit")]
    no_audit: bool,
    /// `off` sends every read through a barrier.
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    local_reads: Option<bool>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum EvictionChoice {
    Refuse,
    Lru,
}

pub fn run(Args { target, command }: Args) -> anyhow::Result<ExitCode> {
    let Command::Set { change, script } = command else {
        let policy: Policy = target.ask(&["POLICY", "GET"])?;
        println!("{}", serde_json::to_string_pretty(&policy)?);
        return Ok(ExitCode::SUCCESS);
    };
    let change = PolicyChange {
        memory_limit: change.memory_limit.map(|size| size.as_u64()),
        eviction: change.eviction.map(|choice| match choice {
            EvictionChoice::Refuse => Eviction::Refuse,
            EvictionChoice::Lru => Eviction::Lru,
        }),
        audited: (change.no_audit || !change.audit.is_empty()).then_some(change.audit),
        local_reads: change.local_reads,
    };
    script.run(&target, Action::Policy(change), |outcome| {
        Ok(serde_json::to_string_pretty(&outcome.policy)?)
    })
}
