//! Checks an export with nothing but the file and the first epoch's public key.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::limits::MAX_LINE;
use crate::merkle::tree_of;
use crate::statement::ADMITTED;
use crate::{Canonical, Chain, Count, Digest, ExportEntry, Frontier, Line, Proof, PublicKey};
use crate::{SignedBridge, SignedCheckpoint, SignedReceipt};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What a sound export covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verified {
    /// The shard, at its last epoch.
    pub chain: Chain,
    /// The last sequence of that epoch. The final checkpoint covers it.
    pub last_commit_sequence: u64,
    /// Records in all epochs.
    pub entries: u64,
    /// Those among them whose content was erased.
    pub erased: u64,
    /// Checkpoints in all epochs.
    pub checkpoints: u64,
}

/// The first thing wrong with an export.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct Fault {
    /// Counted from 1.
    pub line: u64,
    /// What is wrong there.
    pub reason: String,
}

type Check = Result<(), Box<dyn std::error::Error>>;

macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+).into());
        }
    };
}

/// Recomputes every digest from the content up, and checks every signature, link and root.
///
/// With `saved`, the export must also contain that very checkpoint, which exposes a history that
/// was rewritten or cut short since. Memory grows with the number of streams, not of records.
pub fn verify(
    mut export: impl BufRead,
    key: PublicKey,
    saved: Option<&SignedCheckpoint>,
) -> Result<Verified, Fault> {
    let mut verifier = Verifier::new(key, saved);
    let (mut text, mut line) = (Vec::new(), 0);
    loop {
        text.clear();
        let read = export.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut text);
        if matches!(read, Ok(0)) {
            return verifier.finish().map_err(|reason| Fault { line: line.max(1), reason });
        }
        line += 1;
        let checked = read.map_err(Into::into).and_then(|_| verifier.line(&text));
        checked.map_err(|reason| Fault { line, reason: reason.to_string() })?;
    }
}

/// Parses JSON that must say exactly what its value would say: no field that the digests leave
/// out, no `null`, and no other spelling of a number, time or digest.
fn parse_exactly<T: Serialize + DeserializeOwned>(
    json: &[u8],
) -> Result<T, Box<dyn std::error::Error>> {
    let value: T = serde_json::from_slice(json)?;
    match difference(&serde_json::from_slice(json)?, &serde_json::to_value(&value)?) {
        Some(fault) => Err(format!("field {}", fault.trim_start_matches('.')).into()),
        None => Ok(value),
    }
}

fn difference(found: &Value, exact: &Value) -> Option<String> {
    match (found, exact) {
        _ if found == exact => None,
        (Value::Object(found), Value::Object(exact)) => found.iter().find_map(|(name, value)| {
            let fault = match exact.get(name) {
                Some(exact) => difference(value, exact)?,
                None => " is not covered by any signature".into(),
            };
            Some(format!(".{}{fault}", name.escape_debug()))
        }),
        _ => Some(" is not in its canonical form".into()),
    }
}

struct Verifier<'a> {
    key: PublicKey,
    /// Once a proof or a bridge has named it.
    key_epoch: Option<Count>,
    /// Once the first line has named it.
    chain: Option<Chain>,
    last_digest: Digest,
    tree: Frontier,
    /// How many of this epoch's entries a checkpoint covers.
    covered: u64,
    last_checkpoint: Option<Digest>,
    streams: HashMap<Digest, u64>,
    /// Until it is met.
    saved: Option<&'a SignedCheckpoint>,
    entries: u64,
    erased: u64,
    checkpoints: u64,
}

impl<'a> Verifier<'a> {
    fn new(key: PublicKey, saved: Option<&'a SignedCheckpoint>) -> Self {
        Self {
            key,
            key_epoch: None,
            chain: None,
            last_digest: Digest([0; 32]),
            tree: Frontier::default(),
            covered: 0,
            last_checkpoint: None,
            streams: HashMap::new(),
            saved,
            entries: 0,
            erased: 0,
            checkpoints: 0,
        }
    }

    fn line(&mut self, text: &[u8]) -> Check {
        ensure!(text.len() <= MAX_LINE, "the line is over {MAX_LINE} bytes");
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii();
        if text.is_empty() {
            return Ok(());
        }
        match parse_exactly(text)? {
            Line::Entry(entry) => self.entry(*entry),
            Line::Checkpoint(checkpoint) => self.checkpoint(&checkpoint),
            Line::Bridge(bridge) => self.bridge(&bridge),
        }
    }

    /// Checks that a line belongs to the chain, epoch and key epoch of the lines before it.
    fn belongs(&mut self, chain: Chain, proof: &Proof) -> Check {
        if self.chain.is_none() {
            ensure!(
                chain.chain_epoch.0 == 1,
                "the export begins in epoch {}, not 1",
                chain.chain_epoch
            );
            self.last_digest = chain.reference_digest();
        }
        let expected = self.chain.get_or_insert_with(|| chain.clone());
        ensure!(chain == *expected, "the line is of {chain:?}, the export of {expected:?}");
        let (found, expected) = (proof.target.key_epoch, &mut self.key_epoch);
        let expected = *expected.get_or_insert(found);
        ensure!(found == expected, "the proof names key epoch {found}, not {expected}");
        Ok(())
    }

