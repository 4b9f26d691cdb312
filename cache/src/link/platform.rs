//! Everything that an attached cache takes from its machine.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use trilease_control::clock::{Clock, SystemClock};

/// A connection to a silo's client port.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// A machine, as an attached cache sees it. Timers are tokio's.
pub trait Platform: Send + Sync + 'static {
    /// Connects to `address`.
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;

    /// The clock that promises are measured by.
    fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(SystemClock)
    }

    /// Random bits, for ids and jitter.
    fn random(&self) -> u128 {
        rand::random()
    }

    /// Runs `task` to its end. `name` says what kind of task it is.
    fn spawn(&self, name: &'static str, task: BoxFuture<'static, ()>) {
        let _ = name;
        tokio::spawn(task);
    }
}

/// TCP, and the operating system's clock and randomness.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemPlatform;

impl Platform for SystemPlatform {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let address = address.to_owned();
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }
}
