//! Tenants, their settings, and who may do what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::command::check_name;
use crate::limits::{MAX_RULES, MAX_TENANT_SHARDS};
use crate::object::settings_digest;
use crate::proof::writer_method;
use crate::refusal::require;
use crate::{Append, Code, Count, Digest, PublicKey, Record, Refusal, Request, Time, TokenDigest};

/// The tenant of the first administrator.
pub const DEFAULT_TENANT: &str = "default";
/// The tenant in which the cluster records its own changes. Clients only read it.
pub const AUDIT_TENANT: &str = "audit";

/// What a token may do. Each role includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Reads, proves, checkpoints and exports its tenant.
    Reader,
    /// Appends to its tenant.
    Writer,
    /// Reads every tenant, and manages tenants, tokens and the store's key.
    Administrator,
}

/// Whom a token stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Grant {
    /// The tenant.
    pub tenant_id: String,
    /// The principal within it. Idempotency keys and writer keys belong to the principal.
    pub principal_id: String,
    /// What the token may do.
    pub role: Role,
}

impl Grant {
    pub(crate) fn require(&self, role: Role) -> Result<(), Refusal> {
        require!(self.role >= role, Forbidden, "this needs the role {role:?}, not {:?}", self.role);
        Ok(())
    }
}

/// A live token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenInfo {
    /// The name to revoke it by.
    pub token_id: String,
    /// Whom it stands for.
    pub grant: Grant,
}

/// What an administrator decides about a tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct TenantSettings {
    /// The shard map. It can only grow, and a stream stays in the shard where it began.
    pub shards: u16,
    /// The registry: content types that are admitted. Empty admits all.
    pub content_types: Vec<String>,
    /// Policy: purposes that are admitted. Empty admits all.
    pub purposes: Vec<String>,
    /// Policy: whether each record needs a detached proof by its writer.
    pub require_proof: bool,
}

impl Default for TenantSettings {
    fn default() -> Self {
        Self { shards: 1, content_types: Vec::new(), purposes: Vec::new(), require_proof: false }
    }
}

impl TenantSettings {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        require!(
            (1..=MAX_TENANT_SHARDS).contains(&self.shards),
            Invalid,
            "shards must be from 1 to {MAX_TENANT_SHARDS}"
        );
        for (field, names) in [("contentTypes", &self.content_types), ("purposes", &self.purposes)]
        {
            require!(names.len() <= MAX_RULES, TooLarge, "{field} has over {MAX_RULES} items");
            names.iter().try_for_each(|name| check_name("a content type or purpose", name))?;
        }
        Ok(())
    }
}

/// A tenant's settings, with the epochs that count their changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantInfo {
    /// The tenant.
    pub tenant_id: String,
    /// Its settings.
    pub settings: TenantSettings,
    /// Counts changes of `purposes` and `requireProof`.
    pub policy_epoch: Count,
    /// Counts changes of `contentTypes`.
    pub registry_epoch: Count,
    /// Counts changes of `shards`.
    pub shard_map_version: Count,
}

/// One epoch of a principal's key for detached proofs. Only the latest admits new records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriterKey {
    /// The principal.
    pub principal_id: String,
    /// From 1.
    pub key_epoch: Count,
    /// What its proofs must name as their method.
    pub verification_method_id: String,
    /// The key.
    pub public_key: PublicKey,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tenant {
    pub info: TenantInfo,
    pub registry_digest: Digest,
    /// For each logical shard, its number among all of the ledger's shards.
    pub shards: Vec<u16>,
    pub writer_keys: BTreeMap<String, Vec<PublicKey>>,
}

impl Tenant {
    /// A tenant before its first settings, which start every epoch at 1.
    pub fn unset(id: &str) -> Self {
        let info = TenantInfo {
            tenant_id: id.to_owned(),
            settings: TenantSettings::default(),
            policy_epoch: Count(0),
            registry_epoch: Count(0),
            shard_map_version: Count(0),
        };
        Self {
            info,
            registry_digest: Digest([0; 32]),
            shards: Vec::new(),
            writer_keys: BTreeMap::new(),
        }
    }

    pub fn id(&self) -> &str {
        &self.info.tenant_id
    }

    pub fn set(&mut self, new: TenantSettings) {
        let TenantInfo {
            tenant_id,
            settings: old,
            policy_epoch,
            registry_epoch,
            shard_map_version,
        } = &mut self.info;
        let count =
            |epoch: &mut Count, changed: bool| epoch.0 += u64::from(changed || epoch.0 == 0);
        count(
            policy_epoch,
            (&old.purposes, old.require_proof) != (&new.purposes, new.require_proof),
        );
        count(registry_epoch, old.content_types != new.content_types);
        count(shard_map_version, old.shards != new.shards);
        self.registry_digest =
            settings_digest("SCHEMA-REGISTRY", tenant_id, registry_epoch.0, &new.content_types);
        *old = new;
    }

    pub fn policy_digest(&self) -> Digest {
        let TenantSettings { purposes, require_proof, .. } = &self.info.settings;
        settings_digest(
            "POLICY-BUNDLE",
            self.id(),
            self.info.policy_epoch.0,
            &(purposes, require_proof),
        )
    }

    pub fn shard(&self, logical: u16) -> Result<u16, Refusal> {
        self.shards.get(usize::from(logical)).copied().ok_or_else(|| {
            Code::NotFound.because(format!("tenant {:?} has no shard {logical}", self.id()))
        })
    }

