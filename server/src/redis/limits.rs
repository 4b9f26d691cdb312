//! What one client, or all together, may make the front end hold. `docs/redis.md` lists them.

use std::time::Duration;

/// Connections to one silo. An idle one takes about 10 KB.
pub const MAX_CONNECTIONS: usize = 20_000;

/// The bytes of one request, which must fit in one log entry.
pub const MAX_REQUEST: usize = 64 << 20;
/// The words of one request: an `MSET` of a million keys.
pub const MAX_WORDS: usize = 2 << 20;
/// The bytes of an inline request, which is typed by a person.
pub const MAX_INLINE: usize = 64 << 10;

/// The bytes of a request before login: room for `HELLO` with a name and a long password.
pub const MAX_STRANGER_REQUEST: usize = 2 << 10;
/// The words of a request before login.
pub const MAX_STRANGER_WORDS: usize = 10;
/// How long a client has to log in.
pub const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The bytes of a transaction with its watches, which must fit in one log entry.
pub const MAX_TRANSACTION: usize = 64 << 20;

/// The requests parsed ahead. A longer pipeline is served this many at a time.
pub const MAX_PARSED: usize = 4096;
/// A batch of writes is closed at this size, so that others' writes get their turn.
pub const BATCH_BYTES: usize = 1 << 20;
/// A run of reads ends at this many requests, since writes wait for its lock.
pub const READ_RUN: usize = 1024;
/// A connection that has run this many requests in one go lets other tasks run.
pub const YIELD_AFTER: usize = 256;

/// Replies are sent once this many bytes are ready, without waiting for the pipeline's end.
pub const SEND_AT: usize = 128 << 10;
/// With this many reply bytes unsent, a connection runs no more requests until the client reads.
pub const MAX_BACKLOG: usize = 4 << 20;
/// Many clients send a whole pipeline before they read any reply. So that those do not deadlock,
/// connections with a full backlog go on reading, up to this many bytes among them all.
pub const MAX_READ_AHEAD: usize = 256 << 20;
/// A connection that can neither send nor read for this long is closed.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// After a last reply, input is discarded for this long, so that a reset does not destroy the reply.
pub const LINGER: Duration = Duration::from_secs(2);

/// The bytes that the table of tracked keys may take. Past this, some keys are invalidated.
pub const MAX_TRACKED: usize = 128 << 20;
/// The invalidations that wait for one client, in bytes. Past this, it is told to drop everything.
pub const MAX_INVALIDATIONS: usize = 1 << 20;
/// The `BCAST` prefixes of one client. Every write is compared with each.
pub const MAX_PREFIXES: usize = 256;

/// The reads that wait to be reported to eviction. Later ones are dropped.
pub const MAX_USES: usize = 1 << 14;
/// The turns to load that a connection gives back when it closes. Older ones just run out.
pub const MAX_TURNS: usize = 64;
