//! The append transaction (O3, O4). Every record is checked before the first is written, so a
//! refusal leaves nothing to undo.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::State;
use crate::canonical::{hash, id_from};
use crate::command::record_id;
use crate::directory::Tenant;
use crate::limits::MAX_SEQUENCE;
use crate::refusal::require;
use crate::row::{Row, Stream};
use crate::store::Table;
use crate::{AUDIT_TENANT, Admission, Append, Audit, AuditContent, Count, Digest, Error, Receipt};
use crate::{Record, StorageError, Time};

enum Step {
    /// An earlier request admitted the record.
    Replay(Box<Receipt>),
    Admit {
        id: Uuid,
        record: Record,
        stream: Stream,
    },
}

/// The streams that an append touches, as they will stand once it commits.
struct Heads<'a> {
    streams: BTreeMap<&'a str, Stream>,
    next_number: u64,
    /// Whether the append has put erased content back into the log.
    repeats_erased: bool,
}

impl Heads<'_> {
    fn new(next_number: u64) -> Self {
        Self { streams: BTreeMap::new(), next_number, repeats_erased: false }
    }
}

impl State {
    pub(super) fn append(
        &mut self,
        tenant: &Tenant,
        principal: &str,
        records: Vec<Append>,
        received_at: Time,
    ) -> Result<Vec<Admission>, Error> {
        let mut heads = Heads::new(self.catalog.streams);
        let mut keys = BTreeMap::new();
        let mut steps = Vec::with_capacity(records.len());
        for (at, append) in records.iter().enumerate() {
            let id = record_id(tenant.id(), principal, &append.idempotency_key);
            if let Some(earlier) = keys.insert(id, at) {
                let detail = format!("records {earlier} and {at} have the same idempotencyKey");
                return Err(crate::Code::Invalid.because(detail).into());
            }
            let step = self.plan(tenant, principal, append, id, &mut heads);
            if heads.repeats_erased {
                self.owe_purge()?;
            }
            steps.push(step.map_err(|error| match error {
                Error::Refused(refusal) if records.len() > 1 => {
                    refusal.code.because(format!("record {at}: {}", refusal.detail)).into()
                }
                other => other,
            })?);
        }
        self.commit_heads(tenant, heads)?;
        let admissions = steps.into_iter().zip(records).map(|(step, append)| match step {
            Step::Replay(receipt) => Ok(Admission { receipt: *receipt, replayed: true }),
            Step::Admit { id, record, stream } => {
                let row = self.draft(tenant, principal, append, id, received_at);
                Ok(Admission { receipt: self.admit(row, record, stream)?, replayed: false })
            }
        });
        admissions.collect()
    }

    /// Records the cluster's own change in the entry that makes it.
    pub(super) fn audit(&mut self, audit: Audit) -> Result<(), Error> {
        let directory = self.catalog.directory.clone();
        let tenant = &directory.tenants[AUDIT_TENANT];
        let content = AuditContent {
            change: audit.change,
            by: audit.by,
            log_index: Count(self.catalog.stamp.index),
            detail: audit.detail.map(|text| serde_json::from_str(&text).unwrap_or(text.into())),
        };
        let content = serde_json::to_vec(&content).map_err(StorageError::from)?;
        let mut heads = Heads::new(self.catalog.streams);
        let stream = self.head(tenant, &audit.stream, &mut heads)?;
        let append = Append {
            content_type: "application/json".into(),
            requested_purpose: "audit".into(),
            ..Append::new("", &*audit.stream, stream.sequence, content)
        };
        let stream = self.advance(stream, &append)?;
        self.commit_heads(tenant, heads)?;
        self.catalog.audits += 1;
        let id = id_from(hash("AUDIT-RECORD-ID", &[&self.catalog.audits.to_be_bytes()]));
        let record = append.record_with_id(AUDIT_TENANT, id);
        let row = self.draft(tenant, "trilease", append, id, self.catalog.stamp.time);
        self.admit(row, record, stream)?;
        Ok(())
    }

