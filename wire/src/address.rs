use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Malformed;
use crate::codec::{Put, Sink, Source, Take, require};

/// The protocol's limit on an address's text. The longest canonical one is far shorter.
const MAX_TEXT_BYTES: usize = 256;

const NOT_CANONICAL: Malformed = Malformed::new("not a canonical host:port@generation address");

/// Where one run of a silo listens: `host:port@generation`. It has exactly one spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SiloAddress {
    socket: SocketAddr,
    generation: u32,
}

impl SiloAddress {
    /// An IPv4-mapped `socket` becomes plain IPv4. Fails if `generation` is over 2³¹ − 1.
    pub fn new(socket: SocketAddr, generation: u32) -> Result<Self, Malformed> {
        require(i32::try_from(generation).is_ok(), "a generation must not exceed 2147483647")?;
        let socket = match (socket.ip().to_canonical(), socket) {
            (IpAddr::V6(ip), SocketAddr::V6(v6)) => {
                SocketAddrV6::new(ip, v6.port(), 0, v6.scope_id()).into()
            }
            (ip, _) => SocketAddr::new(ip, socket.port()),
        };
        Ok(Self { socket, generation })
    }

    /// The host and port.
    pub fn socket(&self) -> SocketAddr {
        self.socket
    }

    /// Which start of the silo this is.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Reads any spelling that the standard library's parsers take.
    fn parse_loosely(text: &str) -> Option<Self> {
        let (endpoint, generation) = text.split_once('@')?;
        let (host, port) = endpoint.rsplit_once(':')?;
        let port = port.parse().ok()?;
        let socket = match host.split_once('%') {
            Some((ip, zone)) => {
                SocketAddrV6::new(ip.parse().ok()?, port, 0, zone.parse().ok()?).into()
            }
            None => SocketAddr::new(host.parse().ok()?, port),
        };
        Self::new(socket, generation.parse().ok()?).ok()
    }
}

impl FromStr for SiloAddress {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        require(text.len() <= MAX_TEXT_BYTES, "an address must not exceed 256 bytes")?;
        Self::parse_loosely(text).filter(|address| address.to_string() == text).ok_or(NOT_CANONICAL)
    }
}

impl fmt::Display for SiloAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket {
            SocketAddr::V4(v4) => write!(f, "{}", v4.ip())?,
            SocketAddr::V6(v6) => {
                f.write_str(&spell_v6(v6.ip()))?;
                if v6.scope_id() != 0 {
                    write!(f, "%{}", v6.scope_id())?;
                }
            }
        }
        write!(f, ":{}@{}", self.socket.port(), self.generation)
    }
}

/// The protocol dots the last 32 bits of other addresses than the standard library does.
fn spell_v6(ip: &Ipv6Addr) -> String {
    let groups = ip.segments();
    let dotted = matches!(
        groups,
        [_, _, _, _, 0, 0x5efe, _, _] | [0, 0, 0, 0, 0 | 0xffff, 0, 1..=0xffff, _]
    );
    let (groups, tail) = if dotted {
        (&groups[..6], Some(Ipv4Addr::from_bits(ip.to_bits() as u32).to_string()))
    } else {
        (&groups[..], None)
    };
    let parts: Vec<_> = groups.iter().map(|group| format!("{group:x}")).chain(tail).collect();
    match longest_zero_run(groups) {
        Some(run) => format!("{}::{}", parts[..run.start].join(":"), parts[run.end..].join(":")),
        None => parts.join(":"),
    }
}

/// The first of the longest runs of two or more zeros.
fn longest_zero_run(groups: &[u16]) -> Option<Range<usize>> {
    (2..=groups.len()).rev().find_map(|length| {
        let start = groups.windows(length).position(|run| run.iter().all(|&group| group == 0))?;
        Some(start..start + length)
    })
}

impl From<SiloAddress> for String {
    fn from(address: SiloAddress) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for SiloAddress {
    type Error = Malformed;

    fn try_from(text: String) -> Result<Self, Malformed> {
        text.parse()
    }
}

impl Put for SiloAddress {
    fn put(&self, sink: &mut impl Sink) {
        sink.write_delimited(self.to_string().as_bytes());
    }
}

impl Take for SiloAddress {
    fn take(source: &mut Source<'_>) -> Result<Self, Malformed> {
        str::from_utf8(source.delimited()?).map_err(|_| Malformed::new("not UTF-8"))?.parse()
    }
}
