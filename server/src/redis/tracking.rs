//! `CLIENT TRACKING`: one connection's side of it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use trilease_keyspace::limits::MAX_KEY;
use trilease_keyspace::{Args, Protocol, Refusal, Reply};

use super::Shared;
use super::catalog::subcommand;
use super::limits::{MAX_INVALIDATIONS, MAX_PREFIXES};
use super::listener::Listener;
use super::session::Session;

/// How often the watchdog checks that this silo still hears of writes.
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// A check that takes longer makes every tracking client drop its copies.
const FLUSH_AFTER: Duration = Duration::from_millis(750);

const INVALIDATE: &[u8] = b">2\r\n$10\r\ninvalidate\r\n";

/// The invalidations that wait for one client, ready to send.
#[derive(Default)]
pub struct Mailbox {
    pushes: Mutex<Vec<u8>>,
    cut_off: AtomicBool,
    news: Notify,
}

impl Mailbox {
    pub fn invalidate(&self, key: &[u8]) {
        let mut pushes = self.pushes.lock();
        if pushes.len() + key.len() > MAX_INVALIDATIONS {
            drop(pushes);
            return self.flush();
        }
        let mut push = Reply::new(&mut pushes, Protocol::Resp3);
        push.raw(INVALIDATE);
        push.array(1);
        push.bulk(key);
        self.news.notify_one();
    }

    /// Tells the client to drop everything, which covers all that was waiting.
    pub fn flush(&self) {
        *self.pushes.lock() = [INVALIDATE, b"_\r\n"].concat();
        self.news.notify_one();
    }

    fn cut_off(&self) {
        self.cut_off.store(true, Relaxed);
        self.flush();
    }
}

#[derive(Clone)]
pub struct Mode {
    scope: Scope,
    /// The client does not want to hear of its own writes.
    pub no_loop: bool,
}

/// Which keys a client hears of.
#[derive(Clone, PartialEq, Eq)]
enum Scope {
    Read,
    OptIn,
    OptOut,
    Broadcast(Vec<Vec<u8>>),
}

impl Mode {
    /// The prefixes of a client in `BCAST` mode.
    pub fn prefixes(&self) -> Option<&[Vec<u8>]> {
        match &self.scope {
            Scope::Broadcast(prefixes) => Some(prefixes),
            _ => None,
        }
    }

    /// The mode that `options` ask for, on a connection that may be tracking already.
    fn parse(options: Args<'_>, current: Option<&Self>) -> Result<Self, Refusal> {
        let [mut broadcast, mut opt_in, mut opt_out, mut no_loop] = [false; 4];
        let (mut options, mut added) = (options.iter(), Vec::new());
        while let Some(option) = options.next() {
            match Refusal::excerpt(option).to_ascii_lowercase().as_str() {
                "bcast" => broadcast = true,
                "optin" => opt_in = true,
                "optout" => opt_out = true,
                "noloop" => no_loop = true,
                "prefix" => added.push(options.next().ok_or(Refusal::SYNTAX)?),
                "redirect" => {
                    return Err(Refusal::new(
                        "ERR Trilease has no REDIRECT: use RESP3 and its pushes",
                    ));
                }
                _ => return Err(Refusal::SYNTAX),
            }
        }
        let scope = match (broadcast, opt_in, opt_out) {
            (false, ..) if !added.is_empty() => {
                Err("ERR PREFIX option requires BCAST mode to be enabled")
            }
            (false, false, false) => Ok(Scope::Read),
            (false, true, false) => Ok(Scope::OptIn),
            (false, false, true) => Ok(Scope::OptOut),
            (false, true, true) => Err("ERR You can't specify both OPTIN mode and OPTOUT mode"),
            (true, false, false) => {
                Ok(Scope::Broadcast(join_prefixes(current.and_then(Self::prefixes), added)?))
            }
            (true, ..) => Err("ERR OPTIN and OPTOUT are not compatible with BCAST"),
        };
        let scope = scope.map_err(Refusal::new)?;
        match (current.map(|mode| &mode.scope), &scope) {
            (Some(Scope::OptIn), Scope::OptOut) | (Some(Scope::OptOut), Scope::OptIn) => {
                Err(Refusal::new("ERR turn tracking off before switching between OPTIN and OPTOUT"))
            }
            (Some(old), _) if matches!(old, Scope::Broadcast(_)) != broadcast => {
                Err(Refusal::new("ERR turn tracking off before switching BCAST mode on or off"))
            }
            _ => Ok(Self { scope, no_loop }),
        }
    }
}

fn join_prefixes(
    current: Option<&[Vec<u8>]>,
    mut added: Vec<&[u8]>,
) -> Result<Vec<Vec<u8>>, Refusal> {
    let mut prefixes = current.unwrap_or_default().to_vec();
    if added.is_empty() {
        added.push(b"");
    }
    for prefix in added {
        match prefixes.iter().find(|other| other.starts_with(prefix) || prefix.starts_with(other)) {
            Some(other) if other == prefix => {}
            Some(other) => {
                let (prefix, other) = (Refusal::excerpt(prefix), Refusal::excerpt(other));
                return Err(
                    format!("ERR Prefix '{prefix}' overlaps with the prefix '{other}'").into()
                );
            }
            None if prefixes.len() == MAX_PREFIXES || prefix.len() > MAX_KEY => {
                return Err(format!(
                    "ERR a client has at most {MAX_PREFIXES} prefixes of {MAX_KEY} bytes"
                )
                .into());
            }
            None => prefixes.push(prefix.to_vec()),
        }
    }
    Ok(prefixes)
}

