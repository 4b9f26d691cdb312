//! Writes the three directories of a new cluster.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use trilease_cluster::host::Host;
use trilease_cluster::{DEFAULT_PROMISE, Fault, Founding, Member, Silo, SiloConfig};
use trilease_wire::Slot;
use zeroize::Zeroizing;

use super::settings::{Cluster, Listen, Settings, Storage};
use super::{
    ADMINISTRATOR_TOKEN, AUTHORITY, CERTIFICATE, DATA, HASH_SEED, LEDGER_SECRET, PASSWORD,
    PEER_KEY, PRIVATE_KEY, SECRETS, SETTINGS,
};
use super::{SetupError, SiloDirectory, at};

/// The first silo's Redis port, unless another is chosen.
pub const DEFAULT_PORT: u16 = 7379;

/// How far a silo's HTTP port is above its Redis port.
pub const HTTP_OFFSET: u16 = 10;

/// Beside the silos' directories, and in none of them.
const AUTHORITY_KEY: &str = "ca.key";

/// The ports of a cluster, which all follow from the first.
#[derive(Clone, Copy, Debug)]
pub struct Ports(u16);

impl Ports {
    /// The ports from `first`, unless they would run past the last one.
    pub fn new(first: u16) -> Result<Self, Fault> {
        if first == 0 || first.checked_add(22).is_none() {
            return Err(Fault::Config(format!(
                "the port must be from 1 to {}, not {first}",
                u16::MAX - 22
            )));
        }
        Ok(Self(first))
    }

    pub(crate) fn listen(self, ip: IpAddr, slot: Slot) -> Listen {
        let address = |offset: u16| SocketAddr::new(ip, self.0 + offset + slot.index() as u16);
        Listen { redis: address(0), http: address(HTTP_OFFSET), quic: address(20) }
    }
}

/// A host as the operator named it, and the address to bind there.
struct Place {
    name: String,
    bind: IpAddr,
}

impl Place {
    fn parse(host: &str) -> Result<Self, Fault> {
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let literal = if host == "localhost" {
            Ok(Ipv4Addr::LOCALHOST.into())
        } else {
            bare.parse::<IpAddr>()
        };
        let (name, any): (_, IpAddr) = match literal {
            Ok(IpAddr::V4(ip)) if !ip.is_unspecified() => {
                (ip.to_string(), Ipv4Addr::UNSPECIFIED.into())
            }
            Ok(IpAddr::V6(ip)) if !ip.is_unspecified() => {
                (format!("[{ip}]"), Ipv6Addr::UNSPECIFIED.into())
            }
            Err(_) if rustls::pki_types::DnsName::try_from(host).is_ok() => {
                (host.to_owned(), Ipv4Addr::UNSPECIFIED.into())
            }
            _ => {
                return Err(Fault::Config(format!(
                    "{host:?} is not the name or IP address of one host, with no port"
                )));
            }
        };
        // The address that peers use may not be on any of the host's interfaces, as behind NAT.
        Ok(Self { name, bind: literal.ok().filter(IpAddr::is_loopback).unwrap_or(any) })
    }
}

/// Founds a cluster in `root`, as `silo0`, `silo1` and `silo2`. With no hosts, all three are on
/// 127.0.0.1. A cluster that reaches beyond loopback gets a password.
pub async fn init(
    root: &Path,
    hosts: &[String],
    ports: Ports,
) -> Result<Vec<SiloDirectory>, SetupError> {
    let loopback = vec![Ipv4Addr::LOCALHOST.to_string(); 3];
    let hosts = if hosts.is_empty() { &loopback } else { hosts };
    let places = hosts.iter().map(|host| Place::parse(host)).collect::<Result<Vec<_>, _>>()?;
    let members: Vec<_> = (places.iter().zip(Slot::ALL.into_iter().cycle()))
        .map(|(place, slot)| {
            let listen = ports.listen(place.bind, slot).quic;
            Member { address: format!("{}:{}", place.name, listen.port()), listen }
        })
        .collect();
    let host = Host::system(root);
    let founding = Founding::new(&host, &members, DEFAULT_PROMISE)?;
    let exposed = places.iter().any(|place| !place.bind.is_loopback());
    let password = exposed.then(|| Zeroizing::new(hex::encode(host.random::<24>())));

    let paths = Slot::ALL.map(|slot| root.join(format!("silo{slot}")));
    if let Some(taken) = paths.iter().chain([&root.join(AUTHORITY_KEY)]).find(|path| path.exists())
    {
        return Err(at(taken)("it already exists, and a cluster is never overwritten"));
    }
    fs::create_dir_all(root).map_err(at(root))?;
    write(&root.join(AUTHORITY_KEY), &pem("PRIVATE KEY", &founding.authority_key))?;
    let mut directories = Vec::new();
    for ((config, place), path) in founding.silos.iter().zip(&places).zip(paths) {
        let directory = SiloDirectory {
            path,
            settings: settings(config, ports.listen(place.bind, config.slot)),
        };
        directory.write(config, password.as_deref().map(String::as_str))?;
        Silo::create(&Host::system(directory.data()), config).await?;
        directories.push(directory);
    }
    sync(root)?;
    Ok(directories)
}

fn settings(config: &SiloConfig, listen: Listen) -> Settings {
    let cluster = Cluster {
        id: config.cluster,
        incarnation: config.incarnation,
        promise_ms: config.promise.as_millis() as u64,
        members: config.members.clone(),
    };
    Settings {
        slot: config.slot,
        cluster,
        listen,
        storage: Storage { snapshot_after_bytes: config.snapshot_after },
    }
}

impl SiloDirectory {
    fn write(&self, config: &SiloConfig, password: Option<&str>) -> Result<(), SetupError> {
        for directory in [self.path.clone(), self.path.join(SECRETS), self.path.join(DATA)] {
            DirBuilder::new().mode(0o700).create(&directory).map_err(at(&directory))?;
        }
        let line = |text: &str| Zeroizing::new([text, "\n"].concat());
        let hex = |secret: &[u8]| line(&Zeroizing::new(hex::encode(secret)));
        let files = [
            (SETTINGS, Zeroizing::new(self.settings.render())),
            (AUTHORITY, pem("CERTIFICATE", &config.authority)),
            (CERTIFICATE, pem("CERTIFICATE", &config.certificate)),
            (PRIVATE_KEY, pem("PRIVATE KEY", &config.private_key)),
            (PEER_KEY, hex(&*config.peer_key)),
            (HASH_SEED, hex(&config.hash_seed.to_le_bytes())),
            (LEDGER_SECRET, hex(&*config.ledger_secret)),
            (ADMINISTRATOR_TOKEN, line(config.administrator_token().expose())),
        ];
        for (name, text) in
            files.into_iter().chain(password.map(|password| (PASSWORD, line(password))))
        {
            write(&self.path.join(name), &text)?;
        }
        sync(&self.path.join(SECRETS))?;
        sync(&self.path)
    }
}

fn pem(label: &str, der: &[u8]) -> Zeroizing<String> {
    let block = pem::Pem::new(label, der);
    let text =
        pem::encode_config(&block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
    drop(Zeroizing::new(block.into_contents()));
    Zeroizing::new(text)
}

/// Writes a new file that only its owner can read.
fn write(path: &Path, text: &str) -> Result<(), SetupError> {
    let mut file =
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(at(path))?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(at(path))
}

fn sync(directory: &Path) -> Result<(), SetupError> {
    fs::File::open(directory).and_then(|directory| directory.sync_all()).map_err(at(directory))
}
