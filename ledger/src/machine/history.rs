//! Keeps the view of key history in the store, and builds its next generation step by step.
//!
//! Cells and checkpoints are rows like any other, so they commit with the entry that moved them.

use serde::{Deserialize, Serialize};

use super::State;
use crate::projection::{Cells, cell_key};
use crate::refusal::require;
use crate::store::{Store, Table};
use crate::{AUDIT_TENANT, Count, Error, Grant, HistoryCell, KeyHistory, Outcome, Projection};
use crate::{ProjectionError, ProjectionState, ProjectionStatus, Refusal, Standing, StorageError};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Generations {
    pub live: Standing,
    next: Option<Standing>,
    matched_previous: Option<bool>,
}

struct StoredCells<'a>(&'a mut Store, Table);

impl Cells for StoredCells<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.0.read(self.1, key, |value| Ok(value.to_vec()))
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.0.put_bytes(self.1, key, value);
    }
}

fn table_of(view: &Standing) -> Table {
    if view.generation.is_multiple_of(2) { Table::EvenHistory } else { Table::OddHistory }
}

pub(crate) fn check_projection_id(id: &str) -> Result<(), Refusal> {
    require!(id == KeyHistory::ID, NotFound, "the one projection is {:?}", KeyHistory::ID);
    Ok(())
}

impl Generations {
    pub fn state(&self) -> ProjectionState {
        ProjectionState {
            generation: Count(self.live.generation),
            status: self.live.status(),
            state_digest: self.live.state_digest(),
            checkpoints: self.live.checkpoints(),
            records: Count(self.live.records),
            rebuilt_records: self.next.as_ref().map(|next| Count(next.records)),
            matched_previous: self.matched_previous,
        }
    }
}

impl State {
    pub fn history(&self) -> Result<Generations, StorageError> {
        let stored = self.store.get(Table::Views, KeyHistory::ID.as_bytes())?;
        let first =
            || Generations { live: self.empty_history(), next: None, matched_previous: None };
        Ok(stored.unwrap_or_else(first))
    }

    fn empty_history(&self) -> Standing {
        let source = self.catalog.directory.tenants[AUDIT_TENANT].source(&self.keyring.ledger_id);
        Standing::genesis(KeyHistory.descriptor(), source)
    }

    fn save_history(&mut self, history: &Generations) -> Result<(), StorageError> {
        self.store.put(Table::Views, KeyHistory::ID.into(), history)
    }

    pub fn history_cell(
        &self,
        view: &Standing,
        key: &[u8],
    ) -> Result<Option<HistoryCell>, StorageError> {
        self.store.get(table_of(view), &cell_key(key, &0u16.to_be_bytes()))
    }

    /// Gives the live generation one feed. Returns whether it needs no more.
    pub(super) fn advance_history(&mut self) -> Result<bool, StorageError> {
        let (mut history, head) = (self.history()?, self.audit_head());
        if history.live.through(0) == (head.epoch(), head.sequence())
            || history.live.status() == ProjectionStatus::Failed
        {
            return Ok(true);
        }
        let done = self.advance_view(&mut history.live)?;
        self.save_history(&history).map(|()| done)
    }

    fn advance_view(&mut self, view: &mut Standing) -> Result<bool, StorageError> {
        let feed = self.feed(&self.catalog.directory.tenants[AUDIT_TENANT], view);
        let feed = feed.map_err(|error| match error {
            Error::Storage(error) => error,
            Error::Refused(refusal) => StorageError(refusal.detail),
        })?;
        let mut cells = StoredCells(&mut self.store, table_of(view));
        match view.take_feed(&KeyHistory, &mut cells, &feed) {
            Ok(()) => Ok(feed.is_complete()),
            Err(ProjectionError::Failed(_)) => Ok(true),
            Err(ProjectionError::Storage(error)) => Err(error),
            Err(other) => Err(StorageError(other.to_string())),
        }
    }

    /// Replays one more feed into `generation`, which takes over once it has reached the head.
    pub(super) fn rebuild_history(
        &mut self,
        caller: &Grant,
        generation: Count,
    ) -> Result<Outcome, Error> {
        let live = self.history()?.live.generation;
        require!(
            (live..=live + 1).contains(&generation.0),
            StaleEpoch,
            "the projection is at generation {live}, so the next is {}",
            live + 1
        );
        // Earlier commands of this entry may have left records, and both must end at one head.
        while !self.advance_history()? {}
        let mut history = self.history()?;
        if generation.0 > live {
            let mut next = history.next.take().unwrap_or_else(|| self.empty_history());
            next.succeed(&history.live);
            if self.advance_view(&mut next)? {
                let (old, new) = (history.live.state_digest(), next.state_digest());
                self.store.clear(table_of(&history.live));
                history =
                    Generations { live: next, next: None, matched_previous: Some(old == new) };
                let detail = serde_json::json!({
                    "projectionId": KeyHistory::ID,
                    "generation": generation,
                    "previousStateDigest": old,
                    "stateDigest": new,
                });
                self.record(caller, "rebuild-projection", &detail)?;
            } else {
                history.next = Some(next);
            }
            self.save_history(&history)?;
        }
        Ok(Outcome::Projection(Box::new(history.state())))
    }
}