/// A connection that tracks keys. Dropping it ends that.
pub struct Tracker {
    listener: Arc<Listener>,
    id: u64,
    mailbox: Arc<Mailbox>,
    mode: Mode,
    /// `CLIENT CACHING` has made an exception of the next command.
    excepted: bool,
}

impl Tracker {
    /// Whether this subcommand of `CLIENT` is about tracking.
    pub fn owns(subcommand: &[u8]) -> bool {
        [&b"tracking"[..], b"caching", b"getredir"]
            .iter()
            .any(|name| subcommand.eq_ignore_ascii_case(name))
    }

    /// Moves the waiting invalidations to the reply buffer.
    pub fn deliver(&self, out: &mut Vec<u8>) {
        out.append(&mut std::mem::take(&mut *self.mailbox.pushes.lock()));
    }

    pub async fn news(&self) {
        self.mailbox.news.notified().await;
    }

    /// Whether the silo lost its quorum, so that the client should find another.
    pub fn is_cut_off(&self) -> bool {
        self.mailbox.cut_off.load(Relaxed)
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.listener.leave(self.id);
    }
}

impl Session<'_> {
    /// Whether the keys that the next command reads are to be tracked.
    #[inline]
    pub fn tracks_next(&self) -> bool {
        self.tracker.as_ref().is_some_and(|tracker| match tracker.mode.scope {
            Scope::Read => true,
            Scope::OptIn => tracker.excepted,
            Scope::OptOut => !tracker.excepted,
            Scope::Broadcast(_) => false,
        })
    }

    /// Uses up a `CLIENT CACHING`, and says whether there was one.
    #[inline]
    pub fn end_command(&mut self) -> bool {
        self.tracker.as_mut().is_some_and(|tracker| std::mem::take(&mut tracker.excepted))
    }

    /// Runs a subcommand that [`Tracker::owns`].
    pub fn run_tracking(&mut self, args: Args<'_>) -> Result<(), Refusal> {
        match (subcommand(args).as_str(), subcommand(args.skip(1)).as_str()) {
            ("getredir", _) => {
                let redirect = if self.tracker.is_some() { 0 } else { -1 };
                self.reply().integer(redirect);
                return Ok(());
            }
            ("tracking", "on") => self.start_tracking(args.skip(2))?,
            ("tracking", "off") => self.tracker = None,
            ("caching", answer) => self.except_next(answer)?,
            _ => return Err(Refusal::SYNTAX),
        }
        self.reply().ok();
        Ok(())
    }

    fn start_tracking(&mut self, options: Args<'_>) -> Result<(), Refusal> {
        let mode = Mode::parse(options, self.tracker.as_ref().map(|tracker| &tracker.mode))?;
        if self.settings.protocol == Protocol::Resp2 {
            return Err(Refusal::new("ERR CLIENT TRACKING needs RESP3: send HELLO 3 first"));
        }
        let (listener, id) = (&self.server.listener, self.settings.id);
        let tracker = self.tracker.get_or_insert_with(|| Tracker {
            listener: Arc::clone(listener),
            id,
            mailbox: Arc::default(),
            mode: mode.clone(),
            excepted: false,
        });
        tracker.mode = mode.clone();
        if listener.enroll(id, Arc::clone(&tracker.mailbox), mode) {
            self.server.silo.host().spawn("redis-watchdog", watchdog(Arc::clone(self.server)));
        }
        Ok(())
    }

    fn except_next(&mut self, answer: &str) -> Result<(), Refusal> {
        let tracker = self.tracker.as_mut().ok_or(Refusal::new(
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
        ))?;
        match (answer, &tracker.mode.scope) {
            ("yes", Scope::OptIn) | ("no", Scope::OptOut) => tracker.excepted = true,
            ("yes", _) => {
                return Err(Refusal::new(
                    "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
                ));
            }
            ("no", _) => {
                return Err(Refusal::new(
                    "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
                ));
            }
            _ => return Err(Refusal::SYNTAX),
        }
        Ok(())
    }
}

/// A silo that is cut off hears of no writes, and its clients would take the silence for no change.
/// Being admitted to read shows that it is current.
async fn watchdog(server: Arc<Shared>) {
    while server.listener.keep_watchdog() {
        let mut check = pin!(server.silo.admit());
        let outcome = match timeout(FLUSH_AFTER, &mut check).await {
            Ok(outcome) => outcome,
            Err(_) => {
                server.listener.each_mailbox(Mailbox::flush);
                check.await
            }
        };
        if outcome.is_err() {
            server.listener.each_mailbox(Mailbox::cut_off);
        }
        sleep(CHECK_EVERY).await;
    }
}
