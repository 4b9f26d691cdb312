//! Reading the ledger on behalf of one caller.

mod actions;
mod cursor;
mod export;
mod feed;
mod history;
mod outbox;
mod prove;
mod query;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::export::{Export, ExportEntry, Line};
pub use self::query::{Order, Page, Query};
use crate::command::record_id;
use crate::directory::Tenant;
use crate::machine::State;
use crate::row::{Position, Row, Stream};
use crate::store::Table;
use crate::{APPEND_FAMILY, Chain, Code, Content, Count, Custodian, Custody, CustodyBody, Digest};
use crate::{Error, Grant, Proof, PublicKey, Receipt, Record, Refusal, Role, ShardHead, ShardName};
use crate::{SignedCustody, SignedReceipt, StorageError, TenantInfo, Time, TokenInfo, WriterKey};

/// The ledger at one index, as one token may see it.
pub struct Reader<'a> {
    state: &'a State,
    caller: &'a Grant,
}

/// An admitted record with all that the ledger holds about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The record.
    pub record: Record,
    /// Its bytes. Empty once they are erased.
    pub content: Content,
    /// Present once its bytes are erased.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tombstone: Option<crate::SignedTombstone>,
    /// Who appended it.
    pub principal_id: String,
    /// The digest of the request that did.
    pub request_digest: Digest,
    /// The detached proofs that came with it.
    pub writer_proofs: Vec<Proof>,
    /// Its receipt.
    pub receipt: Receipt,
    /// The store's proof of the receipt.
    pub proof: Proof,
}

/// The ledger's identity, and who the caller is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerInfo {
    /// The ledger.
    pub ledger_id: String,
    /// The signer of receipts.
    pub store_id: String,
    /// The store's key in each epoch, from the first, which verifies exports.
    pub store_keys: Vec<PublicKey>,
    /// Whom the token stands for.
    pub caller: Grant,
}

/// A tenant, and where its chains stand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantState {
    /// Its settings and their epochs.
    #[serde(flatten)]
    pub info: TenantInfo,
    /// One head for each shard.
    pub heads: Vec<ShardHead>,
    /// Every key of every writer.
    pub writer_keys: Vec<WriterKey>,
}

