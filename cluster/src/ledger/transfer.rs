//! The ledger's rows travel ahead of a snapshot, and only to a peer that lacks some.
//!
//! The copy may be newer than the snapshot. It holds only committed entries, which the peer's ledger
//! then skips, so a crash between taking the copy and installing the snapshot does no harm.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::timeout;

use super::LedgerLane;
use crate::host::Lane;
use crate::mesh::{Receiver, Sender};
use crate::raft::BULK_TIMEOUT;

/// Brings the peer's ledger at least as far as a snapshot at `index` needs.
pub(crate) async fn send(
    lane: &Arc<LedgerLane>,
    index: u64,
    sender: &mut Sender,
    receiver: &mut Receiver,
) -> io::Result<()> {
    let held: u64 = timeout(BULK_TIMEOUT, receiver.expect()).await??;
    let mut dump = lane
        .queue(move |_, ledger| {
            let lacks_some = held < index.min(ledger.progress().applied);
            lacks_some.then(|| ledger.dump()).transpose().map_err(io::Error::other)
        })
        .await?;
    loop {
        let next = move |_: &_| {
            let piece = dump.as_mut().map_or(Ok(None), |dump| dump.next_piece());
            Ok((piece.map_err(io::Error::other)?.map(Bytes::from), dump))
        };
        let piece;
        (piece, dump) = lane.host.on_disk(Lane::Transfer, next).await?;
        timeout(BULK_TIMEOUT, sender.send(&piece)).await??;
        if piece.is_none() {
            return Ok(());
        }
    }
}

/// The other end of [`send`]. The caller lets one transfer run at a time.
pub(crate) async fn receive(
    lane: &Arc<LedgerLane>,
    sender: &mut Sender,
    receiver: &mut Receiver,
) -> io::Result<()> {
    let held = lane.queue(|_, ledger| {
        // The sender relies on this much staying, whatever happens next.
        ledger.flush().map_err(io::Error::other)?;
        Ok(ledger.progress().applied)
    });
    timeout(BULK_TIMEOUT, sender.send(&held.await?)).await??;
    let mut staged = false;
    while let Some(piece) = timeout(BULK_TIMEOUT, receiver.expect::<Option<Bytes>>()).await?? {
        lane.queue(move |_, ledger| ledger.stage(&piece).map_err(io::Error::other)).await?;
        staged = true;
    }
    if !staged {
        return Ok(());
    }
    lane.queue(|lane, ledger| {
        ledger.adopt_staged().map_err(io::Error::other)?;
        lane.note(ledger.progress());
        tracing::debug!(target: "trilease::ledger", index = ledger.progress().applied, "ledger copied");
        Ok(())
    })
    .await
}
