//! The side that gives promises and keeps them: rules 3, 5, 8 and 9.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::lag::Lag;
use super::{Ask, Promise, Release, Report, Term};
use crate::clock::Moment;

/// One silo's promises to a set of holders, and the highest index that they let it reveal.
///
/// Read [`stable`](Self::stable) and [`poll_timeout`](Self::poll_timeout) after each `handle_*`.
/// Every `now` must be sampled after the event that it comes with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Giver {
    term: Term,
    max_holders: usize,
    phase: Phase,
    applied: u64,
    lag: Lag,
    holders: BTreeMap<Uuid, Standing>,
    /// Bound holders whose report is not above `stable`. While there is one, `stable` cannot move,
    /// so a report costs a scan of the holders only when it was the last one missing.
    blocking: usize,
    /// No timed change is due before this.
    wake: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    /// Promises of the process before this one may be in use until `quiet_until`.
    Starting {
        quiet_until: Moment,
        passed_barrier: bool,
    },
    Running {
        stable: u64,
    },
}

/// What is known of a runtime that has had a promise lately.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Standing {
    report: u64,
    number: u64,
    asked_at: Moment,
    bound_until: Option<Moment>,
    probation_until: Moment,
}

/// Why an ask got no promise. Nothing is sent back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Rule 9.
    #[error("this silo has only just started")]
    Starting,
    /// Rule 8, first part.
    #[error("the holder is too far behind")]
    Lagging,
    /// Rule 8, second part.
    #[error("the holder lagged or fell silent lately")]
    Probation,
    /// The giver already knows as many holders as it may.
    #[error("there are too many holders")]
    Full,
}

impl Giver {
    /// A giver in a process that took over the silo's data at `now`, for up to `max_holders` runtimes.
    pub fn new(term: Term, max_holders: usize, now: Moment) -> Self {
        let quiet_until = now + term.binding();
        Self {
            term,
            max_holders,
            phase: Phase::Starting { quiet_until, passed_barrier: false },
            applied: 0,
            lag: Lag::new(term.patience()),
            holders: BTreeMap::new(),
            blocking: 0,
            wake: Some(quiet_until),
        }
    }

    /// The highest index that may be revealed. It never moves back.
    ///
    /// `None` until rule 9 is met. Until then the silo's gate must stay closed too: data taken
    /// before the barrier is stale however long its answer is held back.
    pub fn stable(&self) -> Option<u64> {
        match self.phase {
            Phase::Starting { .. } => None,
            Phase::Running { stable } => Some(stable),
        }
    }

    /// How many runtimes this giver is bound to.
    pub fn bound(&self) -> usize {
        self.holders.values().filter(|holder| holder.bound_until.is_some()).count()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). Calling it late only delays `stable`.
    pub fn poll_timeout(&self) -> Option<Moment> {
        self.wake
    }

    /// This silo has applied through a read barrier at `index` that started after [`new`](Self::new).
    pub fn handle_barrier(&mut self, index: u64, now: Moment) {
        self.handle_applied(index, now);
        if let Phase::Starting { passed_barrier, .. } = &mut self.phase {
            *passed_barrier = true;
            self.sweep(now);
        }
    }

    /// This silo's readers can see the log up to `index`.
    pub fn handle_applied(&mut self, index: u64, now: Moment) {
        self.handle_timeout(now);
        if index > self.applied {
            self.applied = index;
            self.lag.record(index, now);
            if self.blocking == 0 {
                self.recompute();
            }
        }
    }

    /// Takes a holder's report. One from a runtime that has had no promise lately is of no use.
    pub fn handle_report(&mut self, report: Report, now: Moment) {
        self.handle_timeout(now);
        let Phase::Running { stable } = self.phase else { return };
        let Some(holder) = self.holders.get_mut(&report.runtime) else { return };
        // Judged by the report before this one: a lag that ends now was a lag all the same.
        if holder.report < self.lag.overdue(now) {
            holder.start_probation(self.term, now);
        }
        let was_blocking = holder.blocks(stable);
        holder.report = holder.report.max(report.applied);
        if was_blocking && !holder.blocks(stable) {
            self.blocking -= 1;
            if self.blocking == 0 {
                self.recompute();
            }
        }
    }

