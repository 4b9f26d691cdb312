//! The rows of dispatch, and the moves of an action that each leave a record.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::State;
use super::duty::CLUSTER;
use crate::canonical::derive_id;
use crate::dispatch::{
    Action, ActionState, Confirmed, DISPATCH_STREAM, Open, SignedEnvelope, Stage,
};
use crate::row::Position;
use crate::store::Table;
use crate::{AUDIT_TENANT, Audit, Digest, Error, StorageError};

const DESK: [u8; 1] = [0];
const ACTIONS: [u8; 1] = [1];

/// All of dispatch but its actions.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Desk {
    pub confirmed: Option<Confirmed>,
    pub revision: u64,
    /// Each change up to this position of the audit tenant has its action.
    pub seen: u64,
    /// The budget's current minute, and how much of it is reserved.
    pub minute: u64,
    pub reserved: u32,
    pub last_id: u64,
    pub unresolved: usize,
}

/// Why a new action is proposed.
pub(super) struct Call {
    pub stream: String,
    pub cause: Digest,
    pub reason: String,
    pub compensates: Option<u64>,
    pub failures: u8,
}

fn key(id: u64) -> Vec<u8> {
    [&ACTIONS[..], &id.to_be_bytes()].concat()
}

impl State {
    pub fn desk(&self) -> Result<Desk, StorageError> {
        Ok(self.store.get(Table::Dispatch, &DESK)?.unwrap_or_default())
    }

    pub(super) fn put_desk(&mut self, desk: &Desk) -> Result<(), StorageError> {
        self.store.put(Table::Dispatch, DESK.into(), desk)
    }

    /// Every unresolved action, oldest first.
    pub fn actions(&self) -> Result<Vec<Open>, StorageError> {
        let rows = self.store.scan(Table::Dispatch, &ACTIONS, None, usize::MAX)?;
        Ok(rows.into_iter().map(|(_, open)| open).collect())
    }

    pub(super) fn action(&self, id: u64) -> Result<Option<Open>, StorageError> {
        self.store.get(Table::Dispatch, &key(id))
    }

    pub(super) fn put_action(&mut self, open: &Open) -> Result<(), StorageError> {
        self.store.put(Table::Dispatch, key(open.id), open)
    }

    pub fn audit_head(&self) -> Position {
        self.shard(self.catalog.directory.tenants[AUDIT_TENANT].shards[0]).head()
    }

    pub(super) fn propose(&mut self, desk: &mut Desk, call: Call) -> Result<Open, StorageError> {
        let Call { stream, cause, reason, compensates, failures } = call;
        (desk.last_id, desk.unresolved) = (desk.last_id + 1, desk.unresolved + 1);
        let (id, since) = (desk.last_id, self.catalog.stamp.time);
        // With the time, a restored copy that counts the same ids again has other nonces.
        let nonce =
            derive_id("DISPATCH-NONCE", &[&cause.0, &id.to_be_bytes(), &since.0.to_be_bytes()]);
        let stage = Stage::Proposed(None);
        let open = Open {
            id,
            stream,
            cause,
            nonce,
            stage,
            since,
            reason,
            compensates,
            failures,
            lookups_left: 0,
        };
        self.put_action(&open)?;
        Ok(open)
    }

    /// Consumes the nonce and appends `DISPATCHING`, in one step.
    pub(super) fn consume(&mut self, open: Open, signed: &SignedEnvelope) -> Result<(), Error> {
        let open = Open { stage: Stage::Dispatching, since: self.catalog.stamp.time, ..open };
        self.put_action(&open)?;
        self.note(CLUSTER, &open.action(), Some(signed))
    }

    /// Moves an action to an outcome that leaves it unresolved.
    pub(super) fn hold(
        &mut self,
        open: Open,
        stage: Stage,
        by: &str,
        reason: &str,
    ) -> Result<Action, Error> {
        let open = Open { stage, since: self.catalog.stamp.time, reason: reason.into(), ..open };
        self.put_action(&open)?;
        let action = open.action();
        self.note(by, &action, None)?;
        Ok(action)
    }

    /// Moves an action to a final outcome.
    pub(super) fn resolve(
        &mut self,
        desk: &mut Desk,
        open: &Open,
        state: ActionState,
        by: &str,
        reason: &str,
    ) -> Result<Action, Error> {
        self.store.remove(Table::Dispatch, key(open.id));
        desk.unresolved -= 1;
        let since = self.catalog.stamp.time;
        let action = Action { state, since, reason: reason.into(), ..open.action() };
        self.note(by, &action, None)?;
        Ok(action)
    }

    fn note(
        &mut self,
        by: &str,
        action: &Action,
        signed: Option<&SignedEnvelope>,
    ) -> Result<(), Error> {
        let mut detail = signed.map_or_else(|| json!({}), |signed| json!(signed));
        detail["action"] = json!(action);
        self.audit(Audit {
            stream: DISPATCH_STREAM.into(),
            change: action.state.to_string(),
            by: by.into(),
            detail: Some(detail.to_string()),
        })
    }
}
