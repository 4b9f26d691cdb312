//! A silo's directory: its settings, secrets, certificates and data.

mod init;
mod settings;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use trilease_cluster::{Fault, SiloConfig};
use trilease_ledger::Token;
use zeroize::Zeroizing;

pub use init::{DEFAULT_PORT, HTTP_OFFSET, Ports, init};
pub use settings::Settings;

/// Where `dev` keeps its cluster, unless told otherwise.
pub const DEV_DIRECTORY: &str = ".trilease";

const SETTINGS: &str = "trilease.toml";
const DATA: &str = "data";
const SECRETS: &str = "secrets";
const AUTHORITY: &str = "ca.pem";
const CERTIFICATE: &str = "silo.pem";
const PRIVATE_KEY: &str = "secrets/silo.key";
const PEER_KEY: &str = "secrets/peer.key";
const HASH_SEED: &str = "secrets/hash.seed";
const LEDGER_SECRET: &str = "secrets/ledger.key";
const ADMINISTRATOR_TOKEN: &str = "secrets/admin.token";
const PASSWORD: &str = "secrets/password";

/// Far above any settings file, key or certificate chain.
const MAX_TEXT_BYTES: usize = 256 << 10;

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

/// A directory that [`init`] wrote for one silo.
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
        if !file.exists() {
            let cause = format!(
                "it has no {SETTINGS}; name one of the `siloN` directories that `trilease init` made"
            );
            return Err(SetupError::File { path, cause });
        }
        let settings = toml::from_str(&read_text(&file)?).map_err(at(&file))?;
        Ok(Self { path, settings })
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the silo keeps its log and snapshot.
    pub fn data(&self) -> PathBuf {
        self.path.join(DATA)
    }

    /// The clients' password, if there is one.
    pub fn password(&self) -> Result<Option<Zeroizing<String>>, SetupError> {
        let file = self.path.join(PASSWORD);
        if !file.try_exists().map_err(at(&file))? {
            return Ok(None);
        }
        match read_text(&file)?.trim() {
            "" => Err(at(&file)("it is empty")),
            password => Ok(Some(Zeroizing::new(password.to_owned()))),
        }
    }

    /// The token of the ledger's first administrator, or whichever was put in its place.
    pub fn administrator_token(&self) -> Result<Token, SetupError> {
        Ok(Token::from(read_text(&self.path.join(ADMINISTRATOR_TOKEN))?.as_str()))
    }

    /// The settings and secrets, as the silo takes them.
    pub fn config(&self) -> Result<SiloConfig, SetupError> {
        let Settings { slot, cluster, listen, storage } = &self.settings;
        let key: PrivatePkcs8KeyDer<'static> = self.pem(PRIVATE_KEY)?;
        let key = Zeroizing::new(key);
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
            authority: self.pem::<CertificateDer<'static>>(AUTHORITY)?,
            certificate: self.pem(CERTIFICATE)?,
            private_key: Zeroizing::new(key.secret_pkcs8_der().to_vec()),
        })
    }

    fn pem<T: PemObject>(&self, name: &str) -> Result<T, SetupError> {
        let file = self.path.join(name);
        // The parser's own message may quote a line of the key.
        T::from_pem_slice(read_text(&file)?.as_bytes())
            .map_err(|_| at(&file)("it is not the PEM text that belongs there"))
    }
}

/// A small text file, however it was saved.
fn read_text(file: &Path) -> Result<Zeroizing<String>, SetupError> {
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

/// A secret of `N` bytes, in hex.
pub fn read_hex<const N: usize>(file: &Path) -> Result<Zeroizing<[u8; N]>, SetupError> {
    let mut secret = Zeroizing::new([0; N]);
    hex::decode_to_slice(read_text(file)?.trim(), &mut *secret)
        .map_err(|_| at(file)(format!("it must hold exactly {} hex digits", 2 * N)))?;
    Ok(secret)
}
