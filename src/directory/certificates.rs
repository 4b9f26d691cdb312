//! The certificate that clients see, and renewing it or the one that peers see.
//!
//! Clients have an authority of their own, on P-256, since browsers take no Ed25519 certificate.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore, ServerConfig};
use trilease_cluster::host::Host;
use trilease_cluster::{Fault, SiloConfig};
use trilease_wire::Slot;
use uuid::Uuid;
use zeroize::Zeroizing;

use super::settings::host_of;
use super::text::{pem, read_first_pem, read_pem, write};
use super::{
    AUTHORITY_KEY, CERTIFICATE, CLIENT_AUTHORITY, CLIENT_AUTHORITY_KEY, PRIVATE_KEY,
    SERVER_CERTIFICATE, SERVER_KEY, SetupError, SiloDirectory, at, read_pkcs8,
};

/// How long the certificate that clients see lasts. Apple's systems refuse more than 825 days.
pub const DEFAULT_VALIDITY_DAYS: u16 = 730;

const DAY: Duration = Duration::from_secs(86_400);

/// The certificate that a silo shows its clients.
pub struct Served {
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    /// When it runs out, as time since the Unix epoch.
    pub expiry: Duration,
}

/// What signs the certificates that clients see.
pub(super) struct ClientAuthority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
}

impl ClientAuthority {
    pub fn create(root: &Path, cluster: Uuid) -> Result<Self, SetupError> {
        let key = KeyPair::generate().map_err(Fault::from)?;
        let certificate = Self::parameters(cluster).self_signed(&key).map_err(Fault::from)?;
        write(&root.join(CLIENT_AUTHORITY_KEY), &pem("PRIVATE KEY", key.serialized_der()))?;
        write(&root.join(CLIENT_AUTHORITY), &certificate.pem())?;
        Self::open(root, cluster)
    }

    pub fn open(root: &Path, cluster: Uuid) -> Result<Self, SetupError> {
        let file = root.join(CLIENT_AUTHORITY_KEY);
        let key = KeyPair::try_from(read_pkcs8(&file)?.as_slice()).map_err(at(&file))?;
        let certificate = read_first_pem(&root.join(CLIENT_AUTHORITY))?;
        let authority = Self { issuer: Issuer::new(Self::parameters(cluster), key), certificate };
        let (trial, _) = authority.issue(vec!["localhost".into()], 1).map_err(Fault::from)?;
        check_signed(&trial, &authority.certificate, &file).map(|()| authority)
    }

    /// Gives a silo a new key, and a certificate for every name that it goes by.
    pub fn certify(&self, silo: &SiloDirectory, days: u16) -> Result<(), SetupError> {
        let (certificate, key) = self.issue(silo.names(), days).map_err(Fault::from)?;
        write(&silo.path.join(CLIENT_AUTHORITY), &pem("CERTIFICATE", &self.certificate))?;
        write(&silo.path.join(SERVER_KEY), &pem("PRIVATE KEY", key.serialized_der()))?;
        write(&silo.path.join(SERVER_CERTIFICATE), &pem("CERTIFICATE", &certificate))
    }

    fn issue(
        &self,
        names: Vec<String>,
        days: u16,
    ) -> Result<(CertificateDer<'static>, Zeroizing<KeyPair>), rcgen::Error> {
        let (key, now) = (Zeroizing::new(KeyPair::generate()?), SystemTime::now());
        let mut leaf = CertificateParams::new(names)?;
        leaf.distinguished_name.push(DnType::CommonName, "Trilease silo");
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        // A day early, for clients whose clocks are behind.
        (leaf.not_before, leaf.not_after) = ((now - DAY).into(), (now + DAY * days.into()).into());
        Ok((leaf.signed_by(&*key, &self.issuer)?.into(), key))
    }

