//! `trilease ledger projection`.

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use trilease_ledger::{Count, KeyHistory, ProjectionState, ProjectionStatus};
use ureq::http::Method;

use super::client::{Client, named};
use super::{print, say};

/// Look at the projection behind `history`, or build it anew.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Print its status, state digest and checkpoints.
    Show(Name),
    /// Replay it from genesis. Queries go on meanwhile, and an interrupted rebuild resumes.
    Rebuild(Name),
}

#[derive(clap::Args)]
pub struct Name {
    /// The projection.
    #[arg(default_value = KeyHistory::ID)]
    id: String,
}

pub fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    let (Command::Show(name) | Command::Rebuild(name)) = &command;
    let path = named("/projections", &name.id);
    let state = client.get(&path)?;
    match command {
        Command::Show(_) => print(&state),
        Command::Rebuild(_) => rebuild(client, &path, state),
    }
}

fn rebuild(client: &Client, path: &str, mut state: ProjectionState) -> anyhow::Result<()> {
    let generation = Count(state.generation.0 + 1);
    let (path, step) = (format!("{path}/rebuild"), serde_json::json!({ "generation": generation }));
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} records, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    while state.generation < generation {
        bar.set_length(state.records.0);
        bar.set_position(state.rebuilt_records.unwrap_or_default().0);
        state = client
            .send(Method::POST, &path, &step)
            .context("the rebuild has stopped; run this command again to resume it")?;
    }
    bar.finish_and_clear();
    let ProjectionState { generation, records, status, state_digest, .. } = state;
    let verdict = match state.matched_previous {
        Some(true) => "the same as",
        _ => "not that of",
    };
    say(format_args!("Generation {generation} is {status} after {records} records."))?;
    say(format_args!("Its state digest, {state_digest}, is {verdict} the generation before."))?;
    ensure!(status != ProjectionStatus::Failed, "the projection met a record that it cannot take");
    Ok(())
}
