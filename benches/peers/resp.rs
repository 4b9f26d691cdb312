//! A Redis client that spends as little as it can, since it shares the cores with the servers.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

tokio::task_local! {
    /// Where this is set, connections use TLS.
    pub static TLS: TlsConnector;
}

pub struct Resp {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    requests: Vec<u8>,
    queued: usize,
    replies: Vec<u8>,
}

/// One reply: where it ends, and its bytes unless it is nil or an array.
struct Reply {
    end: usize,
    value: Option<Range<usize>>,
}

impl Resp {
    pub async fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let stream = match TLS.try_get() {
            Ok(tls) => Either::Right(Box::new(tls.connect(address.ip().into(), stream).await?)),
            Err(_) => Either::Left(stream),
        };
        Ok(Self { stream, requests: Vec::new(), queued: 0, replies: Vec::with_capacity(16 << 10) })
    }

    /// Queues a command.
    pub fn push(&mut self, words: &[&[u8]]) {
        self.header(b'*', words.len());
        for word in words {
            self.header(b'$', word.len());
            self.requests.extend_from_slice(word);
            self.requests.extend_from_slice(b"\r\n");
        }
        self.queued += 1;
    }

    fn header(&mut self, kind: u8, length: usize) {
        self.requests.push(kind);
        self.requests.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        self.requests.extend_from_slice(b"\r\n");
    }

    /// Sends what is queued, and shows each reply to `see`. An error reply is an error.
    pub async fn exchange(&mut self, mut see: impl FnMut(Option<&[u8]>)) -> anyhow::Result<()> {
        self.stream.write_all(&self.requests).await?;
        self.stream.flush().await?;
        self.requests.clear();
        self.replies.clear();
        // A large array is parsed as it arrives: `elements` counts what is left of the current reply.
        let (mut start, mut elements) = (0, 0);
        while self.queued > 0 {
            match parse(&self.replies, start, &mut elements)? {
                Some(Reply { end, value }) => {
                    start = end;
                    if elements == 0 {
                        self.queued -= 1;
                        see(value.map(|value| &self.replies[value]));
                    }
                }
                None => {
                    self.replies.reserve(16 << 10);
                    ensure!(
                        self.stream.read_buf(&mut self.replies).await? > 0,
                        "the server closed the connection"
                    );
                }
            }
        }
        Ok(())
    }

    pub async fn call(&mut self, words: &[&[u8]]) -> anyhow::Result<Option<Vec<u8>>> {
        let mut reply = None;
        self.push(words);
        self.exchange(|value| reply = value.map(<[u8]>::to_vec)).await?;
        Ok(reply)
    }
}

fn parse(bytes: &[u8], start: usize, elements: &mut usize) -> anyhow::Result<Option<Reply>> {
    let Some(length) = bytes[start..].iter().position(|byte| *byte == b'\n') else {
        return Ok(None);
    };
    let (line, after) = (start + 1..start + length - 1, start + length + 1);
    let number = || {
        trilease_keyspace::integer(&bytes[line.clone()])
            .map(usize::try_from)
            .context("a bad length")
    };
    let mut children = 0;
    let reply = match bytes[start] {
        b'+' | b':' => Reply { end: after, value: Some(line) },
        b'$' => match number()? {
            Ok(length) if bytes.len() < after + length + 2 => return Ok(None),
            Ok(length) => Reply { end: after + length + 2, value: Some(after..after + length) },
            Err(_) => Reply { end: after, value: None },
        },
        b'*' => {
            children = number()?.unwrap_or(0);
            Reply { end: after, value: None }
        }
        _ => bail!("the server answered {}", bytes[start..line.end].escape_ascii()),
    };
    *elements = elements.saturating_sub(1) + children;
    Ok(Some(reply))
}
