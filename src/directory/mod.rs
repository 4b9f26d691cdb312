//! A silo's directory: its settings, secrets, certificates and data.

mod certificates;
mod init;
mod rejoin;
mod settings;
mod text;
mod users;

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::pki_types::PrivatePkcs8KeyDer;
use trilease_cluster::{Fault, SiloConfig};
use trilease_ledger::Token;
use trilease_wire::Slot;
use zeroize::Zeroizing;

pub use certificates::{DEFAULT_VALIDITY_DAYS, Served};
pub use init::{DEFAULT_PORT, HTTP_OFFSET, Layout, Ports, init, restore};
pub use settings::Settings;
pub use text::{pem, read_hex, read_pem};
use text::{read_first_pem, read_text};
pub use trilease_server::{DEFAULT_USER, Role};
pub use users::{User, Users};

/// Where `dev` keeps its cluster, unless told otherwise.
pub const DEV_DIRECTORY: &str = ".trilease";

const SETTINGS: &str = "trilease.toml";
const DATA: &str = "data";
const SECRETS: &str = "secrets";
const AUTHORITY: &str = "ca.pem";
const CERTIFICATE: &str = "silo.pem";
const CLIENT_AUTHORITY: &str = "client-ca.pem";
const SERVER_CERTIFICATE: &str = "server.pem";
const SERVER_KEY: &str = "secrets/server.key";
const PRIVATE_KEY: &str = "secrets/silo.key";
const PEER_KEY: &str = "secrets/peer.key";
const HASH_SEED: &str = "secrets/hash.seed";
const LEDGER_SECRET: &str = "secrets/ledger.key";
const ADMINISTRATOR_TOKEN: &str = "secrets/admin.token";
const PASSWORD: &str = "secrets/password";
const USERS: &str = "secrets/users.toml";

/// These two are beside the silos' directories, and in none of them.
const AUTHORITY_KEY: &str = "ca.key";
const CLIENT_AUTHORITY_KEY: &str = "client-ca.key";

/// Why a silo could not be set up or started.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// A file is missing or wrong.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A client port cannot be bound.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address.
        address: std::net::SocketAddr,
        /// Why not.
        cause: io::Error,
    },
    /// The silo itself refused to start.
    #[error(transparent)]
    Silo(#[from] Fault),
}

fn at<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> SetupError {
    move |cause| SetupError::File { path: path.to_owned(), cause: cause.to_string() }
}

pub(crate) fn silo_paths(root: &Path) -> [PathBuf; 3] {
    Slot::ALL.map(|slot| root.join(format!("silo{slot}")))
}

/// A directory that `trilease init` wrote for one silo.
#[derive(Clone, Debug)]
pub struct SiloDirectory {
    path: PathBuf,
    /// What its `trilease.toml` says.
    pub settings: Settings,
}

impl SiloDirectory {
    /// Reads the settings.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, SetupError> {
        let path = path.into();
        let file = path.join(SETTINGS);
        if !file.try_exists().map_err(at(&file))? {
            let cause = format!(
                "it has no {SETTINGS}; name one of the `siloN` directories that `trilease init` made"
            );
            return Err(SetupError::File { path, cause });
        }
        let settings = toml::from_str(&read_text(&file)?).map_err(at(&file))?;
        Ok(Self { path, settings })
    }

    /// The silo at `path`, or else the silos in it. There is at least one.
    pub fn open_all(path: &Path) -> Result<Vec<Self>, SetupError> {
        let inside: Vec<_> = silo_paths(path).into_iter().filter(|silo| silo.exists()).collect();
        let paths = if inside.is_empty() { vec![path.to_owned()] } else { inside };
        paths.into_iter().map(Self::open).collect()
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the silo keeps its log and snapshot.
    pub fn data(&self) -> PathBuf {
        self.path.join(DATA)
    }

    /// The token of the ledger's first administrator, or whichever was put in its place.
    pub fn administrator_token(&self) -> Result<Token, SetupError> {
        Ok(Token::from(read_text(&self.path.join(ADMINISTRATOR_TOKEN))?.as_str()))
    }

    /// The text of a secret that the silo need not have. A blank file is none.
    pub(crate) fn secret(&self, name: &str) -> Result<Option<Zeroizing<String>>, SetupError> {
        let text = text::read_optional(&self.path.join(SECRETS).join(name))?;
        Ok(text.filter(|text| !text.trim().is_empty()))
    }

    /// The settings and secrets, as the silo takes them.
    pub fn config(&self) -> Result<SiloConfig, SetupError> {
        let Settings { slot, cluster, listen, storage, .. } = &self.settings;
        Ok(SiloConfig {
            slot: *slot,
            cluster: cluster.id,
            incarnation: cluster.incarnation,
            promise: Duration::from_millis(cluster.promise_ms),
            members: cluster.members.clone(),
            listen: listen.quic,
            snapshot_after: storage.snapshot_after_bytes,
            peer_key: read_hex(&self.path.join(PEER_KEY))?,
            hash_seed: Zeroizing::new(u64::from_le_bytes(*read_hex(&self.path.join(HASH_SEED))?)),
            ledger_secret: read_hex(&self.path.join(LEDGER_SECRET))?,
            authority: read_first_pem(&self.path.join(AUTHORITY))?,
            certificate: read_first_pem(&self.path.join(CERTIFICATE))?,
            private_key: read_pkcs8(&self.path.join(PRIVATE_KEY))?,
        })
    }

    /// The secrets that other accounts of this machine can read.
    pub(crate) fn loose_secrets(&self) -> Vec<PathBuf> {
        let allows = |path: &Path, bits: u32| {
            path.metadata().is_ok_and(|file| file.permissions().mode() & bits != 0)
        };
        let secrets = self.path.join(SECRETS);
        let reachable = allows(&self.path, 0o011) && allows(&secrets, 0o011);
        let files = secrets.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|file| reachable && allows(file, 0o044)).collect()
    }
}

fn read_pkcs8(file: &Path) -> Result<Zeroizing<Vec<u8>>, SetupError> {
    let key = Zeroizing::new(read_first_pem::<PrivatePkcs8KeyDer<'static>>(file)?);
    Ok(Zeroizing::new(key.secret_pkcs8_der().to_vec()))
}
