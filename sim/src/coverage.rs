//! What a sweep reached. A check proves nothing about a branch that no run took.

use std::collections::BTreeMap;
use std::fmt;

use crate::Report;
use crate::workload::WORKLOADS;

/// What every sweep of some size must reach, beside the workloads' own goals.
const GOALS: &[&str] = &[
    "status Ready",
    "status AcceptedActive",
    "status AcceptedCold",
    "status Busy",
    "status NotReady",
    "status PolicyMismatch",
    "status StaleChallenge",
    "status Replay",
    "status Rejected",
    "status Closed",
    "status Capacity",
    "status Revoked",
    "status HintAcknowledged",
    "flat rejection",
    "revoke effect None",
    "revoke effect PendingRemoved",
    "revoke effect LeaseWithdrawn",
    "revoke effect Both",
    "no permit: Expired",
    "no permit: WideSample",
    "no permit: ClockGuardClosed",
    "hot reads",
    "cold reads",
    "snapshot built",
    "snapshot installed",
    "leader change",
    "states compared",
    "unsynced writes Lost",
    "unsynced writes Torn",
    "a disk error stopped a silo",
    "a silo was refused",
    "rejoin",
    "hot after the storm",
];

/// For each thing that was reached, how often and in how many runs.
#[derive(Default)]
pub struct Coverage(BTreeMap<String, (u64, u64)>);

impl Coverage {
    /// Adds one run.
    pub fn add(&mut self, report: &Report) {
        for (goal, count) in &report.reached {
            let (times, runs) = self.0.entry(goal.clone()).or_default();
            (*times, *runs) = (*times + count, *runs + 1);
        }
    }

    /// The goals that no run reached.
    pub fn missing(&self) -> Vec<&'static str> {
        let goals = GOALS.iter().chain(WORKLOADS.iter().flat_map(|workload| workload.goals));
        goals.copied().filter(|goal| !self.0.contains_key(*goal)).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>10} {:>6}  reached", "times", "runs")?;
        for (goal, (times, runs)) in &self.0 {
            writeln!(f, "{times:>10} {runs:>6}  {goal}")?;
        }
        self.missing().iter().try_for_each(|goal| writeln!(f, "{:>10} {:>6}  {goal}", "never", 0))
    }
}