    fn plan<'a>(
        &self,
        tenant: &Tenant,
        principal: &str,
        append: &'a Append,
        id: Uuid,
        heads: &mut Heads<'a>,
    ) -> Result<Step, Error> {
        // A retry gets its first receipt even if epochs, keys or rules have changed since.
        if let Some((at, row)) = self.find(id)? {
            heads.repeats_erased |= row.erased.is_some();
            let (first, receipt) = self.rebuild(at, &row)?;
            require!(
                row.append.request_digest(first)
                    == append.request_digest(append.record_with_id(tenant.id(), id)),
                Equivocation,
                "idempotencyKey {:?} is bound to a different request",
                append.idempotency_key
            );
            return Ok(Step::Replay(Box::new(receipt)));
        }
        tenant.check_rules(append, principal)?;
        let stream = self.advance(self.head(tenant, &append.stream_id, heads)?, append)?;
        let record = append.record_with_id(tenant.id(), id);
        tenant.check_proofs(append, &record, &self.keyring.ledger_id, self.catalog.stamp.time)?;
        Ok(Step::Admit { id, record, stream })
    }

    fn head<'a, 'h>(
        &self,
        tenant: &Tenant,
        name: &'a str,
        heads: &'h mut Heads<'a>,
    ) -> Result<&'h mut Stream, StorageError> {
        use std::collections::btree_map::Entry;
        Ok(match heads.streams.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let stored = self.store.get(Table::Streams, &tenant.stream_key(name))?;
                unknown.insert(stored.unwrap_or_else(|| {
                    heads.next_number += 1;
                    let shard = tenant.shard_for(name);
                    Stream { number: heads.next_number, shard, sequence: 0, writer_epoch: 0 }
                }))
            }
        })
    }

    fn advance(&self, stream: &mut Stream, append: &Append) -> Result<Stream, Error> {
        require!(
            append.writer_epoch.0 >= stream.writer_epoch,
            StaleEpoch,
            "stream {:?} has a writer of epoch {}",
            append.stream_id,
            stream.writer_epoch
        );
        require!(
            append.expected_stream_sequence.0 == stream.sequence,
            StreamSequence,
            "stream {:?} is at sequence {}, not {}",
            append.stream_id,
            stream.sequence,
            append.expected_stream_sequence
        );
        require!(
            self.shard(stream.shard).tree.leaves() < MAX_SEQUENCE - crate::limits::MAX_BATCH as u64,
            TooLarge,
            "the shard's epoch is full; rotate the store key to start another"
        );
        stream.sequence += 1;
        stream.writer_epoch = append.writer_epoch.0;
        Ok(*stream)
    }

    fn commit_heads(&mut self, tenant: &Tenant, heads: Heads<'_>) -> Result<(), StorageError> {
        self.catalog.streams = heads.next_number;
        let mut streams = heads.streams.iter();
        streams.try_for_each(|(name, head)| {
            self.store.put(Table::Streams, tenant.stream_key(name), head)
        })
    }

    /// A row that still lacks its place in the chain.
    fn draft(
        &self,
        tenant: &Tenant,
        principal: &str,
        append: Append,
        id: Uuid,
        received_at: Time,
    ) -> Row {
        let committed_at = self.catalog.stamp.time;
        Row {
            receipt_digest: Digest([0; 32]),
            nodes: Vec::new(),
            id,
            principal: principal.to_owned(),
            // The receiving silo's clock may be ahead of the log's.
            received_at: received_at.min(committed_at),
            committed_at,
            previous: Digest([0; 32]),
            registry_digest: tenant.registry_digest,
            policy_epoch: tenant.info.policy_epoch,
            shard_map_version: tenant.info.shard_map_version,
            append: Append { idempotency_key: String::new(), ..append },
            erased: None,
        }
    }

    fn admit(
        &mut self,
        mut row: Row,
        record: Record,
        stream: Stream,
    ) -> Result<Receipt, StorageError> {
        let shard = &mut self.catalog.shards[usize::from(stream.shard)];
        let at = shard.head().at(shard.tree.leaves() + 1);
        row.previous = shard.last_digest;
        let receipt = row.receipt(&self.keyring, &shard.chain, at, record);
        row.receipt_digest = receipt.receipt_digest;
        row.nodes = shard.tree.push(receipt.receipt_digest);
        shard.last_digest = receipt.receipt_digest;
        self.store.put(Table::Records, at.key().into(), &row)?;
        self.store.put(Table::Members, stream.member_key(stream.sequence).into(), &at)?;
        self.store.put_id(row.id, at);
        Ok(receipt)
    }
}
