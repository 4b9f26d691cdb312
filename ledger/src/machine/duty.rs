//! The leader's own steps, fenced by its epoch, and its own reads.

use super::{Ledger, State};
use crate::refusal::require;
use crate::{AUDIT_TENANT, Duty, Error, Grant, Outcome, Reader, Role};

/// Who the cluster is, in its own records.
pub(super) const CLUSTER: &str = "trilease";

pub(super) fn cluster() -> Grant {
    Grant {
        tenant_id: AUDIT_TENANT.into(),
        principal_id: CLUSTER.into(),
        role: Role::Administrator,
    }
}

impl Ledger {
    /// As [`Ledger::read`], for the silo's own tasks, which have no token and see every tenant.
    pub fn read_all<T>(
        &self,
        read: impl FnOnce(&Reader<'_>) -> Result<T, Error>,
    ) -> (u64, Result<T, Error>) {
        self.consult(|state| read(&Reader::new(state, &cluster())))
    }
}

impl State {
    /// A deposed leader's step reaches the log, if at all, in an entry of a later term.
    pub(super) fn duty(&mut self, epoch: u64, duty: Duty) -> Result<Outcome, Error> {
        let current = self.catalog.stamp.term;
        require!(epoch == current, StaleEpoch, "the leader's epoch is now {current}, not {epoch}");
        match duty {
            Duty::Published(published) => self.note_published(published).map(|()| Outcome::Done),
            Duty::Prepare(most) => self.prepare(most).map(Outcome::Prepared),
            Duty::Dispatch(envelopes) => self.dispatch(&envelopes).map(Outcome::Cleared),
        }
    }

    /// A restored copy must not speak to the broker and the provider of its original unasked.
    pub(super) fn disarm(&mut self) -> Result<(), Error> {
        if self.publisher()?.0.is_some() {
            self.set_broker(&cluster(), None)?;
        }
        self.disarm_dispatch()
    }
}
