//! Files that are written once: a tag, a format version, a body, and a CRC-32 of all three.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::unknown_format;
use crate::host::{Disk, File};

const BUFFER: usize = 256 << 10;

/// A long file is synced as it grows, so that the log's own syncs never queue behind all of it.
const SYNC_EVERY: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub tag: [u8; 8],
    pub version: u32,
}

/// Makes an empty file, in place of any that has the name.
pub(super) fn create(disk: &dyn Disk, name: &str) -> io::Result<Arc<dyn File>> {
    remove_if_present(disk, name)?;
    disk.open(name)
}

pub(super) fn remove_if_present(disk: &dyn Disk, name: &str) -> io::Result<()> {
    if exists(disk, name)? { disk.remove(name) } else { Ok(()) }
}

pub(super) fn exists(disk: &dyn Disk, name: &str) -> io::Result<bool> {
    Ok(disk.list()?.iter().any(|file| file == name))
}

/// Gives a synced file its final name, durably.
pub(super) fn publish(disk: &dyn Disk, draft: &str, name: &str) -> io::Result<()> {
    disk.rename(draft, name)?;
    disk.sync_directory()
}

/// Writes at the end of a file that nobody reads yet.
pub(super) fn extend(file: &dyn File, offset: u64, data: &[u8]) -> io::Result<u64> {
    file.write(offset, data)?;
    let end = offset + data.len() as u64;
    if end / SYNC_EVERY > offset / SYNC_EVERY {
        file.sync()?;
    }
    Ok(end)
}

impl Format {
    /// Fills an empty file and syncs it.
    pub fn write(
        self,
        file: &dyn File,
        body: impl FnOnce(&mut BufWriter<Sealing>) -> io::Result<()>,
    ) -> io::Result<()> {
        let sealing = Sealing { file, offset: 0, checksum: crc32fast::Hasher::new() };
        let mut out = BufWriter::with_capacity(BUFFER, sealing);
        out.write_all(&self.tag)?;
        out.write_all(&self.version.to_le_bytes())?;
        body(&mut out)?;
        let Sealing { offset, checksum, .. } = out.into_inner()?;
        file.write(offset, &checksum.finalize().to_le_bytes())?;
        file.sync()
    }

    /// Checks the whole file, then gives its version, which may be an earlier one, and its body.
    pub fn read(self, file: &dyn File) -> io::Result<(u32, impl Read + use<'_>)> {
        let damaged = || io::Error::other("it is damaged: its checksum does not match");
        let end = file.size()?.checked_sub(4).filter(|end| *end >= 12).ok_or_else(damaged)?;
        let (mut tag, mut version, mut seal) = ([0; 8], [0; 4], [0; 4]);
        file.read(0, &mut tag)?;
        file.read(8, &mut version)?;
        file.read(end, &mut seal)?;
        let version = u32::from_le_bytes(version);
        if tag == self.tag && !(1..=self.version).contains(&version) {
            return Err(unknown_format(version, self.version));
        }
        let mut checksum = crc32fast::Hasher::new();
        let mut all = Span { file, offset: 0, end };
        let mut chunk = vec![0; BUFFER];
        while let length @ 1.. = all.read(&mut chunk)? {
            checksum.update(&chunk[..length]);
        }
        if tag != self.tag || checksum.finalize().to_le_bytes() != seal {
            return Err(damaged());
        }
        Ok((version, BufReader::with_capacity(BUFFER, Span { file, offset: 12, end })))
    }
}

pub(super) struct Sealing<'a> {
    file: &'a dyn File,
    offset: u64,
    checksum: crc32fast::Hasher,
}

impl Write for Sealing<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.offset = extend(self.file, self.offset, data)?;
        self.checksum.update(data);
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Span<'a> {
    file: &'a dyn File,
    offset: u64,
    end: u64,
}

impl Read for Span<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = (self.end - self.offset).min(out.len() as u64) as usize;
        self.file.read(self.offset, &mut out[..length])?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// Writes a value with its length in front.
pub(crate) fn write_value(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    out.write_all(&(bytes.len() as u64).to_le_bytes())?;
    out.write_all(&bytes)
}

/// Reads what [`write_value`] wrote.
pub(crate) fn read_value<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut bytes = Vec::new();
    input.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { tag: *b"TESTFILE", version: 1 };

    fn sealed(format: Format) -> std::fs::File {
        let file = tempfile::tempfile().unwrap();
        format.write(&file, |out| write_value(out, &"body")).unwrap();
        file
    }

    fn open(file: &dyn File) -> io::Result<String> {
        read_value(&mut FORMAT.read(file)?.1)
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        assert_eq!(open(&sealed(FORMAT)).unwrap(), "body");
        for offset in 0..sealed(FORMAT).size().unwrap() {
            let (changed, cut) = (sealed(FORMAT), sealed(FORMAT));
            let mut byte = [0];
            File::read(&changed, offset, &mut byte).unwrap();
            File::write(&changed, offset, &[byte[0] ^ 1]).unwrap();
            cut.resize(offset).unwrap();
            assert!(open(&changed).is_err() && open(&cut).is_err(), "at {offset}");
        }
    }

    #[test]
    fn an_unknown_version_is_named() {
        let error = open(&sealed(Format { version: 2, ..FORMAT })).unwrap_err();
        assert_eq!(error.to_string(), "it has format version 2, and this build reads version 1");
    }
}
