//! Makes a failing scenario smaller.

use crate::{Report, run};

/// Drops each workload and episode that the failure does not need, and ends the storm with the last
/// episode. Another failure counts as well as the first. A report of a pass comes back as it is.
pub fn shrink(mut best: Report) -> Report {
    let attempt = |best: &mut Report, change: &dyn Fn(&mut crate::Scenario)| {
        let mut smaller = best.scenario.clone();
        change(&mut smaller);
        let report = run(&smaller);
        if report.failure.is_some() {
            *best = report;
        }
    };
    let Some(failed_at) = best.failure.as_ref().map(|failure| failure.time) else { return best };
    attempt(&mut best, &|it| it.episodes.retain(|episode| episode.start() <= failed_at));
    for index in (0..best.scenario.workloads.len()).rev() {
        attempt(&mut best, &|it| drop(it.workloads.remove(index)));
    }
    for index in (0..best.scenario.episodes.len()).rev() {
        attempt(&mut best, &|it| drop(it.episodes.remove(index)));
    }
    attempt(&mut best, &|it| {
        it.storm_ms = it.episodes.iter().map(|it| it.at_ms + it.for_ms).max().unwrap_or(0);
    });
    best
}
