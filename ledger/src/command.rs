//! What the log carries for the ledger, and what applying it yields.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::canonical::{Canonical, id_from, spell};
use crate::directory::{Grant, TenantInfo, TenantSettings, TokenInfo, WriterKey};
use crate::dispatch::{Action, Cleared, Instruction, Prepared, Report};
use crate::duty::Duty;
use crate::events::BrokerAddress;
use crate::limits::*;
use crate::refusal::require;
use crate::{Audit, Checkpoint, Content, Count, Digest, Proof, PublicKey, Receipt, Record};
use crate::{Refusal, RequestDigestInput, Time, TokenDigest, proof_set_digest};

/// The operation family of every idempotency key.
pub const APPEND_FAMILY: &str = "append";

/// The log entry that a command stands in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The entry's index.
    pub index: u64,
    /// The term of the leader that made it: the publisher epoch.
    pub term: u64,
    /// The leader's time stamp.
    pub time: Time,
}

/// One step of the ledger. It is all or nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// A client's request. The token is checked when it applies.
    Request {
        /// Who asks.
        token: TokenDigest,
        /// When the request reached its silo.
        received_at: Time,
        /// What they ask.
        request: Request,
    },
    /// Records something that the cluster did in the same entry.
    Audit(Audit),
    /// Checkpoints every shard that has grown since its last checkpoint.
    CheckpointAll,
    /// Starts a new epoch of every chain in a ledger that was restored from a backup, so that no
    /// receipt from here on shares its place with one that the backup lacks.
    Restored {
        /// What to record of the restore, as JSON text.
        detail: String,
    },
    /// A step of the leader's publisher or dispatcher.
    Duty {
        /// The leader's term, which must be the entry's.
        epoch: u64,
        /// The step.
        duty: Duty,
    },
    /// Takes in what a provider has answered.
    Reconcile(Vec<Report>),
}

/// A change that a client may ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Request {
    /// Admits all of these records, or none.
    Append(Vec<Append>),
    /// Checkpoints a shard.
    Checkpoint(ShardName),
    /// Creates a tenant, or replaces its settings.
    SetTenant { tenant: String, settings: TenantSettings },
    /// Makes the token with this digest valid.
    IssueToken { grant: Grant, digest: TokenDigest },
    /// Ends the token with this id.
    RevokeToken { id: String },
    /// Starts the next key epoch of the caller's detached proofs.
    SetWriterKey(PublicKey),
    /// Starts the next epoch of the store's key, and of every chain.
    RotateStoreKey,
    /// Names the broker that events are published to, or none.
    SetBroker(Option<BrokerAddress>),
    /// Sets the connector, or settles an action.
    Dispatch(Instruction),
    /// Destroys a record's content, and leaves a tombstone.
    Erase { record: Uuid, reason: String },
    /// Takes one step in building this generation of a projection from genesis.
    Rebuild { projection: String, generation: Count },
}

/// The result of a command that was not refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// One receipt for each record, in order.
    Appended(Vec<Admission>),
    /// The shard's latest checkpoint, which covers all of it.
    Checkpoint(Box<Checkpoint>),
    /// The tenant as it now stands.
    Tenant(TenantInfo),
    /// The token that was issued or revoked.
    Token(TokenInfo),
    /// The key that is now current.
    WriterKey(WriterKey),
    /// The store's new key epoch.
    Rotated(u64),
    /// The envelopes that were issued.
    Prepared(Prepared),
    /// For each envelope, the request that may now be sent, or why not.
    Cleared(Vec<Result<Cleared, Refusal>>),
    /// The action as an operator has left it.
    Action(Box<Action>),
    /// What an erasure left.
    Erased(Box<crate::Erasure>),
    /// The projection as it now stands.
    Projection(Box<crate::ProjectionState>),
    /// The cluster's own command took effect.
    Done,
}

/// A record's receipt, not yet signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The first and only receipt of the record.
    pub receipt: Receipt,
    /// Whether an earlier request admitted it.
    pub replayed: bool,
}

