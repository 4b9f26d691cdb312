//! `CACHE.GET key WAIT ms`: of all who miss a key at once, one loads it and the rest wait.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use trilease_cluster::{Operation, Unavailable};
use trilease_keyspace::{Args, Batch, Command, Db, Reader, Turn, fill_patience};

use super::inbox::Inbox;
use super::limits::MAX_TURNS;
use super::listener::Subscription;
use super::session::{Flow, Session};

/// A waiter sits through this many loaders' turns before it is told to load the key itself.
const TURNS_WAITED: u32 = 2;
/// The pause before a second claim, when this silo thinks a turn is over and the log does not.
const CLAIM_PAUSE: Duration = Duration::from_millis(10);

/// A connection's part in the loading of keys.
#[derive(Default)]
pub struct Turns {
    /// The turns that it was given and has not filled: database, key and ticket.
    held: VecDeque<(Db, Vec<u8>, Vec<u8>)>,
    /// When the request that is waiting stops doing so.
    give_up: Option<Instant>,
}

impl Turns {
    #[inline]
    pub fn has_given_up(&self) -> bool {
        self.give_up.is_some_and(|deadline| deadline <= Instant::now())
    }

    #[inline]
    pub fn stop_waiting(&mut self) {
        self.give_up = None;
    }

    #[inline]
    pub fn note_write(&mut self, db: Db, command: &Command, args: Args<'_>) {
        if !self.held.is_empty() {
            self.held.retain(|turn| turn.0 != db || command.keys(args).all(|key| key != turn.1));
        }
    }
}

/// Ends when the key changes or the loader's time is up.
pub struct Wait {
    subscription: Subscription,
    until: Instant,
}

impl Wait {
    pub async fn over(mut self) {
        drop(timeout_at(self.until, self.subscription.changed()).await);
    }
}

/// Whether this `CACHE.GET` misses, and its client would rather wait than load.
pub fn blocks(reader: &mut Reader<'_>, args: Args<'_>) -> bool {
    matches!(fill_patience(args), Ok(patience @ 1..) if reader.turn(&args[0], patience) != Turn::Read)
}

impl Session<'_> {
    /// Gets the next request, which [`blocks`], the turn to load its key, or has it wait.
    pub async fn take_turn(&mut self, inbox: &mut Inbox) -> Flow {
        match self.claim(inbox.args(&inbox.requests()[0])).await {
            Ok(Some(wait)) => return Flow::Blocked(wait),
            Ok(None) => {}
            Err(cause) => self.fail(1, cause),
        }
        self.turns.stop_waiting();
        inbox.consume(1);
        Flow::Continue
    }

    async fn claim(&mut self, args: Args<'_>) -> Result<Option<Wait>, Unavailable> {
        let (db, key, patience) =
            (self.settings.db, &args[0], fill_patience(args).unwrap_or_default());
        let longest = Duration::from_millis(patience as u64) * TURNS_WAITED;
        let give_up = *self.turns.give_up.get_or_insert_with(|| Instant::now() + longest);
        // Before looking, so that no change falls between the look and the wait.
        let subscription = self.server.listener.subscribe(db, key);
        let pause = match self.read(|reader, _| (reader.turn(key, patience), 0)).await? {
            Turn::Read => Duration::ZERO,
            // Its own fill could be queued behind this request.
            Turn::Wait(_) if self.turns.held.iter().any(|turn| turn.0 == db && turn.1 == key) => {
                self.turns.give_up = Some(Instant::now());
                Duration::ZERO
            }
            Turn::Wait(left) => Duration::from_millis(left),
            Turn::Claim => {
                let mut batch = Batch::new(self.origin());
                batch.claim(key, patience);
                let miss = self.server.write(batch).await.map_err(|_| Unavailable::ClusterDown)?;
                if let Some(ticket) = miss
                    .trim_ascii_end()
                    .rsplit(|&byte| byte == b'\n')
                    .next()
                    .filter(|ticket| !ticket.is_empty())
                {
                    if self.turns.held.len() == MAX_TURNS {
                        self.turns.held.pop_front();
                    }
                    self.turns.held.push_back((db, key.to_vec(), ticket.to_vec()));
                    self.out.extend_from_slice(&miss);
                    return Ok(None);
                }
                CLAIM_PAUSE
            }
        };
        Ok(Some(Wait { subscription, until: give_up.min(Instant::now() + pause) }))
    }

    /// Lets another client take over at once what this one was loading.
    pub async fn release_turns(&mut self) {
        if self.turns.held.is_empty() {
            return;
        }
        let mut batch = Batch::new(self.origin());
        for (db, key, ticket) in self.turns.held.drain(..) {
            batch.select(db);
            batch.release(&key, &ticket);
        }
        // If this fails, the turns run out by themselves.
        drop(self.server.silo.propose(Operation::Keys(batch.into_bytes().into())).await);
    }
}
