//! Every bound that the ledger enforces.

/// Bytes of one record's content. The whole record passes through the log that keys share.
pub const MAX_CONTENT: usize = 1 << 20;
/// Records in one all-or-nothing append. One silo signs them all, which takes some milliseconds.
pub const MAX_BATCH: usize = 1000;
/// Bytes of content in one append, which is one operation in the log.
pub const MAX_BATCH_CONTENT: usize = 2 << 20;
/// Bytes of a tenant, principal, stream, content type, purpose or key: each is in every row.
pub const MAX_NAME: usize = 256;
/// Detached proofs on one record. Every silo verifies each of them.
pub const MAX_PROOFS: usize = 8;
/// Bytes of one detached proof as JSON, which leaves room for dozens of auxiliary digests.
pub const MAX_PROOF_BYTES: usize = 8 << 10;
/// Content types, or purposes, in a tenant's settings. Each append scans them.
pub const MAX_RULES: usize = 256;
/// Shards of one tenant.
pub const MAX_TENANT_SHARDS: u16 = 64;
/// Shards of all tenants together. Their heads stay in memory; a position has 12 bits for them.
pub const MAX_SHARDS: usize = 1 << 12;
/// Store keys in a ledger's life: monthly rotation for 85 years. A position has 10 bits for them.
pub const MAX_KEY_EPOCH: u64 = (1 << 10) - 1;
/// Records in one epoch of one shard. A position has 42 bits for them.
pub const MAX_SEQUENCE: u64 = (1 << 42) - 1;
/// Live tokens, which stay in memory.
pub const MAX_TOKENS: usize = 1 << 14;
/// Writer keys of all tenants together, retired ones included. They stay in memory.
pub const MAX_WRITER_KEYS: usize = 1 << 16;
/// Items in one page. Each is signed while the ledger waits.
pub const MAX_PAGE: usize = 500;
/// A page, or a piece of an export or a transfer, ends once it holds this many bytes.
pub const PAGE_BYTES: usize = 1 << 20;
/// Inputs that a view is given at once, while the ledger waits.
pub const MAX_FEED: usize = 1000;
/// How long a cursor lasts, in milliseconds.
pub const CURSOR_LIFE_MS: u64 = 15 * 60 * 1000;
/// Bytes of one line of an export: well above the largest record in base64.
pub const MAX_LINE: usize = 16 << 20;
/// Bytes of a broker's or a provider's address.
pub const MAX_ADDRESS: usize = 1024;
/// Bytes of an event that a consumer opens: well above one whose names are all escapes.
pub const MAX_EVENT_BYTES: usize = 16 << 10;
/// Unresolved actions at which further changes wait in the ledger. Compensations may double it.
pub const MAX_UNRESOLVED: usize = 1024;
/// Requests to the provider that are under way at once.
pub const MAX_DISPATCH_BATCH: usize = 32;
/// How long an envelope may wait for its dispatch, in milliseconds.
pub const ENVELOPE_LIFE_MS: u64 = 30_000;
/// The longest that a connector waits for an answer, in milliseconds. Its batch waits too.
pub const MAX_PROVIDER_TIMEOUT_MS: u32 = 60_000;
/// Questions about one action that the provider may leave open, before an operator is needed.
pub const MAX_LOOKUPS: u8 = 8;
/// Actions for one change that the provider may fail, before an operator is needed.
pub const MAX_FAILURES: u8 = 8;