/// Names a shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShardName {
    /// The caller's own, if absent.
    pub tenant: Option<String>,
    /// The logical shard, from 0.
    pub shard: u16,
}

/// A record to admit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Append {
    /// Names this intended append among all of the principal's, for ever.
    pub idempotency_key: String,
    /// The stream, which the first append creates.
    pub stream_id: String,
    /// The sequence of the stream's last record; 0 for a new stream.
    pub expected_stream_sequence: Count,
    /// Stored and returned byte for byte.
    pub content: Content,
    /// Held against the tenant's registry.
    #[serde(default = "default_content_type")]
    pub content_type: String,
    /// Held against the tenant's policy.
    #[serde(default = "default_purpose")]
    pub requested_purpose: String,
    /// A fencing token: a stream refuses epochs below the highest that it has admitted.
    #[serde(default = "first_epoch")]
    pub writer_epoch: Count,
    /// If given, the tenant's policy must still be at this epoch.
    pub policy_epoch: Option<Count>,
    /// If given, the tenant's registry must still be at this epoch.
    pub registry_epoch: Option<Count>,
    /// If given, the tenant's shard map must still be at this version.
    pub shard_map_version: Option<Count>,
    /// Copied to the admission event.
    pub correlation_id: Option<String>,
    /// Copied to the admission event.
    pub causation_id: Option<String>,
    /// Writers' detached proofs of the record.
    #[serde(default, with = "proofs_as_json")]
    pub proofs: Vec<Proof>,
}

fn default_content_type() -> String {
    "application/octet-stream".into()
}

fn default_purpose() -> String {
    "record".into()
}

fn first_epoch() -> Count {
    Count(1)
}

impl Append {
    /// An append with every optional field at its default.
    pub fn new(
        idempotency_key: impl Into<String>,
        stream_id: impl Into<String>,
        expected_stream_sequence: u64,
        content: impl Into<Content>,
    ) -> Self {
        Self {
            idempotency_key: idempotency_key.into(),
            stream_id: stream_id.into(),
            expected_stream_sequence: Count(expected_stream_sequence),
            content: content.into(),
            content_type: default_content_type(),
            requested_purpose: default_purpose(),
            writer_epoch: first_epoch(),
            policy_epoch: None,
            registry_epoch: None,
            shard_map_version: None,
            correlation_id: None,
            causation_id: None,
            proofs: Vec::new(),
        }
    }

    /// The record that this makes when `principal` of `tenant` sends it: what a writer signs.
    pub fn record(&self, tenant: &str, principal: &str) -> Record {
        self.record_with_id(tenant, record_id(tenant, principal, &self.idempotency_key))
    }

    pub(crate) fn record_with_id(&self, tenant: &str, id: Uuid) -> Record {
        Record {
            content_digest: Digest::of(&self.content.0),
            content_type: self.content_type.clone(),
            record_id: spell(id),
            stream_id: self.stream_id.clone(),
            tenant_id: tenant.to_owned(),
        }
    }

    pub(crate) fn request_digest(&self, record: Record) -> Digest {
        let proofs = self.proofs.iter().map(|proof| (&*proof.target.proof_id, proof.digest()));
        let input = RequestDigestInput {
            record_digest: record.digest(),
            content_digest: record.content_digest,
            content_type: record.content_type,
            detached_proof_set_digest: proof_set_digest(proofs),
            expected_stream_sequence: self.expected_stream_sequence,
            operation_family: APPEND_FAMILY.into(),
            profile: "RequestDigestInput".into(),
            requested_purpose: self.requested_purpose.clone(),
            stream_id: record.stream_id,
            tenant_id: record.tenant_id,
            writer_epoch: self.writer_epoch,
        };
        input.digest()
    }

