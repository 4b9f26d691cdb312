//! `trilease status`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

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
    /// First wait until all three are hot, and fail if that takes longer than this.
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u16>,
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
    arbiter_safe: bool,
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
    disk_full: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let deadline = Instant::now() + Duration::from_secs(args.wait.unwrap_or(0).into());
    let (status, settled) = loop {
        let status = args.target.ask::<Status>(&["STATUS"]);
        let settled = args.wait.is_none() || status.as_ref().is_ok_and(all_hot);
        if settled || Instant::now() >= deadline {
            break (status?, settled);
        }
        std::thread::sleep(Duration::from_millis(100));
    };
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
            disk_full: condition.is_some_and(|condition| condition.disk_full),
        }
    });
    let Status { slot: asked, leader, term, keys, memory, policy, arbiter_safe, .. } = status;
    let report = Report { asked, leader, term, silos, keys, memory, policy, arbiter_safe };
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{}", table(&report));
    }
    anyhow::ensure!(settled, "not all three silos turned hot in time");
    Ok(ExitCode::SUCCESS)
}

fn all_hot(status: &Status) -> bool {
    status.cohort.iter().all(|condition| condition.is_some_and(|it| it.cold.is_none()))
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
    for Row { slot, .. } in report.silos.iter().filter(|row| row.disk_full) {
        table += &format!(
            "\nSilo {slot}'s disk is full, so it refuses writes. Free some space there.\n"
        );
    }
    if report.arbiter_safe {
        table += "\nThe arbiter is SAFE after a rollback, and refuses operator commands. \
                  Stop every script from before, then run `trilease arbiter arm`.\n";
    }
    if report.leader.is_none() {
        table += "\nThere is no leader. Two silos must reach each other to elect one.\n";
    }
    table
}