    fn parameters(cluster: Uuid) -> CertificateParams {
        let mut authority = CertificateParams::default();
        authority
            .distinguished_name
            .push(DnType::CommonName, format!("Trilease clients {cluster}"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        authority
    }
}

impl SiloDirectory {
    /// Every host name and IP address that clients may know the silo by.
    pub(crate) fn names(&self) -> Vec<String> {
        let hosts = self.settings.cluster.members.iter().filter_map(|member| host_of(member));
        let names = hosts.chain(self.settings.clients.names.iter().map(String::as_str));
        let names: BTreeSet<_> = names.chain(["localhost", "127.0.0.1", "::1"]).collect();
        names.into_iter().map(str::to_owned).collect()
    }

    /// Loads the certificate that clients see, and its key.
    pub fn served(&self) -> Result<Served, SetupError> {
        let file = self.path.join(SERVER_CERTIFICATE);
        let chain: Vec<CertificateDer<'static>> = read_pem(&file)?;
        let key: PrivateKeyDer<'static> = read_first_pem(&self.path.join(SERVER_KEY))?;
        let unusable = |error| at(&file)(format!("it cannot be used with {SERVER_KEY}: {error}"));
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain.clone(), key))
            .map_err(unusable)?;
        // The dates are checked before the issuer, and the error names the one that has passed.
        let never = UnixTime::since_unix_epoch(Duration::MAX);
        match verify(&chain[0], &RootCertStore::empty(), never) {
            Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after,
                ..
            })) => {
                let expiry = Duration::from_secs(not_after.as_secs());
                Ok(Served { config: Arc::new(config), chain, expiry })
            }
            _ => Err(at(&file)("it does not start with a certificate that has valid dates")),
        }
    }

    /// The file of the authority that clients should trust, unless that is left to their system.
    pub fn client_authority(&self) -> Option<PathBuf> {
        Some(self.path.join(CLIENT_AUTHORITY)).filter(|file| file.exists())
    }

    /// How a client reaches one of this silo's ports, as `host:port`, by a name in its certificate.
    pub fn client_address(&self, port: SocketAddr) -> Result<String, SetupError> {
        let settings = &self.settings;
        let bound = Some(port.ip()).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
        let advertised = host_of(&settings.cluster.members[settings.slot.index()]).map(Into::into);
        let loopback = match port {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.to_string(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.to_string(),
        };
        let mut hosts: Vec<String> = bound.into_iter().chain(advertised).collect();
        hosts.extend(
            [loopback, "localhost".into()].into_iter().chain(settings.clients.names.clone()),
        );
        if settings.clients.tls {
            let leaf: CertificateDer = read_first_pem(&self.path.join(SERVER_CERTIFICATE))?;
            hosts.sort_by_key(|host| !names(&leaf, host));
        }
        Ok(match &hosts[0] {
            ip if ip.contains(':') => format!("[{ip}]:{}", port.port()),
            host => format!("{host}:{}", port.port()),
        })
    }

    /// Replaces the certificate that clients see. `keys` holds the authority's key.
    pub fn renew_for_clients(&self, keys: &Path, days: u16) -> Result<(), SetupError> {
        ClientAuthority::open(keys, self.settings.cluster.id)?.certify(self, days)
    }

    /// Replaces the certificate that peers see. `keys` holds the authority's key.
    pub fn renew_for_peers(&self, keys: &Path) -> Result<(), SetupError> {
        self.write_peer_certificate(&self.recertified(self.settings.slot, keys)?)
    }

    /// This silo's configuration, with a new key and a certificate for `slot`.
    pub(super) fn recertified(&self, slot: Slot, keys: &Path) -> Result<SiloConfig, SetupError> {
        let (mut config, file) = (self.config()?, keys.join(AUTHORITY_KEY));
        config.slot = slot;
        config.recertify(&Host::system(keys), &read_pkcs8(&file)?).map_err(at(&file))?;
        check_signed(&config.certificate, &config.authority, &file).map(|()| config)
    }

    pub(super) fn write_peer_certificate(&self, config: &SiloConfig) -> Result<(), SetupError> {
        write(&self.path.join(PRIVATE_KEY), &pem("PRIVATE KEY", &config.private_key))?;
        write(&self.path.join(CERTIFICATE), &pem("CERTIFICATE", &config.certificate))
    }
}

fn provider() -> Arc<CryptoProvider> {
    Host::system("").crypto
}

fn names(leaf: &CertificateDer<'_>, host: &str) -> bool {
    let parsed = ParsedCertificate::try_from(leaf).ok().zip(ServerName::try_from(host).ok());
    parsed.is_some_and(|(leaf, name)| verify_server_name(&leaf, &name).is_ok())
}

fn verify(
    leaf: &CertificateDer<'_>,
    roots: &RootCertStore,
    now: UnixTime,
) -> Result<(), rustls::Error> {
    let leaf = ParsedCertificate::try_from(leaf)?;
    let algorithms = provider().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&leaf, roots, &[], now, algorithms)
}

/// Catches an authority's key that belongs to another cluster.
fn check_signed(
    leaf: &CertificateDer<'_>,
    authority: &CertificateDer<'_>,
    key: &Path,
) -> Result<(), SetupError> {
    let mut roots = RootCertStore::empty();
    let signed = roots.add(authority.clone()).and_then(|()| verify(leaf, &roots, UnixTime::now()));
    signed.map_err(|_| at(key)("it is not the key of this cluster's authority"))
}
