//! The Redis protocol front end.
//!
//! A connection is one task. Its [`link`] moves bytes, its [`inbox`] splits them into requests, and
//! its [`session`] runs those: a run of reads under one lock, a run of writes as one proposal.

mod admin;
mod backup;
mod catalog;
mod embedding;
mod fills;
mod inbox;
mod info;
mod inline;
mod limits;
mod link;
mod listener;
mod reads;
mod session;
mod settings;
mod tracking;
mod transaction;
mod uses;
mod writes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use futures_util::future::OptionFuture;
use inbox::{Inbox, Malformed};
use limits::{LOGIN_TIMEOUT, MAX_CONNECTIONS};
use link::Link;
use listener::Listener;
use prometheus_client::metrics::histogram::Histogram;
use session::{Flow, Session};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout_at};
use tracking::Tracker;
use trilease_cluster::Silo;
use trilease_keyspace::Refusal;

use crate::Access;

/// Serves Redis clients from one silo.
#[derive(Clone)]
pub struct RedisServer(Arc<Shared>);

/// What all connections share.
struct Shared {
    silo: Silo,
    access: Access,
    listener: Arc<Listener>,
    uses: uses::Uses,
    /// The bytes that connections have read ahead while their replies were blocked.
    read_ahead: AtomicUsize,
    started: Instant,
    counters: Counters,
    write_seconds: Histogram,
    backup_turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub connected: AtomicUsize,
    /// Also the source of client ids.
    accepted: AtomicU64,
    pub commands: AtomicU64,
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    pub failed_writes: AtomicU64,
}

impl RedisServer {
    /// A front end for `silo`.
    pub fn new(silo: Silo, access: Access) -> Self {
        let listener = Arc::new(Listener::default());
        silo.listen_to_keys(Arc::downgrade(&listener) as _);
        Self(Arc::new(Shared {
            silo,
            access,
            listener,
            uses: uses::Uses::default(),
            read_ahead: AtomicUsize::new(0),
            started: Instant::now(),
            counters: Counters::default(),
            write_seconds: trilease_cluster::Vitals::latencies(),
            backup_turn: Arc::default(),
        }))
    }

    pub(crate) fn silo(&self) -> &Silo {
        &self.0.silo
    }

    pub(crate) fn access(&self) -> &Access {
        &self.0.access
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    pub(crate) fn write_seconds(&self) -> &Histogram {
        &self.0.write_seconds
    }

    /// Serves one connection until it ends.
    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin,
        peer: SocketAddr,
    ) {
        let mut session = Session::new(&self.0, peer);
        let mut link = Link::new(stream, &self.0.read_ahead);
        let mut inbox = Inbox::default();
        let ended = if self.0.counters.connected.load(Relaxed) > MAX_CONNECTIONS {
            session.reply().error(&Refusal::new("ERR max number of clients reached"));
            Ok(())
        } else {
            converse(&mut session, &mut link, &mut inbox).await
        };
        session.release_turns().await;
        match ended {
            Ok(()) => link.close(&mut session.out).await,
            Err(error) => tracing::debug!(%peer, %error, "a Redis connection failed"),
        }
    }
}

/// Runs requests until either side ends the connection.
async fn converse<S: AsyncRead + AsyncWrite + Unpin>(
    session: &mut Session<'_>,
    link: &mut Link<'_, S>,
    inbox: &mut Inbox,
) -> std::io::Result<()> {
    let mut login_deadline = None;
    loop {
        let logged_in = session.user.is_some();
        if inbox.requests().is_empty() {
            match inbox.parse(logged_in) {
                Ok(()) => session.screen(inbox),
                Err(Malformed::Http) => {
                    return Err(std::io::Error::other("it sent an HTTP request"));
                }
                Err(Malformed::Protocol(cause)) => {
                    session.reply().error(&format!("ERR Protocol error: {cause}").into());
                    return Ok(());
                }
            }
        }
        if !logged_in {
            // Nothing is buffered for a stranger, and no stranger keeps a connection for long.
            let deadline = *login_deadline.get_or_insert_with(|| Instant::now() + LOGIN_TIMEOUT);
            timeout_at(deadline, link.flush(&mut session.out)).await??;
            if inbox.requests().is_empty()
                && !timeout_at(deadline, link.receive(inbox, &mut session.out)).await??
            {
                return Ok(());
            }
        } else if inbox.requests().is_empty() {
            login_deadline = None;
            session.end_pipeline();
            if !await_requests(session, link, inbox).await? {
                return Ok(());
            }
        }
        if inbox.requests().is_empty() {
            continue;
        }
        if session.is_revoked() {
            return Ok(());
        }
        let before = inbox.requests().len();
        match session.run(inbox).await {
            Flow::Continue => {}
            Flow::Close => return Ok(()),
            Flow::Attach => return Box::pin(embedding::hand_over(session, link, inbox)).await,
            // All that the client sent before it could know of the failure fails with it.
            Flow::Failed => link.take_arrived(inbox).await?,
            Flow::Blocked(wait) => {
                let news = OptionFuture::from(session.tracker.as_ref().map(Tracker::news));
                tokio::select! {
                    biased;
                    error = link.send_forever(&mut session.out) => return Err(error),
                    Some(()) = news => {}
                    () = wait.over() => {}
                }
            }
        }
        link.relieve(inbox, &mut session.out).await?;
        if before - inbox.requests().len() >= limits::YIELD_AFTER {
            tokio::task::yield_now().await;
        }
    }
}

/// Sends replies and invalidations until more bytes arrive. False if the connection is to end.
async fn await_requests<S: AsyncRead + AsyncWrite + Unpin>(
    session: &mut Session<'_>,
    link: &mut Link<'_, S>,
    inbox: &mut Inbox,
) -> std::io::Result<bool> {
    let Some(tracker) = &session.tracker else {
        return link.receive(inbox, &mut session.out).await;
    };
    loop {
        if session.is_revoked() {
            return Ok(false);
        }
        tracker.deliver(&mut session.out);
        if tracker.is_cut_off() {
            return Ok(false);
        }
        let held = inbox.held();
        link.relieve(inbox, &mut session.out).await?;
        if inbox.held() > held {
            return Ok(true);
        }
        tokio::select! {
            biased;
            open = link.receive(inbox, &mut session.out) => return open,
            () = tracker.news() => {}
        }
    }
}
