//! Answers from the view of key history.

use super::Reader;
use crate::machine::check_projection_id;
use crate::row::Position;
use crate::{AUDIT_TENANT, ChangeCount, Count, Error, HistoryCell, KeyHistory, KeySummary};
use crate::{ProjectionState, ProjectionStatus, Standing, StorageError};

/// One key's changes in the live generation, numbered from 1.
pub(super) struct Changes<'a> {
    pub view: Standing,
    stream: &'a str,
    tally: Vec<ChangeCount>,
}

impl Changes<'_> {
    pub fn count(&self) -> u64 {
        self.tally.iter().map(|kind| kind.count.0).sum()
    }
}

impl Reader<'_> {
    /// Where a projection that the silos keep stands.
    pub fn projection(&self, id: &str) -> Result<ProjectionState, Error> {
        self.tenant_named(Some(AUDIT_TENANT))?;
        check_projection_id(id)?;
        Ok(self.state.history()?.state())
    }

    /// How often the key with this [`key_stream`](crate::key_stream) has changed.
    pub fn key_summary(&self, stream: &str) -> Result<KeySummary, Error> {
        self.tenant_named(Some(AUDIT_TENANT))?;
        let Changes { view, tally, .. } = self.changes(stream)?;
        Ok(KeySummary { status: view.status(), changes: tally })
    }

    pub(super) fn changes<'a>(&self, stream: &'a str) -> Result<Changes<'a>, StorageError> {
        let view = self.state.history()?.live;
        if view.status() == ProjectionStatus::Failed {
            return Err(StorageError("key history has failed, and must be rebuilt".into()));
        }
        let tally = match self.state.history_cell(&view, &KeyHistory::tally_key(stream))? {
            Some(HistoryCell::Tally(tally)) => tally,
            _ => Default::default(),
        };
        let tally = tally.into_iter().map(|(change, n)| ChangeCount { change, count: Count(n) });
        Ok(Changes { view, stream, tally: tally.collect() })
    }

    pub(super) fn change(&self, of: &Changes<'_>, number: u64) -> Result<Position, StorageError> {
        match self.state.history_cell(&of.view, &KeyHistory::change_key(of.stream, number))? {
            Some(HistoryCell::Change(epoch, sequence)) => {
                Ok(Position::new(self.state.audit_head().shard(), epoch, sequence))
            }
            _ => Err(StorageError(format!("key history lacks change {number} of {:?}", of.stream))),
        }
    }
}