    fn check(&self) -> Result<(), Refusal> {
        check_name("idempotencyKey", &self.idempotency_key)?;
        check_name("streamId", &self.stream_id)?;
        check_name("contentType", &self.content_type)?;
        check_name("requestedPurpose", &self.requested_purpose)?;
        self.correlation_id.iter().try_for_each(|id| check_name("correlationId", id))?;
        self.causation_id.iter().try_for_each(|id| check_name("causationId", id))?;
        require!(
            self.content.0.len() <= MAX_CONTENT,
            TooLarge,
            "content is over {MAX_CONTENT} bytes"
        );
        require!(
            self.proofs.len() <= MAX_PROOFS,
            TooLarge,
            "a record has over {MAX_PROOFS} proofs"
        );
        for proof in &self.proofs {
            require!(
                serde_json::to_vec(proof).is_ok_and(|json| json.len() <= MAX_PROOF_BYTES),
                TooLarge,
                "a proof is over {MAX_PROOF_BYTES} bytes"
            );
        }
        Ok(())
    }
}

/// The id of the record that an idempotency key names. One index therefore serves both.
pub(crate) fn record_id(tenant_id: &str, principal_id: &str, idempotency_key: &str) -> Uuid {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Binding<'a> {
        idempotency_key: &'a str,
        operation_family: &'a str,
        principal_id: &'a str,
        tenant_id: &'a str,
    }
    impl Canonical for Binding<'_> {
        const DOMAIN: &'static str = "RECORD-ID";
    }
    let operation_family = APPEND_FAMILY;
    id_from(Binding { idempotency_key, operation_family, principal_id, tenant_id }.digest())
}

pub(crate) fn check_name(field: &str, name: &str) -> Result<(), Refusal> {
    require!(!name.is_empty(), Invalid, "{field} is empty");
    require!(name.len() <= MAX_NAME, TooLarge, "{field} is over {MAX_NAME} bytes");
    Ok(())
}

impl Request {
    /// The checks that need no state, so that a silo can refuse before it uses the log.
    pub fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Append(records) => {
                require!(!records.is_empty(), Invalid, "an append needs at least one record");
                require!(
                    records.len() <= MAX_BATCH,
                    TooLarge,
                    "an append has over {MAX_BATCH} records"
                );
                records.iter().try_for_each(Append::check)?;
                require!(
                    records.iter().map(|record| record.content.0.len()).sum::<usize>()
                        <= MAX_BATCH_CONTENT,
                    TooLarge,
                    "an append has over {MAX_BATCH_CONTENT} bytes of content"
                );
                require!(
                    records.iter().map(|record| record.proofs.len()).sum::<usize>() <= MAX_BATCH,
                    TooLarge,
                    "an append has over {MAX_BATCH} proofs"
                );
                Ok(())
            }
            Self::Checkpoint(name) => name.tenant.iter().try_for_each(|t| check_name("tenant", t)),
            Self::SetTenant { tenant, settings } => {
                check_name("tenant", tenant)?;
                settings.check()
            }
            Self::IssueToken { grant, .. } => {
                check_name("tenantId", &grant.tenant_id)?;
                check_name("principalId", &grant.principal_id)
            }
            Self::SetBroker(broker) => broker.iter().try_for_each(BrokerAddress::check),
            Self::Dispatch(instruction) => instruction.check(),
            Self::RevokeToken { id } => check_name("the token id", id),
            Self::SetWriterKey(key) => {
                require!(key.is_usable(), Invalid, "publicKey is not an Ed25519 public key");
                Ok(())
            }
            Self::RotateStoreKey => Ok(()),
            Self::Erase { reason, .. } => check_name("reason", reason),
            Self::Rebuild { projection, .. } => crate::machine::check_projection_id(projection),
        }
    }
}

/// Proofs leave out absent fields, which a binary format cannot express, so there each is its JSON.
pub(crate) mod proofs_as_json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use crate::Proof;

    pub fn serialize<S: Serializer>(proofs: &[Proof], to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            return proofs.serialize(to);
        }
        let texts: Result<Vec<_>, _> = proofs.iter().map(serde_json::to_string).collect();
        texts.map_err(ser::Error::custom)?.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Proof>, D::Error> {
        if from.is_human_readable() {
            return Vec::deserialize(from);
        }
        let texts = Vec::<String>::deserialize(from)?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(de::Error::custom)).collect()
    }
}
