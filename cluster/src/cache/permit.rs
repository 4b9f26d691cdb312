//! The bare permit, for an application that keeps its own cache coherent by its own means.

use std::fmt;
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::time::timeout;
use uuid::Uuid;

use crate::Silo;
use crate::host::Moment;
use crate::permit::Tenure;

/// Tells whether all three silos are up, agree on the policy and have sound clocks.
///
/// It says nothing about freshness, and a silo that is cut off keeps its permit for up to 15 s.
#[derive(Clone)]
pub struct Permit(Silo);

/// One unbroken run of permits at one silo. Continuous renewals keep it; any gap, change of policy
/// or restart gives a new one, and an old one never comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Revision {
    runtime: Uuid,
    since: u64,
    policy: u64,
}

/// What became of the permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PermitChange {
    /// It was granted or renewed.
    Held {
        /// The run that it belongs to.
        revision: Revision,
        /// Whether that is the run of the previous item, so what was cached under it may stay.
        continuous: bool,
    },
    /// It ran out or was withdrawn.
    Lost,
}

impl Silo {
    /// This silo's permit.
    pub fn permit(&self) -> Permit {
        Permit(self.clone())
    }
}

impl Permit {
    /// The revision in force, if a permit is held. It takes no lock.
    pub fn capture(&self) -> Option<Revision> {
        self.held().map(|(revision, _)| revision)
    }

    /// Whether a permit has been held without a break since `revision` was captured. It takes no lock.
    pub fn is_current(&self, revision: Revision) -> bool {
        self.capture() == Some(revision)
    }

    /// The revision in force, and how long it lasts unless it is renewed or withdrawn.
    pub fn time_left(&self) -> Option<(Revision, Duration)> {
        self.held().map(|(revision, until)| (revision, until - self.0.host().clock.now()))
    }

    /// The permit's state now, then each grant, renewal and loss, until the silo stops. A slow
    /// reader skips to the latest state, and `continuous` accounts for what it skipped.
    pub fn changes(&self) -> impl Stream<Item = PermitChange> + Send + Unpin + use<> {
        let watches = (self.0.0.permits.watch_tenure(), self.0.0.stopping.subscribe());
        let start = (self.clone(), watches, None);
        Box::pin(stream::unfold(start, |(permit, (mut tenures, mut stopping), last)| async move {
            let held = loop {
                tenures.mark_unchanged();
                let held = permit.held();
                if last != Some(held) {
                    break held;
                }
                match held {
                    // No event need mark the end of a permit, so wake for it.
                    Some((_, until)) => {
                        let left = until - permit.0.host().clock.now();
                        drop(timeout(left, tenures.changed()).await);
                    }
                    None => tokio::select! {
                        biased;
                        _ = stopping.wait_for(|stopping| *stopping) => return None,
                        _ = tenures.changed() => {}
                    },
                }
            };
            let change = held.map_or(PermitChange::Lost, |(revision, _)| {
                let continuous = last.flatten().is_some_and(|(before, _)| before == revision);
                PermitChange::Held { revision, continuous }
            });
            Some((change, (permit, (tenures, stopping), Some(held))))
        }))
    }

    fn held(&self) -> Option<(Revision, Moment)> {
        let Tenure { since, until, policy_revision: policy } = self.0.0.permits.tenure()?;
        let revision = Revision { runtime: self.0.replica().origin.runtime, since, policy };
        (self.0.host().clock.now() < until).then_some((revision, until))
    }
}

impl Revision {
    /// The revision of the policy that all three silos agreed on.
    pub fn policy(self) -> u64 {
        self.policy
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.runtime.simple(), self.since)
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(&self.capture()).finish()
    }
}