    /// The shard in which a new stream begins.
    pub fn shard_for(&self, stream: &str) -> u16 {
        let [a, b, c, d, ..] = Digest::of(stream.as_bytes()).0;
        self.shards[u32::from_be_bytes([a, b, c, d]) as usize % self.shards.len()]
    }

    /// The key of a stream's head. A tenant is known by its first shard.
    pub fn stream_key(&self, stream: &str) -> Vec<u8> {
        [&self.shards[0].to_be_bytes(), stream.as_bytes()].concat()
    }

    pub fn writer_keys_of(&self, principal: &str) -> impl DoubleEndedIterator<Item = WriterKey> {
        let keys = self.writer_keys.get(principal).map_or(&[][..], Vec::as_slice);
        keys.iter().enumerate().map(move |(at, key)| WriterKey {
            principal_id: principal.to_owned(),
            key_epoch: Count(at as u64 + 1),
            verification_method_id: writer_method(principal, at as u64 + 1),
            public_key: *key,
        })
    }

    /// Holds an append against the current epochs, registry and policy.
    pub fn check_rules(&self, append: &Append, principal: &str) -> Result<(), Refusal> {
        let TenantInfo { settings, .. } = &self.info;
        for (name, expected, current) in [
            ("policyEpoch", append.policy_epoch, self.info.policy_epoch),
            ("registryEpoch", append.registry_epoch, self.info.registry_epoch),
            ("shardMapVersion", append.shard_map_version, self.info.shard_map_version),
        ] {
            require!(expected.is_none_or(|e| e == current), StaleEpoch, "{name} is now {current}");
        }
        for (name, allowed, value) in [
            ("content type", &settings.content_types, &append.content_type),
            ("purpose", &settings.purposes, &append.requested_purpose),
        ] {
            require!(
                allowed.is_empty() || allowed.contains(value),
                NotAdmitted,
                "the tenant does not admit the {name} {value:?}"
            );
        }
        require!(
            !settings.require_proof
                || append.proofs.iter().any(|proof| proof.target.signer_principal_id == principal),
            NotAdmitted,
            "the tenant requires a detached proof by {principal:?}"
        );
        Ok(())
    }

    /// Checks each detached proof against the record and its signer's current key.
    pub fn check_proofs(
        &self,
        append: &Append,
        record: &Record,
        ledger_id: &str,
        now: Time,
    ) -> Result<(), Refusal> {
        for (at, proof) in append.proofs.iter().enumerate() {
            let target = &proof.target;
            let signer = &target.signer_principal_id;
            let key = self.writer_keys_of(signer).next_back().ok_or_else(|| {
                Code::ProofInvalid.because(format!("{signer:?} has registered no key"))
            })?;
            require!(
                target.key_epoch == key.key_epoch,
                StaleEpoch,
                "the key epoch of {signer:?} is now {}",
                key.key_epoch
            );
            proof.verify(&key.public_key)?;
            target.check_about(&record.subject(target.proof_id.clone()))?;
            require!(
                target.verification_method_id == key.verification_method_id,
                ProofTargetMismatch,
                "verificationMethodId must be {:?}",
                key.verification_method_id
            );
            require!(
                target.audience.as_ref().is_none_or(|audience| audience == ledger_id),
                ProofTargetMismatch,
                "the proof's audience is not this ledger, {ledger_id}"
            );
            require!(
                target.valid_until.is_none_or(|end| now <= end),
                ProofInvalid,
                "the proof has expired"
            );
            require!(
                append.proofs[..at].iter().all(|other| other.target.proof_id != target.proof_id),
                Invalid,
                "two proofs have the id {:?}",
                target.proof_id
            );
        }
        Ok(())
    }
}

/// Tenants and tokens at one index of the log. It changes rarely, and is shared as a whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Directory {
    pub(crate) tenants: BTreeMap<String, Tenant>,
    pub(crate) tokens: BTreeMap<TokenDigest, Grant>,
}

impl Directory {
    /// Whom a token stands for.
    pub fn authenticate(&self, token: &TokenDigest) -> Result<&Grant, Refusal> {
        let unknown = || Code::Unauthenticated.because("the token is unknown or revoked");
        self.tokens.get(token).ok_or_else(unknown)
    }

    /// Whom a token stands for, if its role allows the request.
    pub fn authorize(&self, token: &TokenDigest, request: &Request) -> Result<&Grant, Refusal> {
        let grant = self.authenticate(token)?;
        grant.require(match request {
            Request::Dispatch(_) => return crate::dispatch::Actor::of(grant).map(|_| grant),
            Request::Checkpoint(_) => Role::Reader,
            Request::Append(_) | Request::SetWriterKey(_) => Role::Writer,
            Request::SetTenant { .. }
            | Request::SetBroker(_)
            | Request::IssueToken { .. }
            | Request::RevokeToken { .. }
            | Request::Erase { .. }
            | Request::Rebuild { .. }
            | Request::RotateStoreKey => Role::Administrator,
        })?;
        Ok(grant)
    }

    /// The tenant that a caller names, or its own. The refusal is the same whether or not another
    /// tenant exists.
    pub(crate) fn tenant(&self, caller: &Grant, name: Option<&str>) -> Result<&Tenant, Refusal> {
        let name = name.unwrap_or(&caller.tenant_id);
        require!(
            name == caller.tenant_id || caller.role == Role::Administrator,
            Forbidden,
            "the token is for tenant {:?}",
            caller.tenant_id
        );
        self.tenants.get(name).ok_or_else(|| Code::NotFound.because(format!("no tenant {name:?}")))
    }
}
