//! `TRILEASE ATTACH` and `TRILEASE PERMIT`, and commands from the silo's own process.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use trilease_cache::link::protocol::VERSION;
use trilease_cluster::Unavailable;
use trilease_keyspace::{Args, Batch, Command, Kind, Protocol, Refusal, Reply, integer};

use super::RedisServer;
use super::inbox::Inbox;
use super::limits::STALL_TIMEOUT;
use super::link::Link;
use super::session::Session;
use crate::access::User;

/// How long an attaching process waits for a silo that has just started. It then tries again.
const JOIN_PATIENCE: Duration = Duration::from_millis(1500);

/// The longest wait for a change of permit. A client that has left is noticed only afterwards.
const MAX_WAIT_MS: i64 = 60_000;

/// Who commands from the silo's own process are from, in the ledger.
static EMBEDDER: LazyLock<Arc<User>> = LazyLock::new(|| User::administrator("embedded"));

impl Session<'_> {
    /// `TRILEASE ATTACH version`. If this succeeds, the connection is to be handed to the silo.
    pub async fn attach(&mut self, args: Args<'_>) -> Result<(), Refusal> {
        if args.len() != 1 || &args[0] != VERSION.as_bytes() {
            return Err(format!("ERR this silo speaks only TRILEASE ATTACH {VERSION}").into());
        }
        // A process keeps to the cluster that first greets it, so a stray silo must never do so.
        if !matches!(timeout(JOIN_PATIENCE, self.server.silo.reveal(0)).await, Ok(Ok(()))) {
            return Err(Unavailable::ClusterDown.to_string().into());
        }
        self.reply().ok();
        Ok(())
    }

    /// `TRILEASE PERMIT [WAIT ms [revision]]`.
    pub async fn permit(&mut self, args: Args<'_>) -> Result<(), Refusal> {
        let silo = &self.server.silo;
        let (permit, clock) = (silo.permit(), &silo.host().clock);
        let arrived = clock.now();
        if !args.is_empty() {
            if !(2..=3).contains(&args.len()) || !args[0].eq_ignore_ascii_case(b"wait") {
                return Err(Refusal::SYNTAX);
            }
            let wait = integer(&args[1]).filter(|ms| (0..=MAX_WAIT_MS).contains(ms));
            let wait =
                wait.ok_or_else(|| format!("ERR WAIT takes 0 to {MAX_WAIT_MS} milliseconds"))?;
            let mut changes = permit.changes();
            changes.next().await;
            let revision = permit.capture().map(|revision| revision.to_string());
            if revision.as_ref().map(String::as_bytes) == args.get(2) {
                drop(timeout(Duration::from_millis(wait.unsigned_abs()), changes.next()).await);
            }
        }
        let waited = clock.now() - arrived;
        let mut reply = self.reply();
        let Some((revision, left)) = permit.time_left() else {
            reply.optional(None);
            return Ok(());
        };
        reply.array(3);
        reply.bulk(revision.to_string().as_bytes());
        // Four fifths, since the caller's clock may run 10% slow while ours runs 10% fast.
        reply.count(((waited + left) * 4 / 5).as_millis() as usize);
        reply.count(revision.policy() as usize);
        Ok(())
    }
}

/// Lets the silo speak the attach protocol on a connection until that ends.
pub async fn hand_over<S: AsyncRead + AsyncWrite + Unpin>(
    session: &mut Session<'_>,
    link: &mut Link<'_, S>,
    inbox: &Inbox,
) -> io::Result<()> {
    if !inbox.requests().is_empty() || inbox.held() > 0 {
        return Err(io::Error::other("it did not wait for the answer to TRILEASE ATTACH"));
    }
    session.tracker = None;
    timeout(STALL_TIMEOUT, link.flush(&mut session.out)).await??;
    let (input, output) = tokio::io::split(link.stream());
    let user = session.user.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
    tokio::select! {
        biased;
        ended = session.server.silo.serve_attached(input, output) => ended,
        () = user.revocation() => Ok(()),
    }
}

impl RedisServer {
    /// Runs one read or write on database 0 with no connection, and gives its reply in RESP2.
    pub async fn call(&self, command: &Command, args: Args<'_>) -> Result<Vec<u8>, Unavailable> {
        let mut session = Session::with_id(&self.0, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), 0);
        session.user = Some(Arc::clone(&EMBEDDER));
        match (command.check(args), command.kind()) {
            (Err(refusal), _) => session.reply().error(&refusal),
            (_, Kind::Local(_)) => {
                session.reply().error(&Refusal::new("ERR it needs a connection"))
            }
            (_, Kind::Read) => {
                session
                    .read(|reader, out| {
                        reader.run(command, args, &mut Reply::new(out, Protocol::Resp2));
                        ((), 1)
                    })
                    .await?;
            }
            (_, Kind::Write) => {
                let mut batch = Batch::new(session.origin());
                batch.push(command, args);
                return self.0.write(batch).await;
            }
        }
        Ok(std::mem::take(&mut session.out))
    }
}
