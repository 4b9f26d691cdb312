//! Moving a connection's bytes, with backpressure.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, sleep, timeout};

use super::inbox::Inbox;
use super::limits::{LINGER, MAX_BACKLOG, MAX_READ_AHEAD, SEND_AT, STALL_TIMEOUT};

/// The reply buffer keeps this much while idle.
const KEPT: usize = 2 << 20;

pub struct Link<'a, S> {
    stream: S,
    /// How much of the reply buffer has been sent.
    sent: usize,
    unflushed: bool,
    input_ended: bool,
    /// This connection's part of `all_read_ahead`.
    read_ahead: usize,
    all_read_ahead: &'a AtomicUsize,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Link<'a, S> {
    pub fn new(stream: S, all_read_ahead: &'a AtomicUsize) -> Self {
        Self {
            stream,
            sent: 0,
            unflushed: false,
            input_ended: false,
            read_ahead: 0,
            all_read_ahead,
        }
    }

    /// Sends replies until more input arrives. False once the client has finished sending.
    pub async fn receive(&mut self, inbox: &mut Inbox, out: &mut Vec<u8>) -> io::Result<bool> {
        self.return_read_ahead();
        poll_fn(|context| {
            let _ = self.poll_send(context, out)?;
            self.poll_read(context, inbox).map_ok(|count| count > 0)
        })
        .await
    }

    /// The stream, for another protocol to take over.
    pub fn stream(&mut self) -> &mut S {
        &mut self.stream
    }

    /// Sends every reply.
    pub async fn flush(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        poll_fn(|context| self.poll_send(context, out)).await
    }

    /// Sends every reply, and ends only with a failure.
    pub async fn send_forever(&mut self, out: &mut Vec<u8>) -> io::Error {
        match self.flush(out).await {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    }

    /// Sends a good amount of replies without waiting, and waits while too many are unsent.
    #[inline]
    pub async fn relieve(&mut self, inbox: &mut Inbox, out: &mut Vec<u8>) -> io::Result<()> {
        if out.len() - self.sent < SEND_AT {
            return Ok(());
        }
        let mut stall = pin!(sleep(STALL_TIMEOUT));
        poll_fn(|context| {
            let before = (out.len() - self.sent, self.read_ahead);
            let _ = self.poll_send(context, out)?;
            if out.len() - self.sent < MAX_BACKLOG {
                return Poll::Ready(Ok(()));
            }
            self.read_ahead(context, inbox)?;
            if before != (out.len() - self.sent, self.read_ahead) {
                stall.as_mut().reset(Instant::now() + STALL_TIMEOUT);
            }
            ready!(stall.as_mut().poll(context));
            Poll::Ready(Err(io::Error::other("it does not read its replies")))
        })
        .await
    }

    /// Reads what has already arrived.
    pub async fn take_arrived(&mut self, inbox: &mut Inbox) -> io::Result<()> {
        poll_fn(|context| Poll::Ready(self.read_ahead(context, inbox))).await
    }

    /// Sends the last replies and ends the connection.
    pub async fn close(mut self, out: &mut Vec<u8>) {
        let mut unsent = out.len() - self.sent;
        while timeout(STALL_TIMEOUT, self.flush(out)).await.is_err() {
            if std::mem::replace(&mut unsent, out.len() - self.sent) == unsent {
                return;
            }
        }
        let linger = async {
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        drop(timeout(LINGER, linger).await);
    }

    fn read_ahead(&mut self, context: &mut Context<'_>, inbox: &mut Inbox) -> io::Result<()> {
        while self.all_read_ahead.load(Relaxed) < MAX_READ_AHEAD
            && let Poll::Ready(count @ 1..) = self.poll_read(context, inbox)?
        {
            self.read_ahead += count;
            self.all_read_ahead.fetch_add(count, Relaxed);
        }
        Ok(())
    }

    #[inline]
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        inbox: &mut Inbox,
    ) -> Poll<io::Result<usize>> {
        if self.input_ended {
            return Poll::Ready(Ok(0));
        }
        let mut room = ReadBuf::new(inbox.room());
        ready!(Pin::new(&mut self.stream).poll_read(context, &mut room))?;
        let count = room.filled().len();
        inbox.received(count);
        self.input_ended = count == 0;
        Poll::Ready(Ok(count))
    }

    #[inline]
    fn poll_send(&mut self, context: &mut Context<'_>, out: &mut Vec<u8>) -> Poll<io::Result<()>> {
        while self.sent < out.len() {
            match Pin::new(&mut self.stream).poll_write(context, &out[self.sent..])? {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(count) => (self.sent, self.unflushed) = (self.sent + count, true),
                Poll::Pending => {
                    // A client that never quite catches up must not make the buffer grow for ever.
                    if self.sent > out.len() / 2 {
                        out.drain(..std::mem::take(&mut self.sent));
                    }
                    return Poll::Pending;
                }
            }
        }
        self.sent = 0;
        out.clear();
        out.shrink_to(KEPT);
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S> Link<'_, S> {
    #[inline]
    fn return_read_ahead(&mut self) {
        if self.read_ahead > 0 {
            self.all_read_ahead.fetch_sub(std::mem::take(&mut self.read_ahead), Relaxed);
        }
    }
}

impl<S> Drop for Link<'_, S> {
    fn drop(&mut self) {
        self.return_read_ahead();
    }
}
