//! Bounds on what one request or one log entry may ask for.

/// The longest key or hash field. Keys share a page with their neighbours, which move with them.
pub const MAX_KEY: usize = 64 << 10;

/// The longest value. One of these must fit in a log entry with room to spare.
pub const MAX_VALUE: usize = 32 << 20;

/// The most reply bytes that one command or batch may build. Without it, a short `MGET` that names
/// one large value many times could take all memory.
pub const MAX_REPLY: usize = 1 << 30;

/// The most keys that one tick expires, and the most it evicts. Readers wait while a tick applies,
/// and this many removals take about a millisecond.
pub const MAX_REMOVALS: usize = 2048;

/// The longest `WAIT` of `CACHE.GET`, in milliseconds. No load that is worth waiting for is slower.
pub const MAX_FILL_WAIT_MS: i64 = 3_600_000;
