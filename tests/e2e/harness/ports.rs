use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A cluster uses ports up to 22 past its first. The last of each block marks it as taken.
const BLOCK: u16 = 32;

/// Blocks lie below the ports that the kernel hands to clients.
const LOWEST: u16 = 12_000;
const BLOCKS: u32 = 500;

/// A block of ports that no other test, in any process, takes until this is dropped.
pub struct Ports {
    /// The value for `--port`.
    pub first: u16,
    _claim: TcpListener,
}

impl Ports {
    pub fn claim() -> Self {
        let tcp = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let udp = |port| UdpSocket::bind((Ipv4Addr::LOCALHOST, port));
        let free = (0..BLOCKS).find_map(|turn| {
            let first = LOWEST + ((std::process::id() + turn) % BLOCKS) as u16 * BLOCK;
            let claim = tcp(first + BLOCK - 1).ok()?;
            let unused =
                (first..first + BLOCK - 1).all(|port| tcp(port).is_ok() && udp(port).is_ok());
            unused.then_some(Self { first, _claim: claim })
        });
        free.expect("no block of ports is free")
    }
}
