//! An append-only ledger whose receipts anyone can verify.
//!
//! [`Ledger`] is a deterministic state machine: it takes [`Command`]s with the [`Stamp`] of their
//! log entry, and knows nothing of clocks or networks. A [`Reader`] answers queries and builds
//! proofs. [`verify`] checks an export with only a public key. Names such as O3 refer to the
//! sections of the v1.4 ledger appendix; `docs/ledger-format.md` lists the bytes that are ours.

mod address;
pub mod arbiter;
mod audit;
mod canonical;
mod command;
mod directory;
pub mod dispatch;
mod duty;
pub mod events;
mod history;
mod keyring;
pub mod limits;
mod machine;
mod merkle;
mod object;
mod projection;
mod proof;
mod read;
mod refusal;
mod row;
mod signed;
mod statement;
mod store;
mod value;
mod verify;

pub use audit::{
    ADMINISTRATION_STREAM, Audit, AuditContent, COMMAND_STREAM, ERASURE_STREAM, POLICY_STREAM,
    key_stream,
};
pub use canonical::Canonical;
pub use command::{APPEND_FAMILY, Admission, Append, Command, Outcome, Request, ShardName, Stamp};
pub use directory::{AUDIT_TENANT, DEFAULT_TENANT, Directory, Grant, Role};
pub use directory::{TenantInfo, TenantSettings, TokenInfo, WriterKey};
pub use duty::Duty;
pub use history::{ChangeCount, HistoryCell, KeyHistory, KeySummary, ProjectionState};
pub use keyring::{Custodian, Keyring, Token, TokenDigest};
pub use machine::{Ledger, Pressure, Progress};
pub use merkle::{Consistency, Frontier, Inclusion};
pub use object::{AdmissionEvent, Chain, EventData, Record, RequestDigestInput, ShardHead};
pub use projection::{Additions, ProjectionError, Standing, View};
pub use projection::{Admitted, Contract, Descriptor, Feed, Input, Projection, Source, Uptake};
pub use projection::{CheckpointVector, ProjectionCheckpoint, ProjectionStatus};
pub use proof::{AuxiliaryDigest, Proof, ProofTarget, Signer, proof_set_digest};
pub use read::{Entry, Export, ExportEntry, LedgerInfo, Line, Order, Page, Query, Reader};
pub use read::{StreamHead, TenantState};
pub use refusal::{Code, Error, Refusal, StorageError};
pub use statement::{Bridge, BridgeBody, SignedBridge};
pub use statement::{Checkpoint, CheckpointBody, MerkleProfile, SignedCheckpoint};
pub use statement::{Custody, CustodyBody, SignedCustody};
pub use statement::{Erasure, ErasureReceipt, ErasureReceiptBody, SignedErasureReceipt};
pub use statement::{Receipt, ReceiptBody, SignedReceipt};
pub use statement::{SignedTombstone, Tombstone, TombstoneBody};
pub use store::{Dump, Files, LEDGER_FILE};
pub use value::{Content, Cose, Count, Digest, Misspelled, PublicKey, Time};
pub use verify::{Fault, Verified, verify};