    fn entry(&mut self, entry: ExportEntry) -> Check {
        let ExportEntry { record, content, tombstone, receipt, proof } = entry;
        match (&content, &tombstone) {
            (Some(content), None) => {
                ensure!(
                    Digest::of(&content.0) == record.content_digest,
                    "the content does not give contentDigest"
                );
            }
            (None, Some(signed)) => {
                signed.verify(&self.key)?;
                ensure!(
                    signed.tombstone.receipt_digest == receipt.receipt_digest,
                    "the tombstone is for another receipt"
                );
                self.erased += 1;
            }
            _ => return Err("an entry has either content or a tombstone".into()),
        }
        ensure!(
            record.reference_digest() == receipt.record_digest,
            "the record does not give recordDigest"
        );
        ensure!(
            (&record.record_id, &record.tenant_id, &record.stream_id)
                == (&receipt.record_id, &receipt.tenant_id, &receipt.stream_id),
            "record and receipt disagree on the record's id, tenant or stream"
        );
        let signed = SignedReceipt { receipt, proof };
        signed.verify(&self.key)?;
        let SignedReceipt { receipt, proof } = signed;
        self.belongs(receipt.chain(), &proof)?;
        ensure!(receipt.admission_decision == ADMITTED, "admissionDecision is not {ADMITTED}");
        let (found, next) = (receipt.commit_sequence.0, self.tree.leaves() + 1);
        ensure!(found == next, "commitSequence is {found}, where {next} is due");
        ensure!(
            receipt.previous_receipt_digest == self.last_digest,
            "previousReceiptDigest is not the digest of what comes before"
        );
        let due = self.streams.entry(Digest::of(receipt.stream_id.as_bytes())).or_default();
        *due += 1;
        ensure!(
            receipt.stream_sequence.0 == *due,
            "streamSequence is {}, where {due} is due",
            receipt.stream_sequence
        );
        self.last_digest = receipt.receipt_digest;
        self.tree.push(receipt.receipt_digest);
        self.entries += 1;
        Ok(())
    }

    fn checkpoint(&mut self, signed: &SignedCheckpoint) -> Check {
        signed.verify(&self.key)?;
        let SignedCheckpoint { checkpoint, proof } = signed;
        self.belongs(checkpoint.chain(), proof)?;
        let (size, root) = tree_of(checkpoint)?;
        let leaves = self.tree.leaves();
        ensure!(size == leaves, "the checkpoint covers {size} entries, but follows {leaves}");
        ensure!(Some(root) == self.tree.root(), "merkleRoot is not the root of the receipts");
        self.ends_chain(checkpoint.terminal_receipt_digest)?;
        ensure!(
            checkpoint.prior_checkpoint_digest == self.last_checkpoint,
            "priorCheckpointDigest does not name the checkpoint before"
        );
        ensure!(
            checkpoint.signer_key_epoch == proof.target.key_epoch,
            "signerKeyEpoch is not the proof's key epoch"
        );
        if let Some(saved) =
            self.saved.filter(|saved| saved.checkpoint.chain() == checkpoint.chain())
        {
            let end = saved.checkpoint.last_commit_sequence.0;
            if saved.checkpoint == *checkpoint {
                saved
                    .verify(&self.key)
                    .map_err(|fault| format!("the saved checkpoint: {fault}"))?;
                self.saved = None;
            } else {
                ensure!(
                    size <= end,
                    "the export's history up to sequence {end} is not the saved checkpoint's"
                );
            }
        }
        self.last_checkpoint = Some(checkpoint.checkpoint_digest);
        self.covered = size;
        self.checkpoints += 1;
        Ok(())
    }

    fn bridge(&mut self, signed: &SignedBridge) -> Check {
        signed.verify(&self.key)?;
        let SignedBridge { bridge, proof } = signed;
        self.belongs(bridge.chain(), proof)?;
        let leaves = self.tree.leaves();
        ensure!(self.covered == leaves, "the epoch ends without a checkpoint over its last entry");
        ensure!(
            bridge.last_commit_sequence.0 == leaves,
            "the bridge does not end the epoch at {leaves}"
        );
        self.ends_chain(bridge.terminal_receipt_digest)?;
        ensure!(
            bridge.next_chain_epoch.0 == bridge.chain_epoch.0 + 1
                && bridge.next_key_epoch > proof.target.key_epoch,
            "the bridge does not lead to the next epoch and a later key"
        );
        self.chain = Some(Chain { chain_epoch: bridge.next_chain_epoch, ..bridge.chain() });
        self.key = bridge.next_public_key;
        self.key_epoch = Some(bridge.next_key_epoch);
        self.last_digest = bridge.bridge_digest;
        self.tree = Frontier::default();
        self.covered = 0;
        Ok(())
    }

    fn ends_chain(&self, terminal: Digest) -> Check {
        ensure!(
            terminal == self.last_digest,
            "terminalReceiptDigest is not the last receipt's digest"
        );
        Ok(())
    }

    fn finish(self) -> Result<Verified, String> {
        let Self { entries, erased, checkpoints, covered, .. } = self;
        let chain = self.chain.ok_or("the export is empty")?;
        ensure!(
            covered > 0 && covered == self.tree.leaves(),
            "the export does not end with a checkpoint over its last entry"
        );
        if let Some(SignedCheckpoint { checkpoint, .. }) = self.saved {
            return Err(format!(
                "the export lacks the saved checkpoint (tenant {:?}, shard {:?}, epoch {}, sequence {})",
                checkpoint.tenant_id,
                checkpoint.logical_shard_id,
                checkpoint.chain_epoch,
                checkpoint.last_commit_sequence
            ));
        }
        Ok(Verified { chain, last_commit_sequence: covered, entries, erased, checkpoints })
    }
}
