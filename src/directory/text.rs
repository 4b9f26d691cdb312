//! Reading and writing the small files of a directory.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use zeroize::Zeroizing;

use super::{SetupError, at};

/// Far above any settings file, list of users, key or certificate chain.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// A small text file, however it was saved.
pub(super) fn read_text(file: &Path) -> Result<Zeroizing<String>, SetupError> {
    // Never reallocated, so no copy of a secret is left behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_TEXT_BYTES + 1));
    let read = |opened: fs::File| opened.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes);
    if fs::File::open(file).and_then(read).map_err(at(file))? > MAX_TEXT_BYTES {
        return Err(at(file)(format!("it is longer than {MAX_TEXT_BYTES} bytes")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(Zeroizing::new(text.into_owned())),
        (_, encoding, true) => Err(at(file)(format!("it is not valid {}", encoding.name()))),
    }
}

/// As [`read_text`], for a file that need not exist.
pub(super) fn read_optional(file: &Path) -> Result<Option<Zeroizing<String>>, SetupError> {
    file.try_exists().map_err(at(file))?.then(|| read_text(file)).transpose()
}

/// A secret of `N` bytes, in hex.
pub fn read_hex<const N: usize>(file: &Path) -> Result<Zeroizing<[u8; N]>, SetupError> {
    let mut secret = Zeroizing::new([0; N]);
    hex::decode_to_slice(read_text(file)?.trim(), &mut *secret)
        .map_err(|_| at(file)(format!("it must hold exactly {} hex digits", 2 * N)))?;
    Ok(secret)
}

/// Every item of this kind in a PEM file. There is at least one.
pub fn read_pem<T: PemObject>(file: &Path) -> Result<Vec<T>, SetupError> {
    let items: Result<Vec<T>, _> = T::pem_slice_iter(read_text(file)?.as_bytes()).collect();
    // The parser's own message may quote a line of a key.
    let items = items.ok().filter(|items| !items.is_empty());
    items.ok_or_else(|| at(file)("it is not the PEM text that belongs there"))
}

pub(super) fn read_first_pem<T: PemObject>(file: &Path) -> Result<T, SetupError> {
    Ok(read_pem(file)?.swap_remove(0))
}

/// DER as PEM text, under a label such as `CERTIFICATE`.
pub fn pem(label: &str, der: &[u8]) -> Zeroizing<String> {
    let block = pem::Pem::new(label, der);
    let text =
        pem::encode_config(&block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
    drop(Zeroizing::new(block.into_contents()));
    Zeroizing::new(text)
}

/// Writes or replaces a file in one step. Only the directory's owner can read it.
pub(super) fn write(path: &Path, text: &str) -> Result<(), SetupError> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(at(path)(format!("it would be longer than {MAX_TEXT_BYTES} bytes")));
    }
    let (draft, directory) = (path.with_added_extension("draft"), parent(path));
    let replace = || {
        drop(fs::remove_file(&draft));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        give_to_owner(&file, directory)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    replace().map_err(at(path))?;
    sync(directory)
}

/// What root writes into a service's directory must stay readable to that service.
pub(super) fn give_to_owner(file: &fs::File, directory: &Path) -> std::io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let owner = fs::metadata(directory)?;
    fchown(file, Some(owner.uid()), Some(owner.gid()))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn sync(directory: &Path) -> Result<(), SetupError> {
    fs::File::open(directory).and_then(|directory| directory.sync_all()).map_err(at(directory))
}