    /// Binds this silo to the asker, then returns the promise to send back.
    pub fn handle_ask(&mut self, ask: Ask, now: Moment) -> Result<Promise, Refusal> {
        self.handle_report(Report { runtime: ask.runtime, applied: ask.applied }, now);
        let stable = self.stable().ok_or(Refusal::Starting)?;
        let overdue = self.lag.overdue(now);
        if !self.holders.contains_key(&ask.runtime) {
            // A stranger has held up no write, so it earns no probation and needs no record.
            if ask.applied < overdue {
                return Err(Refusal::Lagging);
            }
            if self.holders.len() >= self.max_holders {
                return Err(Refusal::Full);
            }
        }
        let holder = self.holders.entry(ask.runtime).or_insert_with(|| Standing::new(ask, now));
        if now - holder.asked_at > self.term.patience() {
            holder.start_probation(self.term, now);
        }
        holder.asked_at = holder.asked_at.max(now);
        holder.number = holder.number.max(ask.number);
        if holder.report < overdue {
            return Err(Refusal::Lagging);
        }
        if now < holder.probation_until {
            return Err(Refusal::Probation);
        }
        let until = now + self.term.binding();
        let was_blocking = holder.blocks(stable);
        holder.bound_until = holder.bound_until.max(Some(until));
        self.blocking += usize::from(!was_blocking && holder.blocks(stable));
        self.wake = Some(self.wake.map_or(until, |wake| wake.min(until)));
        Ok(Promise { runtime: ask.runtime, number: ask.number, floor: stable })
    }

    /// Ends a binding early, unless the holder has asked again since it sent `release`.
    pub fn handle_release(&mut self, release: Release, now: Moment) {
        let Some(holder) = self.holders.get_mut(&release.runtime) else { return };
        if release.number < holder.number {
            return;
        }
        holder.bound_until = None;
        // A holder that says goodbye is not silent, but leaving does not cut a probation short.
        if now >= holder.probation_until {
            self.holders.remove(&release.runtime);
        }
        self.sweep(now);
    }

    /// Ends the bindings, and the wait after a start, that have run out by `now`.
    #[inline]
    pub fn handle_timeout(&mut self, now: Moment) {
        if self.wake.is_some_and(|wake| wake <= now) {
            self.sweep(now);
        }
    }

    fn sweep(&mut self, now: Moment) {
        if let Phase::Starting { quiet_until, passed_barrier } = self.phase {
            self.wake = (now < quiet_until).then_some(quiet_until);
            if passed_barrier && self.wake.is_none() {
                self.phase = Phase::Running { stable: self.applied };
            }
            return;
        }
        // Whoever stayed away for a whole probation after its binding has held up writes no more
        // often than a probation allows, and comes back as a stranger.
        let memory = self.term.binding().saturating_add(self.term.probation());
        self.holders.retain(|_, holder| {
            holder.bound_until.take_if(|until| *until <= now);
            now < holder.asked_at + memory
        });
        let next_change =
            |holder: &Standing| holder.bound_until.unwrap_or(holder.asked_at + memory);
        self.wake = self.holders.values().map(next_change).min();
        self.recompute();
    }

    fn recompute(&mut self) {
        let Phase::Running { stable } = &mut self.phase else { return };
        let bound = self.holders.values().filter(|holder| holder.bound_until.is_some());
        let least = bound.map(|holder| holder.report).fold(self.applied, u64::min);
        // A newly bound holder may be behind what was revealed. Its floor covers that.
        *stable = least.max(*stable);
        self.blocking = self.holders.values().filter(|holder| holder.blocks(*stable)).count();
    }
}

impl Standing {
    fn new(ask: Ask, now: Moment) -> Self {
        Self {
            report: ask.applied,
            number: ask.number,
            asked_at: now,
            bound_until: None,
            probation_until: Moment::ZERO,
        }
    }

    fn blocks(&self, stable: u64) -> bool {
        self.bound_until.is_some() && self.report <= stable
    }

    fn start_probation(&mut self, term: Term, now: Moment) {
        self.probation_until = self.probation_until.max(now + term.probation());
    }
}
