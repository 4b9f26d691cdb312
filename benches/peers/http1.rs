//! As little of an HTTP/1.1 client as the ledger's API needs, since it shares the CPU with the servers.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Http1 {
    stream: TcpStream,
    token: String,
    buffer: Vec<u8>,
}

impl Http1 {
    pub async fn connect(address: SocketAddr, token: &str) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, token: token.to_owned(), buffer: Vec::new() })
    }

    /// Sends a request such as `GET /v1/ledger`, and returns the body of a reply with this status.
    pub async fn call(&mut self, request: &str, body: &[u8], status: u16) -> anyhow::Result<&[u8]> {
        let Self { stream, token, buffer } = self;
        buffer.clear();
        write!(
            buffer,
            "{request} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n"
        )?;
        write!(buffer, "content-type: application/json\r\ncontent-length: {}\r\n\r\n", body.len())?;
        buffer.extend_from_slice(body);
        stream.write_all(buffer).await?;

        buffer.clear();
        let mut head = None;
        loop {
            buffer.reserve(4096);
            ensure!(stream.read_buf(buffer).await? > 0, "the silo closed the connection");
            if head.is_none() {
                head = parse_head(buffer)?;
            }
            if let Some((code, body)) = head.clone().filter(|(_, body)| buffer.len() >= body.end) {
                ensure!(
                    code == status,
                    "{request}: {code} {}",
                    String::from_utf8_lossy(&buffer[body])
                );
                return Ok(&buffer[body]);
            }
        }
    }
}

/// The status, and where the body is.
fn parse_head(bytes: &[u8]) -> anyhow::Result<Option<(u16, std::ops::Range<usize>)>> {
    let mut headers = [httparse::EMPTY_HEADER; 8];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(bytes)? else { return Ok(None) };
    let length = response.headers.iter().find(|header| header.name == "content-length");
    let length: usize = str::from_utf8(length.context("a reply has no length")?.value)?.parse()?;
    Ok(Some((response.code.context("a reply has no status")?, start..start + length)))
}
