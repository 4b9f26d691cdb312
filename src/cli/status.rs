//! `trilease status`.

use std::process::ExitCode;

use serde::Serialize;
use trilease_cluster::{Policy, Status};
use trilease_wire::Slot;

use super::target::Target;

/// Show whether each silo is hot or cold and why, who leads, and the lease left.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    asked: Slot,
    leader: Option<Slot>,
    term: Option<u64>,
    silos: [Row; 3],
    keys: u64,
    memory: u64,
    policy: Policy,
}

#[derive(Serialize)]
struct Row {
    slot: Slot,
    state: &'static str,
    role: Option<&'static str>,
    lease_left_ms: Option<u64>,
    applied: Option<u64>,
    reason: Option<&'static str>,
    why: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let status: Status = args.target.ask(&["STATUS"])?;
    let silos = Slot::ALL.map(|slot| {
        let condition = status.cohort[slot.index()];
        let cold = condition.and_then(|condition| condition.cold);
        Row {
            slot,
            state: condition.map_or("unreachable", |_| if cold.is_some() { "cold" } else { "hot" }),
            role: condition
                .map(|_| if status.leader == Some(slot) { "leader" } else { "follower" }),
            lease_left_ms: condition.map(|condition| condition.lease_left_ms),
            applied: condition.map(|condition| condition.applied),
            reason: cold.map(|cold| cold.name()),
            why: cold.map(|cold| cold.to_string()),
        }
    });
    let Status { slot: asked, leader, term, keys, memory, policy, .. } = status;
    let report = Report { asked, leader, term, silos, keys, memory, policy };
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{}", table(&report));
    }
    Ok(ExitCode::SUCCESS)
}

fn table(report: &Report) -> String {
    let line = |[slot, state, role, lease, applied, why]: [&str; 6]| {
        format!("{slot:<6}{state:<13}{role:<10}{lease:<12}{applied:<10}{why}").trim_end().to_owned()
            + "\n"
    };
    let mut table = line(["silo", "state", "role", "lease left", "applied", ""]);
    for row in &report.silos {
        let lease =
            row.lease_left_ms.map_or("-".to_owned(), |ms| format!("{:.1} s", ms as f64 / 1e3));
        let applied = row.applied.map_or("-".to_owned(), |index| index.to_string());
        let (role, why) = (row.role.unwrap_or("-"), row.why.as_deref().unwrap_or(""));
        table += &line([&row.slot.to_string(), row.state, role, &lease, &applied, why]);
    }
    if report.leader.is_none() {
        table += "\nThere is no leader. Two silos must reach each other to elect one.\n";
    }
    table
}
