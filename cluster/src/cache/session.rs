//! Serves one attached process.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::{FramedRead, FramedWrite};
use trilease_cache::link::protocol::{
    Codec, Failure, MAX_COMMITS, Reply, Request, Welcome, violation,
};
use uuid::Uuid;

use crate::Silo;

/// A process asks five times a term. One that says nothing, or reads nothing, for this long and a
/// term more is gone.
const SILENCE: Duration = Duration::from_secs(10);

/// The requests in progress for one process. A failover may resend each of its commits.
const MAX_PENDING: usize = 2 * MAX_COMMITS;

struct Session<'a> {
    silo: &'a Silo,
    /// One connection speaks for one process.
    runtime: Option<Uuid>,
    /// While this silo is the process's feed, the last serial sent.
    sent: Option<u64>,
    pending: FuturesUnordered<BoxFuture<'a, Reply>>,
}

impl Silo {
    /// Speaks the attach protocol with a client that has logged in, until either side leaves.
    pub async fn serve_attached(
        &self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let replica = self.replica();
        let mut requests = FramedRead::new(input, Codec::for_silo());
        let mut replies = FramedWrite::new(output, Codec::for_silo());
        let mut session =
            Session { silo: self, runtime: None, sent: None, pending: FuturesUnordered::new() };
        let (mut head, mut stopping) = (replica.caches.watch_head(), self.0.stopping.subscribe());
        let mut stopped = pin!(stopping.wait_for(|stopping| *stopping).map(drop));

        let term = replica.freshness.term;
        let silence = SILENCE + term.duration();
        let (mut heard, mut silent) = (false, pin!(sleep(silence)));
        let cluster = replica.binding.incarnation;
        replies.feed(Reply::Welcome(Welcome { cluster, slot: self.slot(), term })).await?;
        loop {
            let (sent, unflushed) = (session.sent, !replies.write_buffer().is_empty());
            let behind = head.wait_for(|head| sent.is_some_and(|sent| sent < *head)).map(drop);
            // Flushing comes last, so all that is ready leaves in one write.
            let reply = tokio::select! {
                biased;
                () = &mut stopped => return Ok(()),
                request = requests.next() => {
                    let Some(request) = request else { return Ok(()) };
                    heard = true;
                    session.handle(request?)?
                }
                () = behind, if sent.is_some() => {
                    session.sent.as_mut().map(|sent| replica.caches.feed(sent))
                }
                Some(done) = session.pending.next() => Some(done),
                flushed = SinkExt::<Reply>::flush(&mut replies), if unflushed => flushed.map(|()| None)?,
                () = &mut silent => {
                    if !std::mem::take(&mut heard) {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    silent.as_mut().reset(Instant::now() + silence);
                    None
                }
            };
            if let Some(reply) = reply {
                // This waits only once the socket and a small buffer are full.
                timeout(silence, replies.feed(reply)).await??;
            }
        }
    }
}

impl Session<'_> {
    fn handle(&mut self, request: Request) -> io::Result<Option<Reply>> {
        let (silo, hub) = (self.silo, &self.silo.replica().caches);
        match request {
            Request::Ask(ask) => {
                self.check(ask.runtime)?;
                return Ok(Some(hub.ask(ask, silo.permit().capture().is_some())));
            }
            Request::Report(report) => self.check(report.runtime).map(|()| hub.report(report))?,
            Request::Release(release) => {
                self.check(release.runtime).map(|()| hub.release(release))?;
            }
            Request::Follow(after) => self.sent = after,
            Request::Barrier { id } | Request::Commit { id, .. }
                if self.pending.len() >= MAX_PENDING =>
            {
                let busy = Failure::Unavailable("too many requests are in progress".into());
                return Ok(Some(Reply::Done { id, outcome: Err(busy) }));
            }
            Request::Barrier { id } => {
                let done = silo.barrier_serial().map(move |outcome| Reply::Done { id, outcome });
                self.pending.push(done.boxed());
            }
            Request::Commit { id, change } => {
                change.check().map_err(violation)?;
                let done =
                    silo.commit_change(change).map(move |outcome| Reply::Done { id, outcome });
                self.pending.push(done.boxed());
            }
        }
        Ok(None)
    }

    fn check(&mut self, runtime: Uuid) -> io::Result<()> {
        let same = *self.runtime.get_or_insert(runtime) == runtime;
        same.then_some(()).ok_or_else(|| violation("one connection spoke for two runtimes"))
    }
}
