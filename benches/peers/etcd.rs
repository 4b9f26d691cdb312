//! The three calls of etcd's gRPC API that the benchmark needs.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::net::TcpStream;

/// Clones share one HTTP/2 connection.
#[derive(Clone)]
pub struct Etcd(h2::client::SendRequest<Bytes>);

/// A put, or with no value a linearizable range of one key: their first fields agree.
#[derive(Message)]
struct KeyRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    found: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member: u64,
}

impl Etcd {
    pub async fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let mut builder = h2::client::Builder::new();
        let (client, connection) =
            builder.initial_connection_window_size(16 << 20).handshake(stream).await?;
        tokio::task::spawn_local(connection);
        Ok(Self(client))
    }

    pub async fn put(&self, key: &[u8], value: &[u8]) -> anyhow::Result<()> {
        self.call(
            "http://etcd/etcdserverpb.KV/Put",
            KeyRequest { key: key.into(), value: value.into() },
        )
        .await
    }

    pub async fn get(&self, key: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        let request = KeyRequest { key: key.into(), value: Vec::new() };
        let mut response: RangeResponse =
            self.call("http://etcd/etcdserverpb.KV/Range", request).await?;
        Ok(response.found.pop().map(|found| found.value))
    }

    pub async fn leads(&self) -> anyhow::Result<bool> {
        let status: StatusResponse =
            self.call("http://etcd/etcdserverpb.Maintenance/Status", ()).await?;
        Ok(status.header.member == status.leader)
    }

    async fn call<R: Message + Default>(
        &self,
        uri: &'static str,
        message: impl Message,
    ) -> anyhow::Result<R> {
        let mut frame = vec![0];
        frame.put_u32(u32::try_from(message.encoded_len())?);
        message.encode(&mut frame)?;
        let request = http::Request::post(http::Uri::from_static(uri))
            .header("content-type", "application/grpc");
        let (response, mut stream) =
            self.0.clone().ready().await?.send_request(request.body(())?, false)?;
        stream.send_data(frame.into(), true)?;

        let (head, mut body) = response.await?.into_parts();
        let mut bytes = Vec::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        let succeeded = trailers.get("grpc-status").is_some_and(|status| status == "0");
        ensure!(succeeded, "etcd answered {:?}", trailers.get("grpc-message"));
        Ok(R::decode(bytes.get(5..).context("etcd sent no message")?)?)
    }
}
