//! Gives a slot a fresh copy, in place of one that is lost, damaged or refused.

use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use trilease_cluster::host::Host;
use trilease_cluster::{Fault, Silo};
use trilease_wire::Slot;

use super::certificates::ClientAuthority;
use super::init::make_private;
use super::text::give_to_owner;
use super::{DEFAULT_VALIDITY_DAYS, SECRETS, SETTINGS, SetupError, SiloDirectory, at};

impl SiloDirectory {
    /// Makes empty data under a new id, which the silo fills from its peers when it next runs. Any
    /// old files are moved to a directory inside `data`, whose path is returned.
    pub async fn rejoin(&self) -> Result<Option<PathBuf>, SetupError> {
        let (config, data) = (self.config()?, self.data());
        if !data.exists() {
            make_private(&data)?;
        }
        let host = Host::system(&data);
        let kept = set_aside(&data, &data.join(format!("replaced-{}", host.wall_ms())))?;
        Silo::create_replacement(&host, &config).await?;
        for path in files_in(&data)?.into_iter().chain([data]) {
            let give = |file| give_to_owner(&file, &self.path);
            File::open(&path).and_then(give).map_err(at(&path))?;
        }
        Ok(kept)
    }

    /// Writes a directory at `path` for one of this silo's peers, with this silo's settings and
    /// shared secrets, and certificates from the authorities whose keys are in `keys`.
    pub fn derive(&self, path: &Path, slot: Slot, keys: &Path) -> Result<Self, SetupError> {
        if path.join(SETTINGS).exists() || path.join(SECRETS).exists() {
            return Err(at(path)("it is a silo's directory already, and needs no other's help"));
        }
        let mut settings = self.settings.clone();
        let (listen, own) = (&mut settings.listen, self.settings.slot.index() as u16);
        let shift = |address: &mut SocketAddr| {
            address.set_port(address.port().wrapping_sub(own).wrapping_add(slot.index() as u16));
        };
        [&mut listen.redis, &mut listen.http, &mut listen.quic].into_iter().for_each(shift);
        settings.slot = slot;

        let (config, users) = (self.recertified(slot, keys)?, self.users()?);
        let authority = ClientAuthority::open(keys, config.cluster)?;
        let derived = Self { path: path.to_owned(), settings };
        derived.write(&config)?;
        derived.set_users(&users)?;
        authority.certify(&derived, DEFAULT_VALIDITY_DAYS)?;
        Ok(derived)
    }
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>, SetupError> {
    let paths = fs::read_dir(directory).map_err(at(directory))?.map(|entry| Ok(entry?.path()));
    let paths = paths.collect::<std::io::Result<Vec<_>>>().map_err(at(directory))?;
    Ok(paths.into_iter().filter(|path| !path.is_dir()).collect())
}

/// Nothing is deleted: the copy may turn out to be the last one.
fn set_aside(data: &Path, kept: &Path) -> Result<Option<PathBuf>, SetupError> {
    let lock = File::open(data).map_err(at(data))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Fault::Locked.into(),
        TryLockError::Error(error) => at(data)(error),
    })?;
    let files = files_in(data)?;
    if files.is_empty() {
        return Ok(None);
    }
    make_private(kept)?;
    for file in files {
        fs::rename(&file, kept.join(file.file_name().unwrap_or_default())).map_err(at(&file))?;
    }
    Ok(Some(kept.to_owned()))
}
