//! Writes the three directories of a new cluster, empty or from a backup.

use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use trilease_cluster::host::Host;
use trilease_cluster::{DEFAULT_PROMISE, Fault, Founding, Manifest, Member, Silo, SiloConfig};
use trilease_wire::Slot;
use zeroize::Zeroizing;

use super::certificates::ClientAuthority;
use super::settings::{Clients, Cluster, Listen, Settings, Storage, check_names};
use super::text::{pem, sync, write};
use super::{
    ADMINISTRATOR_TOKEN, AUTHORITY, AUTHORITY_KEY, CLIENT_AUTHORITY, CLIENT_AUTHORITY_KEY, DATA,
    DEFAULT_USER, DEFAULT_VALIDITY_DAYS, HASH_SEED, LEDGER_SECRET, PEER_KEY, SECRETS, SETTINGS,
    SetupError, SiloDirectory, Users, at, silo_paths,
};

/// The first silo's Redis port, unless another is chosen.
pub const DEFAULT_PORT: u16 = 7379;

/// How far a silo's HTTP port is above its Redis port.
pub const HTTP_OFFSET: u16 = 10;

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

/// Where a new cluster will run.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The three silos' host names or IP addresses. With none, all are on 127.0.0.1.
    pub hosts: Vec<String>,
    /// What else clients will call the silos, such as a load balancer's name.
    pub names: Vec<String>,
    /// The ports.
    pub ports: Ports,
    /// Whether clients need TLS and a password even on loopback. Beyond it they always do.
    pub secure: bool,
}

