//! Founding a cluster: its ids, secrets and certificates.

use std::net::SocketAddr;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ED25519,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use trilease_wire::Slot;
use uuid::Uuid;
use zeroize::Zeroizing;

use crate::config::DEFAULT_SNAPSHOT_AFTER;
use crate::host::Host;
use crate::mesh::slot_name;
use crate::{Fault, SiloConfig};

/// What precedes the 32-byte seed in an Ed25519 key's PKCS #8 form (RFC 8410).
const ED25519_PKCS8: [u8; 16] = [
    0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20,
];

/// A new cluster. Nothing is on disk until [`Silo::create`](crate::Silo::create).
pub struct Founding {
    /// The three silos, by slot.
    pub silos: [SiloConfig; 3],
    /// The certificate authority's private key, as PKCS #8. No silo needs it.
    pub authority_key: Zeroizing<Vec<u8>>,
}

/// Where one founding silo's QUIC port is.
#[derive(Clone, Debug)]
pub struct Member {
    /// The `host:port` that its peers reach it at.
    pub address: String,
    /// The address that it binds.
    pub listen: SocketAddr,
}

impl Founding {
    /// Draws a new cluster from the host's entropy. Anything but three members is refused.
    pub fn new(host: &Host, members: &[Member], promise: Duration) -> Result<Self, Fault> {
        Self::with_id(host, host.new_id(), members, promise)
    }

    /// As [`Founding::new`], for a new incarnation of the cluster that has this id.
    pub fn with_id(
        host: &Host,
        cluster: Uuid,
        members: &[Member],
        promise: Duration,
    ) -> Result<Self, Fault> {
        let members: &[Member; 3] = members.try_into().map_err(|_| {
            Fault::Config(format!("a cluster has exactly three silos, not {}", members.len()))
        })?;
        let incarnation = host.new_id();
        let peer_key = Zeroizing::new(host.random());
        let ledger_secret = Zeroizing::new(host.random());
        let hash_seed = Zeroizing::new(u64::from_le_bytes(host.random()));

        let (authority_key, signer) = new_key(host)?;
        let authority = authority(host, cluster);
        let root = authority.self_signed(&signer)?;
        let issuer = Issuer::new(authority, signer);

        let silo = |slot: Slot| -> Result<SiloConfig, Fault> {
            let (private_key, certificate) = certify(host, slot, &issuer)?;
            let config = SiloConfig {
                slot,
                cluster,
                incarnation,
                promise,
                members: members.clone().map(|member| member.address),
                listen: members[slot.index()].listen,
                snapshot_after: DEFAULT_SNAPSHOT_AFTER,
                peer_key: peer_key.clone(),
                hash_seed: hash_seed.clone(),
                ledger_secret: ledger_secret.clone(),
                authority: root.der().clone(),
                certificate,
                private_key,
            };
            config.check()?;
            Ok(config)
        };
        let [first, second, third] = Slot::ALL.map(silo);
        Ok(Self { silos: [first?, second?, third?], authority_key })
    }
}

impl SiloConfig {
    /// Draws a new key, and has the authority whose key this is certify it for the silo's slot.
    pub fn recertify(&mut self, host: &Host, authority_key: &[u8]) -> Result<(), Fault> {
        let issuer = Issuer::new(authority(host, self.cluster), KeyPair::try_from(authority_key)?);
        (self.private_key, self.certificate) = certify(host, self.slot, &issuer)?;
        Ok(())
    }
}

fn authority(host: &Host, cluster: Uuid) -> CertificateParams {
    let mut authority = parameters(host, &format!("Trilease {cluster}"));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    authority
}

fn certify(
    host: &Host,
    slot: Slot,
    issuer: &Issuer<'_, KeyPair>,
) -> Result<(Zeroizing<Vec<u8>>, CertificateDer<'static>), rcgen::Error> {
    let (private_key, key) = new_key(host)?;
    let mut leaf = parameters(host, slot_name(slot));
    leaf.subject_alt_names = vec![rcgen::SanType::DnsName(slot_name(slot).try_into()?)];
    leaf.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok((private_key, leaf.signed_by(&key, issuer)?.into()))
}

fn new_key(host: &Host) -> Result<(Zeroizing<Vec<u8>>, KeyPair), rcgen::Error> {
    let mut der = Zeroizing::new([&ED25519_PKCS8[..], &[0; 32]].concat());
    host.entropy.fill(&mut der[ED25519_PKCS8.len()..]);
    let key = PrivatePkcs8KeyDer::from(der.as_slice());
    let pair = KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ED25519)?;
    Ok((der, pair))
}

/// rcgen's default validity is left as it is, from 1975 to 4096: a link must not depend on a wall clock.
fn parameters(host: &Host, name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(host.random::<16>().to_vec().into());
    parameters
}

impl From<rcgen::Error> for Fault {
    fn from(error: rcgen::Error) -> Self {
        Self::Config(format!("cannot make a certificate: {error}"))
    }
}
