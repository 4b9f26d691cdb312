//! Changes to tenants, tokens and keys. Each leaves a record in the audit tenant.

use std::sync::Arc;

use serde::Serialize;

use super::State;
use crate::directory::Tenant;
use crate::limits::{MAX_KEY_EPOCH, MAX_SHARDS, MAX_TOKENS, MAX_WRITER_KEYS};
use crate::refusal::require;
use crate::row::Shard;
use crate::{ADMINISTRATION_STREAM, AUDIT_TENANT, Audit, Chain, Code, Count, DEFAULT_TENANT};
use crate::{Directory, Error, Grant, Outcome, PublicKey, Role, StorageError, TenantInfo};
use crate::{TenantSettings, TokenDigest, TokenInfo};

impl State {
    /// What every ledger starts with.
    pub(super) fn found(&mut self) -> Result<(), StorageError> {
        for tenant in [AUDIT_TENANT, DEFAULT_TENANT] {
            self.configure(tenant, TenantSettings::default())?;
        }
        let first = Grant {
            tenant_id: DEFAULT_TENANT.into(),
            principal_id: "admin".into(),
            role: Role::Administrator,
        };
        let digest = self.keyring.first_token().digest();
        self.directory().tokens.insert(digest, first);
        Ok(())
    }

    pub(super) fn set_tenant(
        &mut self,
        caller: &Grant,
        id: &str,
        settings: TenantSettings,
    ) -> Result<Outcome, Error> {
        require!(id != AUDIT_TENANT, Forbidden, "the settings of tenant {id:?} are fixed");
        let had = self.catalog.directory.tenants.get(id).map_or(0, |tenant| tenant.shards.len());
        let wanted = usize::from(settings.shards);
        require!(wanted >= had, Invalid, "the tenant has {had} shards, and can only gain more");
        require!(
            self.catalog.shards.len() + wanted - had <= MAX_SHARDS,
            TooLarge,
            "a ledger holds at most {MAX_SHARDS} shards"
        );
        let info = self.configure(id, settings)?;
        self.record(caller, "set-tenant", &info)?;
        Ok(Outcome::Tenant(info))
    }

    fn configure(
        &mut self,
        id: &str,
        settings: TenantSettings,
    ) -> Result<TenantInfo, StorageError> {
        let mut tenant = self.directory().tenants.remove(id).unwrap_or_else(|| Tenant::unset(id));
        for logical in tenant.shards.len()..settings.shards.into() {
            let number = self.catalog.shards.len();
            let chain = Chain {
                chain_epoch: Count(1),
                ledger_id: self.keyring.ledger_id.clone(),
                logical_shard_id: logical.to_string(),
                tenant_id: id.to_owned(),
            };
            self.catalog.shards.push(Shard::new(number as u16, chain));
            self.bridge(number)?;
            tenant.shards.push(number as u16);
        }
        tenant.set(settings);
        let info = tenant.info.clone();
        self.directory().tenants.insert(id.to_owned(), tenant);
        Ok(info)
    }

    pub(super) fn issue_token(
        &mut self,
        caller: &Grant,
        grant: Grant,
        digest: TokenDigest,
    ) -> Result<Outcome, Error> {
        let directory = &self.catalog.directory;
        directory.tenant(caller, Some(&grant.tenant_id))?;
        require!(
            grant.tenant_id != AUDIT_TENANT || grant.role == Role::Reader,
            Forbidden,
            "tenant {AUDIT_TENANT:?} has only readers"
        );
        require!(!directory.tokens.contains_key(&digest), Invalid, "the token is already in use");
        require!(directory.tokens.len() < MAX_TOKENS, TooLarge, "{MAX_TOKENS} tokens are live");
        self.directory().tokens.insert(digest, grant.clone());
        let info = TokenInfo { token_id: digest.id(), grant };
        self.record(caller, "issue-token", &info)?;
        Ok(Outcome::Token(info))
    }