impl From<Ports> for Layout {
    /// Three silos on 127.0.0.1, open to all who can connect.
    fn from(ports: Ports) -> Self {
        Self { hosts: Vec::new(), names: Vec::new(), ports, secure: false }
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

impl Layout {
    fn members(&self) -> Result<Vec<Member>, Fault> {
        let loopback = vec![Ipv4Addr::LOCALHOST.to_string(); 3];
        let hosts = if self.hosts.is_empty() { &loopback } else { &self.hosts };
        let member = |(host, slot): (&String, Slot)| {
            let place = Place::parse(host)?;
            let listen = self.ports.listen(place.bind, slot).quic;
            Ok(Member { address: format!("{}:{}", place.name, listen.port()), listen })
        };
        hosts.iter().zip(Slot::ALL.into_iter().cycle()).map(member).collect()
    }

    fn settings(&self, config: &SiloConfig, tls: bool) -> Result<Settings, Fault> {
        let cluster = Cluster {
            id: config.cluster,
            incarnation: config.incarnation,
            promise_ms: config.promise.as_millis() as u64,
            members: config.members.clone(),
        };
        let names = check_names(self.names.clone()).map_err(Fault::Config)?;
        Ok(Settings {
            slot: config.slot,
            cluster,
            listen: self.ports.listen(config.listen.ip(), config.slot),
            clients: Clients { tls, names, ..Clients::default() },
            storage: Storage::default(),
        })
    }
}

/// Founds a cluster in `root`, as `silo0`, `silo1` and `silo2`. One that reaches beyond loopback
/// gets TLS and a password.
pub async fn init(root: &Path, layout: &Layout) -> Result<Vec<SiloDirectory>, SetupError> {
    let founding = Founding::new(&Host::system(root), &layout.members()?, DEFAULT_PROMISE)?;
    let create = |host: Host, config: SiloConfig| async move { Silo::create(&host, &config).await };
    found(root, layout, &founding, create).await
}

/// As [`init`], with the data of a backup, which `open` reads once for each silo. The cluster keeps
/// its id and its ledger's secret. All other keys, certificates and passwords are new.
pub async fn restore<R: Read + Send + 'static>(
    root: &Path,
    layout: &Layout,
    manifest: &Manifest,
    ledger_secret: &[u8; 32],
    open: impl Fn() -> io::Result<R>,
) -> Result<Vec<SiloDirectory>, SetupError> {
    let (host, promise) = (Host::system(root), Duration::from_millis(manifest.promise_ms));
    let mut founding = Founding::with_id(&host, manifest.cluster, &layout.members()?, promise)?;
    founding.silos.iter_mut().for_each(|silo| *silo.ledger_secret = *ledger_secret);
    let (now_ms, open) = (host.wall_ms(), &open);
    let create = |host: Host, config: SiloConfig| async move {
        Silo::create_restored(&host, &config, open()?, now_ms).await
    };
    found(root, layout, &founding, create).await
}

async fn found<F: Future<Output = Result<(), Fault>>>(
    root: &Path,
    layout: &Layout,
    founding: &Founding,
    create: impl Fn(Host, SiloConfig) -> F,
) -> Result<Vec<SiloDirectory>, SetupError> {
    let paths = silo_paths(root);
    let files = [AUTHORITY_KEY, CLIENT_AUTHORITY_KEY, CLIENT_AUTHORITY].map(|name| root.join(name));
    if let Some(taken) = paths.iter().chain(&files).find(|path| path.exists()) {
        return Err(at(taken)("it already exists, and a cluster is never overwritten"));
    }
    let secure = layout.secure || founding.silos.iter().any(|it| !it.listen.ip().is_loopback());
    let mut directories = Vec::new();
    for (config, path) in founding.silos.iter().zip(paths.clone()) {
        directories.push(SiloDirectory { path, settings: layout.settings(config, secure)? });
    }
    fs::create_dir_all(root).map_err(at(root))?;
    // Whoever makes the first directory has the root, so a failure removes nothing of another's.
    make_private(&paths[0])?;
    let fill = async {
        write(&root.join(AUTHORITY_KEY), &pem("PRIVATE KEY", &founding.authority_key))?;
        let authority = ClientAuthority::create(root, founding.silos[0].cluster)?;
        let mut users = Users::default();
        if secure {
            users.add_password(DEFAULT_USER)?;
        }
        for (directory, config) in directories.iter().zip(&founding.silos) {
            directory.write(config)?;
            directory.set_users(&users)?;
            authority.certify(directory, DEFAULT_VALIDITY_DAYS)?;
            create(Host::system(directory.data()), config.clone()).await?;
        }
        sync(root)
    };
    if let Err(error) = fill.await {
        paths.iter().for_each(|path| drop(fs::remove_dir_all(path)));
        files.iter().for_each(|file| drop(fs::remove_file(file)));
        return Err(error);
    }
    Ok(directories)
}

pub(super) fn make_private(directory: &Path) -> Result<(), SetupError> {
    DirBuilder::new().mode(0o700).create(directory).map_err(at(directory))
}

impl SiloDirectory {
    /// Writes the settings, and all that the silo needs to meet its peers.
    pub(super) fn write(&self, config: &SiloConfig) -> Result<(), SetupError> {
        for directory in [self.path.clone(), self.path.join(SECRETS), self.path.join(DATA)] {
            if !directory.exists() {
                make_private(&directory)?;
            }
        }
        let line = |text: &str| Zeroizing::new([text, "\n"].concat());
        let hex = |secret: &[u8]| line(&Zeroizing::new(hex::encode(secret)));
        let files = [
            (AUTHORITY, pem("CERTIFICATE", &config.authority)),
            (PEER_KEY, hex(&*config.peer_key)),
            (HASH_SEED, hex(&config.hash_seed.to_le_bytes())),
            (LEDGER_SECRET, hex(&*config.ledger_secret)),
            (ADMINISTRATOR_TOKEN, line(config.administrator_token().expose())),
            (SETTINGS, Zeroizing::new(self.settings.render())),
        ];
        self.write_peer_certificate(config)?;
        files.iter().try_for_each(|(name, text)| write(&self.path.join(name), text))
    }
}
