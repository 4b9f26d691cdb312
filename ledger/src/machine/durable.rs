//! Writing a ledger out, checking its files, and replacing it by another silo's copy.

use super::{Catalog, FORMAT, Ledger, State};
use crate::StorageError;
use crate::store::{BUFFER_BYTES, Dump, Files, Piece, Table, Volume, Walk};

type Result<T> = std::result::Result<T, StorageError>;

pub(super) struct Disk {
    files: Box<dyn Files>,
    volume: Volume,
    /// A copy that is arriving, and the last entry that it holds.
    staged: Option<(Volume, u64)>,
    patrol: Walk,
}

impl Disk {
    pub fn new(files: Box<dyn Files>, volume: Volume) -> Self {
        Self { files, volume, staged: None, patrol: Walk::default() }
    }

    fn drop_staged(&mut self) -> Result<()> {
        match self.staged.take().map(drop) {
            Some(()) => self.volume.discard_others(&*self.files),
            None => Ok(()),
        }
    }
}

/// How much waits in memory for a [`Ledger::flush`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    /// Too little to be worth one.
    Low,
    /// It is time for one, on another thread.
    Full,
    /// Nothing more should be applied until one has ended.
    Overfull,
}

impl Ledger {
    /// How much waits in memory.
    pub fn pressure(&self) -> Pressure {
        match self.state.read().store.unwritten_bytes() / BUFFER_BYTES {
            0 => Pressure::Low,
            1 => Pressure::Full,
            _ => Pressure::Overfull,
        }
    }

    /// Makes everything applied so far durable, so that the log no longer needs to keep it, and
    /// destroys the contents that it erased. Other threads may read and apply meanwhile.
    pub fn flush(&self) -> Result<()> {
        self.flush_to(&mut self.disk.lock())
    }

    fn flush_to(&self, disk: &mut Disk) -> Result<()> {
        let mut state = self.state.write();
        state.check_sound()?;
        let applied = Some(state.catalog.stamp.index);
        if state.written == applied && state.store.unwritten_bytes() == 0 {
            return Ok(());
        }
        let catalog = postcard::to_stdvec(&(FORMAT, &state.catalog))?;
        state.store.put_bytes(Table::Catalog, Vec::new(), catalog);
        let buffer = state.store.freeze();
        drop(state);

        let mut write = || {
            if buffer.erases() {
                // What a broken transfer left behind may hold the same contents.
                disk.drop_staged()?;
            }
            disk.volume.write(&buffer)?;
            disk.volume.written()
        };
        // Even a panic must end all use, since a second freeze would lose this buffer.
        let unwound = |_| Err(StorageError("a write to the ledger's file was cut short".into()));
        let written = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut write));
        let written = written.unwrap_or_else(unwound).map_err(|error| self.fail(error))?;
        let mut state = self.state.write();
        state.store.thaw(written);
        state.written = applied;
        // Before `buffer`, which takes a while to free.
        drop(state);
        Ok(())
    }

    /// Reads about `bytes` more of the files against their checksums. Returns whether that ended a
    /// pass over all of them. Every other read checks what it touches; this finds the rest.
    pub fn patrol(&self, bytes: usize) -> Result<bool> {
        let Disk { volume, patrol, .. } = &mut *self.disk.lock();
        let checked = volume.written().and_then(|written| patrol.check(&written, bytes));
        checked.map_err(|error| self.fail(error))
    }

    /// Begins a copy of everything applied so far, for a silo that has fallen behind.
    pub fn dump(&self) -> Result<Dump> {
        let mut disk = self.disk.lock();
        self.flush_to(&mut disk)?;
        Ok(Dump::of(disk.volume.written()?))
    }

    /// Takes the next piece of another silo's [`Dump`]. The ledger itself does not change.
    pub fn stage(&self, piece: &[u8]) -> Result<()> {
        let (piece, mut disk) = (Piece::decode(piece)?, self.disk.lock());
        if piece.first {
            let (_, catalog) = piece.rows.first().ok_or_else(nothing_staged)?;
            let index = Catalog::decode(catalog, &self.state.read().keyring)?.stamp.index;
            disk.drop_staged()?;
            disk.staged = Some((disk.volume.begin_next(&*disk.files)?, index));
        }
        disk.staged.as_mut().ok_or_else(nothing_staged)?.0.stage(&piece)
    }

    /// Durably becomes the copy that was staged in full, unless this one is already as far.
    pub fn adopt_staged(&self) -> Result<()> {
        let (mut disk, mut state) = (self.disk.lock(), self.state.write());
        let applied = state.catalog.stamp.index;
        disk.staged.as_ref().ok_or_else(nothing_staged)?;
        let Some((mut volume, _)) = disk.staged.take_if(|(_, index)| *index > applied) else {
            return disk.drop_staged();
        };
        let loaded = volume
            .take_over(&*disk.files)
            .and_then(|()| State::load(&volume, state.keyring.clone()));
        *state = loaded.map_err(|error| state.broken.insert(error).clone())?;
        (disk.volume, disk.patrol) = (volume, Walk::default());
        drop(state);
        self.complete_history(&mut disk)
    }

    /// Builds key history for rows that come from format 1, which kept no view of it.
    pub(super) fn complete_history(&self, disk: &mut Disk) -> Result<()> {
        while !self.state.write().advance_history()? {
            if self.pressure() != Pressure::Low {
                self.flush_to(disk)?;
            }
        }
        Ok(())
    }
}

fn nothing_staged() -> StorageError {
    StorageError("no copy is arriving".into())
}