/// Where a stream stands. One without records is at sequence 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamHead {
    /// The shard that holds it, or would.
    pub logical_shard_id: String,
    /// What the next append must expect.
    pub stream_sequence: Count,
    /// The lowest writer epoch that it admits.
    pub writer_epoch: Count,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(state: &'a State, caller: &'a Grant) -> Self {
        Self { state, caller }
    }

    /// The ledger's identity and keys.
    pub fn info(&self) -> LedgerInfo {
        let keyring = &self.state.keyring;
        let epochs = 1..=self.state.catalog.key_epoch();
        LedgerInfo {
            ledger_id: keyring.ledger_id.clone(),
            store_id: keyring.store_id.clone(),
            store_keys: epochs.map(|epoch| keyring.store_key(epoch).public_key()).collect(),
            caller: self.caller.clone(),
        }
    }

    /// The tenants that the caller may read.
    pub fn tenants(&self) -> Vec<TenantInfo> {
        let names = self.state.catalog.directory.tenants.keys();
        names.filter_map(|name| Some(self.tenant_named(Some(name)).ok()?.info.clone())).collect()
    }

    /// One tenant, or the caller's own.
    pub fn tenant(&self, name: Option<&str>) -> Result<TenantState, Refusal> {
        let tenant = self.tenant_named(name)?;
        let heads =
            tenant.shards.iter().map(|&number| self.state.shard(number)).map(|shard| ShardHead {
                chain: shard.chain.clone(),
                last_commit_sequence: Count(shard.tree.leaves()),
                last_receipt_digest: shard.last_digest,
                publisher_epoch: Count(self.state.catalog.stamp.term),
                shard_map_version: tenant.info.shard_map_version,
            });
        let writer_keys =
            tenant.writer_keys.keys().flat_map(|writer| tenant.writer_keys_of(writer));
        Ok(TenantState {
            info: tenant.info.clone(),
            heads: heads.collect(),
            writer_keys: writer_keys.collect(),
        })
    }

    /// Every live token. For administrators.
    pub fn tokens(&self) -> Result<Vec<TokenInfo>, Refusal> {
        self.caller.require(Role::Administrator)?;
        let tokens = self.state.catalog.directory.tokens.iter();
        Ok(tokens
            .map(|(digest, grant)| TokenInfo { token_id: digest.id(), grant: grant.clone() })
            .collect())
    }

    /// Where a stream stands.
    pub fn stream(&self, tenant: Option<&str>, name: &str) -> Result<StreamHead, Error> {
        let stream = self.stream_in(self.tenant_named(tenant)?, name)?;
        Ok(StreamHead {
            logical_shard_id: self.state.shard(stream.shard).chain.logical_shard_id.clone(),
            stream_sequence: Count(stream.sequence),
            writer_epoch: Count(stream.writer_epoch),
        })
    }

    /// The record with this id.
    pub fn record(&self, id: Uuid) -> Result<Entry, Error> {
        let (at, row) = self.visible(id)?;
        Ok(self.entry(at, row)?)
    }

    /// What the erasure of a record's content left.
    pub fn erasure(&self, id: Uuid) -> Result<crate::Erasure, Error> {
        let (at, row) = self.visible(id)?;
        let intact = || Code::NotFound.because(format!("record {id} is not erased"));
        Ok(self.state.erasure(at, &row)?.ok_or_else(intact)?)
    }

    /// The receipt that the caller's own idempotency key is bound to (O4). Another principal's key
    /// gives another record id, so the look-up cannot even touch its binding.
    pub fn resolve(&self, family: &str, key: &str) -> Result<Option<SignedReceipt>, Error> {
        crate::refusal::require!(
            family == APPEND_FAMILY,
            Invalid,
            "the one operationFamily is {APPEND_FAMILY:?}"
        );
        let id = record_id(&self.caller.tenant_id, &self.caller.principal_id, key);
        let Some((at, row)) = self.state.find(id)? else { return Ok(None) };
        Ok(Some(self.state.keyring.sign(self.state.rebuild(at, &row)?.1)))
    }

    /// This silo's word that it holds the shard up to its head.
    pub fn custody(
        &self,
        name: &ShardName,
        by: &Custodian,
        now: Time,
    ) -> Result<SignedCustody, Refusal> {
        let shard = self.state.shard(self.shard_named(name)?);
        let Chain { chain_epoch, ledger_id, logical_shard_id, tenant_id } = shard.chain.clone();
        let custody = Custody::seal(CustodyBody {
            chain_epoch,
            created_at: now,
            custodian_id: by.id.clone(),
            custodian_public_key: by.signer.public_key(),
            last_commit_sequence: Count(shard.tree.leaves()),
            ledger_id,
            logical_shard_id,
            profile: Custody::PROFILE.into(),
            tenant_id,
            terminal_receipt_digest: shard.last_digest,
        });
        Ok(custody.sign(&by.signer))
    }

    fn tenant_named(&self, name: Option<&str>) -> Result<&'a Tenant, Refusal> {
        self.state.catalog.directory.tenant(self.caller, name)
    }

    fn shard_named(&self, name: &ShardName) -> Result<u16, Refusal> {
        self.tenant_named(name.tenant.as_deref())?.shard(name.shard)
    }

    fn stream_in(&self, tenant: &Tenant, name: &str) -> Result<Stream, StorageError> {
        let unborn =
            || Stream { number: 0, shard: tenant.shard_for(name), sequence: 0, writer_epoch: 0 };
        Ok(self.state.store.get(Table::Streams, &tenant.stream_key(name))?.unwrap_or_else(unborn))
    }

    /// Another tenant's record is as absent as one that never was.
    fn visible(&self, id: Uuid) -> Result<(Position, Row), Error> {
        let readable = |at: &Position| {
            self.tenant_named(Some(&self.state.shard(at.shard()).chain.tenant_id)).is_ok()
        };
        let found = self.state.find(id)?.filter(|(at, _)| readable(at));
        Ok(found.ok_or_else(|| Code::NotFound.because(format!("no record {id}")))?)
    }

    fn entry(&self, at: Position, row: Row) -> Result<Entry, StorageError> {
        let (record, receipt) = self.state.rebuild(at, &row)?;
        let SignedReceipt { receipt, proof } = self.state.keyring.sign(receipt);
        Ok(Entry {
            request_digest: row.append.request_digest(record.clone()),
            tombstone: self.state.tombstone(at, &row),
            record,
            content: row.append.content,
            principal_id: row.principal,
            writer_proofs: row.append.proofs,
            receipt,
            proof,
        })
    }
}
