//! `TRILEASE BACKUP`: each call gives the next chunk of one backup, and the last gives none.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use trilease_keyspace::Refusal;

use super::Shared;
use super::session::Session;

const CHUNK: usize = 1 << 20;

/// A backup keeps old versions of changed keys in memory, so a client that stops asking loses it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// A backup on its way to one client.
pub struct Transfer {
    chunks: mpsc::Receiver<Vec<u8>>,
    writer: JoinHandle<io::Result<()>>,
}

impl Transfer {
    async fn begin(server: &Shared, who: &str) -> io::Result<Self> {
        let turn = server.backup_turn.clone().try_lock_owned();
        let turn = turn.map_err(|_| io::Error::other("this silo is already sending a backup"))?;
        let backup = server.silo.backup().await?;
        tracing::info!(user = who, "sending a backup");
        let (sender, chunks) = mpsc::channel(2);
        let writer = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            backup.write(BufWriter::with_capacity(CHUNK, Chunks(sender)))
        });
        Ok(Self { chunks, writer })
    }
}

impl Session<'_> {
    pub async fn send_backup(&mut self) -> Result<(), Refusal> {
        let failed = |error: io::Error| Refusal::from(format!("ERR the backup failed: {error}"));
        let mut transfer = match self.backup.take() {
            Some(transfer) => transfer,
            None => Transfer::begin(self.server, self.who()).await.map_err(failed)?,
        };
        let chunk = transfer.chunks.recv().await;
        if chunk.is_some() {
            self.backup = Some(transfer);
        } else {
            transfer.writer.await.map_err(io::Error::other).flatten().map_err(failed)?;
        }
        self.reply().optional(chunk.as_deref());
        Ok(())
    }
}

struct Chunks(mpsc::Sender<Vec<u8>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        let sent = Handle::current().block_on(self.0.send_timeout(chunk.to_vec(), IDLE_TIMEOUT));
        sent.map(|()| chunk.len()).map_err(|_| io::Error::other("the client stopped asking for it"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
