//! Erasing a record's content (O6). Its receipt and every digest stay, so the chain is unchanged.

use uuid::Uuid;

use super::{Ledger, State};
use crate::audit::is_key_stream;
use crate::command::record_id;
use crate::directory::Tenant;
use crate::refusal::require;
use crate::row::{Erased, Position, Row};
use crate::store::Table;
use crate::{AUDIT_TENANT, Audit, Code, Content, Count, ERASURE_STREAM, Erasure, ErasureReceipt};
use crate::{Command, Request};
use crate::{ErasureReceiptBody, Error, Grant, Outcome, SignedTombstone, StorageError};

/// The rows of [`Table::Erasures`].
enum Key {
    /// To what is left of that record's content.
    Erased(Position),
    /// A tenant's first shard and an erasure's number, to the record's position.
    InOrder(u16, u64),
    /// To how many there have been.
    Count,
    /// To the last log entry that erased content, or repeated some that was erased.
    LastEntry,
}

impl Key {
    fn bytes(self) -> Vec<u8> {
        match self {
            Self::Erased(at) => [&[0], &at.key()[..]].concat(),
            Self::InOrder(tenant, number) => {
                [&[1], &tenant.to_be_bytes()[..], &number.to_be_bytes()].concat()
            }
            Self::Count => vec![2],
            Self::LastEntry => vec![3],
        }
    }
}

impl Ledger {
    /// Whether a command that will not be applied may hold content that has been erased.
    pub fn may_repeat_erased(&self, command: &Command) -> bool {
        let Command::Request { token, request: Request::Append(records), .. } = command else {
            return false;
        };
        let (_, found) = self.consult(|state| {
            if state.last_erasure == 0 {
                return Ok(false);
            }
            let Grant { tenant_id, principal_id, .. } =
                state.catalog.directory.authenticate(token)?;
            for append in records {
                let found =
                    state.find(record_id(tenant_id, principal_id, &append.idempotency_key))?;
                if found.is_some_and(|(_, row)| row.erased.is_some()) {
                    return Ok(true);
                }
            }
            Ok(false)
        });
        found.unwrap_or(true)
    }
}

impl State {
    /// Erasing a record again changes nothing, and gives the first receipt.
    pub(super) fn erase(
        &mut self,
        caller: &Grant,
        id: Uuid,
        reason: String,
    ) -> Result<Outcome, Error> {
        let (at, mut row) =
            self.find(id)?.ok_or_else(|| Code::NotFound.because(format!("no record {id}")))?;
        if let Some(first) = self.erasure(at, &row)? {
            return Ok(Outcome::Erased(Box::new(first)));
        }
        let (record, _) = self.rebuild(at, &row)?;
        require!(
            record.tenant_id != AUDIT_TENANT || is_key_stream(&record.stream_id),
            Forbidden,
            "in tenant {AUDIT_TENANT:?}, only the changes of keys can be erased"
        );
        let by = format!("{}/{}", caller.tenant_id, caller.principal_id);
        let erased = Erased {
            content_digest: record.content_digest,
            reason,
            at: self.catalog.stamp.time,
            by: by.clone(),
            key_epoch: Count(self.catalog.key_epoch()),
        };
        let table = Table::Erasures;
        let number = self.store.get::<u64>(table, &Key::Count.bytes())?.unwrap_or(0) + 1;
        let tenant = self.catalog.directory.tenants[&record.tenant_id].shards[0];
        self.store.put(table, Key::Count.bytes(), &number)?;
        self.store.put(table, Key::InOrder(tenant, number).bytes(), &at)?;
        self.store.put(table, Key::Erased(at).bytes(), &erased)?;
        (row.append.content, row.erased) = (Content::default(), Some(Box::new(erased)));
        self.store.erase(at, &row)?;
        self.owe_purge()?;

        let erasure =
            self.erasure(at, &row)?.ok_or_else(|| StorageError("it was not erased".into()))?;
        let detail = serde_json::to_string(&erasure.receipt.erasure).map_err(StorageError::from)?;
        let (stream, change) = (ERASURE_STREAM.into(), "erase".into());
        self.audit(Audit { stream, change, by, detail: Some(detail) })?;
        Ok(Outcome::Erased(Box::new(erasure)))
    }

    /// Notes that the log, up to this entry, holds erased content.
    pub(super) fn owe_purge(&mut self) -> Result<(), StorageError> {
        self.last_erasure = self.catalog.stamp.index;
        self.store.put(Table::Erasures, Key::LastEntry.bytes(), &self.last_erasure)
    }

    pub(super) fn stored_last_erasure(&self) -> Result<u64, StorageError> {
        Ok(self.store.get(Table::Erasures, &Key::LastEntry.bytes())?.unwrap_or(0))
    }

    pub(super) fn erased(&self, at: Position) -> Result<Option<Box<Erased>>, StorageError> {
        self.store.get(Table::Erasures, &Key::Erased(at).bytes())
    }

    /// The numbers and the records of a tenant's erasures after the one numbered `seen`.
    pub fn erased_after(
        &self,
        tenant: &Tenant,
        seen: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Position)>, StorageError> {
        let after = Key::InOrder(tenant.shards[0], seen).bytes();
        let prefix = &after[..after.len() - size_of::<u64>()];
        let rows = self.store.scan(Table::Erasures, prefix, Some(&after), limit)?.into_iter();
        Ok(rows
            .filter_map(|(key, at)| Some((u64::from_be_bytes(*key.last_chunk()?), at)))
            .collect())
    }

    /// The key of the record's own epoch signs it, which is the one that a verifier has at hand.
    pub fn tombstone(&self, at: Position, row: &Row) -> Option<SignedTombstone> {
        Some(row.tombstone()?.sign(&self.keyring.store_key(at.epoch())))
    }

    pub fn erasure(&self, at: Position, row: &Row) -> Result<Option<Erasure>, StorageError> {
        let Some((erased, tombstone)) = row.erased.as_ref().zip(self.tombstone(at, row)) else {
            return Ok(None);
        };
        let (record, receipt) = self.rebuild(at, row)?;
        let receipt = ErasureReceipt::seal(ErasureReceiptBody {
            content_digest: record.content_digest,
            erased_at: erased.at,
            erased_by: erased.by.clone(),
            ledger_id: self.keyring.ledger_id.clone(),
            profile: ErasureReceipt::PROFILE.into(),
            receipt_digest: receipt.receipt_digest,
            record_id: record.record_id,
            signer_key_epoch: erased.key_epoch,
            tenant_id: record.tenant_id,
            tombstone_digest: tombstone.tombstone.tombstone_digest,
        });
        let receipt = receipt.sign(&self.keyring.store_key(erased.key_epoch.0));
        Ok(Some(Erasure { receipt, tombstone }))
    }
}
