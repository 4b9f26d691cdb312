//! A Redis client (RESP2) for workloads.

use std::io;

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream,
};

/// A reply. Workloads store only text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Nil,
    Integer(i64),
    /// A simple or a bulk string.
    Text(String),
    Error(String),
    Array(Vec<Reply>),
}

pub(crate) struct Connection(BufReader<DuplexStream>);

impl Connection {
    pub(crate) fn new(stream: DuplexStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Sends commands in one piece. Each is its words, with single spaces between them.
    pub(crate) async fn send(&mut self, commands: &[String]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for command in commands {
            io::Write::write_fmt(&mut bytes, format_args!("*{}\r\n", command.split(' ').count()))?;
            for word in command.split(' ') {
                io::Write::write_fmt(&mut bytes, format_args!("${}\r\n{word}\r\n", word.len()))?;
            }
        }
        self.0.write_all(&bytes).await
    }

    pub(crate) async fn receive(&mut self) -> io::Result<Reply> {
        read_reply(&mut self.0).await
    }
}

/// Reads one reply. A malformed one is an error of kind `InvalidData`.
pub(crate) async fn read_reply(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Reply> {
    let mut line = String::new();
    input.read_line(&mut line).await?;
    let line = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let malformed = || io::Error::new(io::ErrorKind::InvalidData, format!("reply {line:?}"));
    let (kind, rest) = line.split_at_checked(1).ok_or_else(malformed)?;
    let length = || rest.parse::<usize>().map_err(|_| malformed());
    Ok(match kind {
        "+" => Reply::Text(rest.to_owned()),
        "-" => Reply::Error(rest.to_owned()),
        ":" => Reply::Integer(rest.parse().map_err(|_| malformed())?),
        "$" | "*" if rest == "-1" => Reply::Nil,
        "$" => {
            let mut bytes = vec![0; length()? + 2];
            input.read_exact(&mut bytes).await?;
            let text = bytes.strip_suffix(b"\r\n").ok_or_else(malformed)?;
            Reply::Text(String::from_utf8_lossy(text).into_owned())
        }
        "*" => {
            let mut items = Vec::new();
            for _ in 0..length()? {
                items.push(Box::pin(read_reply(input)).await?);
            }
            Reply::Array(items)
        }
        _ => return Err(malformed()),
    })
}