    pub(super) fn revoke_token(&mut self, caller: &Grant, id: String) -> Result<Outcome, Error> {
        let tokens = &self.catalog.directory.tokens;
        let found = tokens.iter().find(|(digest, _)| digest.id().eq_ignore_ascii_case(&id));
        let (&digest, grant) =
            found.ok_or_else(|| Code::NotFound.because(format!("no token {id:?}")))?;
        require!(
            tokens
                .iter()
                .any(|(other, grant)| *other != digest && grant.role == Role::Administrator),
            Forbidden,
            "this is the last administrator's token; issue another first"
        );
        let info = TokenInfo { token_id: digest.id(), grant: grant.clone() };
        self.directory().tokens.remove(&digest);
        self.record(caller, "revoke-token", &info)?;
        Ok(Outcome::Token(info))
    }

    pub(super) fn set_writer_key(
        &mut self,
        caller: &Grant,
        key: PublicKey,
    ) -> Result<Outcome, Error> {
        let current = |directory: &Directory| {
            let tenant = directory.tenant(caller, None).ok()?;
            tenant.writer_keys_of(&caller.principal_id).next_back()
        };
        // A retry must not start yet another epoch.
        if let Some(same) = current(&self.catalog.directory).filter(|old| old.public_key == key) {
            return Ok(Outcome::WriterKey(same));
        }
        let tenants = self.catalog.directory.tenants.values();
        let held: usize =
            tenants.flat_map(|tenant| tenant.writer_keys.values()).map(Vec::len).sum();
        require!(held < MAX_WRITER_KEYS, TooLarge, "{MAX_WRITER_KEYS} writer keys are registered");
        if let Some(tenant) = self.directory().tenants.get_mut(&caller.tenant_id) {
            tenant.writer_keys.entry(caller.principal_id.clone()).or_default().push(key);
        }
        let key = current(&self.catalog.directory)
            .ok_or_else(|| Code::NotFound.because("the caller's tenant is gone"))?;
        self.record(caller, "set-writer-key", &key)?;
        Ok(Outcome::WriterKey(key))
    }

    pub(super) fn rotate_store_key(&mut self, caller: &Grant) -> Result<Outcome, Error> {
        let epoch = self.next_epoch()?;
        self.record(caller, "rotate-store-key", &serde_json::json!({ "keyEpoch": Count(epoch) }))?;
        Ok(Outcome::Rotated(epoch))
    }

    pub(super) fn restored(&mut self, detail: String) -> Result<Outcome, Error> {
        let (epoch, stream) = (self.next_epoch()?, ADMINISTRATION_STREAM.into());
        let (change, by) = ("restore".into(), "trilease".into());
        self.audit(Audit { stream, change, by, detail: Some(detail) })?;
        self.disarm()?;
        Ok(Outcome::Rotated(epoch))
    }

    fn next_epoch(&mut self) -> Result<u64, Error> {
        let epoch = self.catalog.key_epoch() + 1;
        require!(
            epoch <= MAX_KEY_EPOCH,
            TooLarge,
            "a ledger has at most {MAX_KEY_EPOCH} store keys"
        );
        self.catalog.rotations.push(self.catalog.stamp.time);
        (0..self.catalog.shards.len()).try_for_each(|shard| self.bridge(shard))?;
        Ok(epoch)
    }

    fn directory(&mut self) -> &mut Directory {
        Arc::make_mut(&mut self.catalog.directory)
    }

    pub(super) fn record(
        &mut self,
        caller: &Grant,
        change: &str,
        detail: &impl Serialize,
    ) -> Result<(), Error> {
        self.audit(Audit {
            stream: ADMINISTRATION_STREAM.into(),
            change: change.into(),
            by: format!("{}/{}", caller.tenant_id, caller.principal_id),
            detail: Some(serde_json::to_string(detail).map_err(StorageError::from)?),
        })
    }
}
