//! The backup file.
//!
//! ```text
//! file:    "TRILBACK", version u32, manifest (JSON), state, ledger piece*, empty frame, SHA-256
//! state:   frame*, empty frame
//! frame:   length u32, bytes
//! ```
//!
//! Integers are little-endian. The digest covers all that precedes it.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

use super::Manifest;
use crate::disk::unknown_format;

const TAG: [u8; 8] = *b"TRILBACK";
const VERSION: u32 = 2;

/// The state is cut into frames of at most this size.
const STATE_FRAME: usize = 1 << 20;

/// Far above a piece of the ledger, which is about a megabyte and one row.
const MAX_FRAME: u32 = 256 << 20;

pub(super) struct Writer<W> {
    out: W,
    digest: Sha256,
}

impl<W: Write> Writer<W> {
    pub fn begin(out: W, manifest: &Manifest) -> io::Result<Self> {
        let mut writer = Self { out, digest: Sha256::new() };
        writer.put(&TAG)?;
        writer.put(&VERSION.to_le_bytes())?;
        writer.frame(&serde_json::to_vec(manifest)?)?;
        Ok(writer)
    }

    pub fn frame(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.put(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.put(bytes)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.frame(&[])?;
        self.out.write_all(&self.digest.finalize())?;
        self.out.flush()
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.out.write_all(bytes)
    }
}

/// Writes the state's frames.
impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(STATE_FRAME)];
        if !bytes.is_empty() {
            self.frame(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Reader<R> {
    pub version: u32,
    input: R,
    digest: Sha256,
    /// What is left of the state's current frame, until the state has ended.
    state: Option<io::Cursor<Vec<u8>>>,
}

fn damaged(how: &str) -> io::Error {
    io::Error::other(format!("the backup is damaged: {how}"))
}

impl<R: Read> Reader<R> {
    pub fn begin(input: R) -> io::Result<(Self, Manifest)> {
        let mut reader =
            Self { version: 0, input, digest: Sha256::new(), state: Some(Default::default()) };
        if reader.array().ok() != Some(TAG) {
            return Err(io::Error::other("it is not a Trilease backup"));
        }
        match u32::from_le_bytes(reader.array()?) {
            version @ 1..=VERSION => reader.version = version,
            other => return Err(unknown_format(other, VERSION)),
        }
        let manifest = serde_json::from_slice(&reader.frame()?.unwrap_or_default());
        Ok((reader, manifest.map_err(|_| damaged("its manifest is not valid"))?))
    }

    /// The ledger's next piece. What is unread of the state is skipped.
    pub fn piece(&mut self) -> io::Result<Option<Vec<u8>>> {
        io::copy(self, &mut io::sink())?;
        self.frame()
    }

    /// Checks the digest, after the last piece.
    pub fn finish(mut self) -> io::Result<()> {
        let expected: [u8; 32] = self.digest.clone().finalize().into();
        if self.array()? != expected || self.input.read(&mut [0])? > 0 {
            return Err(damaged("its checksum does not match"));
        }
        Ok(())
    }

    fn frame(&mut self) -> io::Result<Option<Vec<u8>>> {
        match u32::from_le_bytes(self.array()?) {
            0 => Ok(None),
            length @ ..=MAX_FRAME => self.bytes(length.into()).map(Some),
            _ => Err(damaged("a frame is too long")),
        }
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.bytes(N as u64)?.try_into().map_err(|_| damaged("it ends early"))
    }

    fn bytes(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if (self.input.by_ref().take(length).read_to_end(&mut bytes)? as u64) < length {
            return Err(damaged("it ends early"));
        }
        self.digest.update(&bytes);
        Ok(bytes)
    }
}

/// Reads the state.
impl<R: Read> Read for Reader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = &mut self.state {
            match frame.read(out)? {
                0 if !out.is_empty() => self.state = self.frame()?.map(io::Cursor::new),
                count => return Ok(count),
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn any_changed_missing_or_added_byte_is_noticed() {
        let manifest = Manifest {
            cluster: Uuid::max(),
            incarnation: Uuid::max(),
            promise_ms: 500,
            index: 7,
            term: 2,
            taken_at_ms: 1,
            keys: 3,
            ledger_key: "00".into(),
        };
        let mut file = Vec::new();
        let mut writer = Writer::begin(&mut file, &manifest).unwrap();
        writer.write_all(b"state").unwrap();
        writer.frame(&[]).unwrap();
        writer.frame(b"piece").unwrap();
        writer.finish().unwrap();

        assert_eq!(Manifest::verify(&file[..]).unwrap(), manifest);
        assert!(Manifest::verify(&[&file[..], b"x"].concat()[..]).is_err());
        for at in 0..file.len() {
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert!(Manifest::verify(&changed[..]).is_err(), "changed at {at}");
            assert!(Manifest::verify(&file[..at]).is_err(), "cut at {at}");
        }
    }
}
