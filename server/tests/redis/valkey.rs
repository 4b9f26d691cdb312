//! A Valkey server to compare with.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::eventually;
use crate::resp::Client;

pub struct Valkey {
    process: Child,
    address: SocketAddr,
}

impl Valkey {
    pub fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process = Command::new("valkey-server")
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .stdout(Stdio::null())
            .spawn()
            .expect("valkey-server must be on PATH");
        let valkey = Self { process, address };
        eventually(|| TcpStream::connect(address).is_ok());
        assert!(valkey.connect().info("valkey_version").starts_with("9."));
        valkey
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}
