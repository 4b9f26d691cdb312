//! Keeps one link to one silo: dials, logs in, carries frames, and backs off.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::Framed;
use zeroize::Zeroizing;

use super::Driver;
use crate::link::Stream;
use crate::link::protocol::{COMMAND, Codec, MAX_COMMITS, Reply, Welcome, violation};

/// The time allowed for the name lookup, the connection, the login and the welcome together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause before redialling doubles between these, and is then drawn from its upper half, so
/// that a returning silo does not meet every cache at once.
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// Requests queued for one silo: every commit twice over, and room for the rest.
const MAX_QUEUED: usize = 4 * MAX_COMMITS;
/// How long a closing link may take to send what is queued, such as the release.
const LINGER: Duration = Duration::from_millis(250);
/// The longest line that is read in answer to a command.
const MAX_LINE: u64 = 1024;

type Frames = Framed<BufReader<Box<dyn Stream>>, Codec<Reply>>;

pub(super) async fn maintain(driver: Arc<Driver>, link: usize) {
    let address = &driver.addresses[link];
    let mut backoff = MIN_BACKOFF;
    loop {
        let began = Instant::now();
        let handshake = timeout(HANDSHAKE_TIMEOUT, handshake(&driver, address));
        let error = match driver.stop.run_until_cancelled(handshake).await {
            None => return,
            Some(Err(_)) => io::Error::new(io::ErrorKind::TimedOut, "no answer"),
            Some(Ok(Err(error))) => error,
            Some(Ok(Ok((frames, welcome)))) => {
                let error = carry(&driver, link, frames, welcome).await;
                driver.session.lock().handle_down(link);
                if began.elapsed() > MAX_BACKOFF {
                    backoff = MIN_BACKOFF;
                }
                error
            }
        };
        if driver.stop.is_cancelled() {
            return;
        }
        if backoff == MIN_BACKOFF {
            tracing::warn!(target: "trilease::cache", address, %error, "no link to a silo");
        }
        driver.health.send_modify(|links| links[link] = Some(Err(Arc::new(error))));
        let jitter = f64::from(driver.platform.random() as u16) / f64::from(u16::MAX);
        driver.stop.run_until_cancelled(sleep(backoff.mul_f64(0.5 + jitter / 2.0))).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

async fn handshake(driver: &Driver, address: &str) -> io::Result<(Frames, Welcome)> {
    let mut stream = BufReader::new(driver.platform.dial(address).await?);
    if let Some(password) = &driver.password {
        let words = [Some("AUTH"), driver.user.as_deref(), Some(password)];
        command(&mut stream, &Vec::from_iter(words.into_iter().flatten())).await?;
    }
    command(&mut stream, &COMMAND).await?;
    let mut frames = Framed::new(stream, Codec::for_cache());
    match frames.next().await.transpose()? {
        Some(Reply::Welcome(welcome)) => Ok((frames, welcome)),
        _ => Err(violation("the silo sent no welcome")),
    }
}

/// Sends a Redis command and expects `+OK`.
async fn command(stream: &mut BufReader<Box<dyn Stream>>, words: &[&str]) -> io::Result<()> {
    // Never reallocated, so no copy of the password is left behind.
    let room = words.iter().map(|word| word.len() + 32).sum();
    let mut request = Zeroizing::new(Vec::with_capacity(room));
    write!(request, "*{}\r\n", words.len())?;
    for word in words {
        write!(request, "${}\r\n{word}\r\n", word.len())?;
    }
    stream.write_all(&request).await?;
    stream.flush().await?;
    let mut line = String::new();
    stream.take(MAX_LINE).read_line(&mut line).await?;
    let line = line.trim_end();
    match line.strip_prefix('-') {
        None if line == "+OK" => Ok(()),
        None if line.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
        None => Err(violation("this is not a silo's Redis port")),
        Some(error) if ["NOAUTH", "WRONGPASS", "NOPERM"].iter().any(|it| error.starts_with(it)) => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, error.escape_debug().to_string()))
        }
        Some(error) => {
            Err(io::Error::other(format!("{} failed: {}", words[0], error.escape_debug())))
        }
    }
}

/// Carries frames both ways until either end gives up, and says why.
async fn carry(driver: &Driver, link: usize, frames: Frames, welcome: Welcome) -> io::Error {
    let (outbox, mut queued) = mpsc::channel(MAX_QUEUED);
    let dropped = outbox.downgrade();
    if let Err(error) = driver.session.lock().handle_welcome(link, welcome, outbox) {
        return error;
    }
    driver.health.send_modify(|links| links[link] = Some(Ok(())));
    let (mut sink, mut replies) = frames.split();
    let read = async {
        while let Some(reply) = replies.next().await {
            driver.session.lock().handle_reply(link, reply?)?;
        }
        Err::<(), _>(io::Error::from(io::ErrorKind::UnexpectedEof))
    };
    let write = async {
        let mut batch = Vec::new();
        while queued.recv_many(&mut batch, MAX_QUEUED).await > 0 {
            for request in batch.drain(..) {
                sink.feed(request).await?;
            }
            sink.flush().await?;
        }
        // The silo hangs up once it has read all this. Leaving first could reset the connection.
        sink.close().await?;
        std::future::pending().await
    };
    // A write to a frozen silo blocks, and would not notice that the session has dropped the link.
    let abandoned = async {
        while dropped.strong_count() > 0 {
            driver.stop.run_until_cancelled(sleep(LINGER)).await;
        }
        sleep(LINGER).await;
    };
    let ended = tokio::select! {
        biased;
        ended = read => ended,
        ended = write => ended,
        () = abandoned => Ok(()),
    };
    ended.err().unwrap_or_else(|| io::Error::new(io::ErrorKind::TimedOut, "the silo fell silent"))
}
