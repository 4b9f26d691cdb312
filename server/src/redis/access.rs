//! Who may use the port.

use std::net::IpAddr;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;
use trilease_keyspace::Refusal;
use zeroize::Zeroizing;

use super::limits::FAILED_LOGIN_PAUSE;

/// Addresses share this many queues for their login attempts.
const QUEUES: usize = 64;

/// The user that a client is when it names none.
const DEFAULT_USER: &str = "default";

/// What a client must show to be served.
pub struct Access {
    /// Digests have one length, so comparing them tells nothing of the password's.
    password: Option<Zeroizing<[u8; 32]>>,
    attempts: [Mutex<()>; QUEUES],
}

impl Access {
    /// Anyone who can connect is served.
    pub fn open() -> Self {
        Self { password: None, attempts: std::array::from_fn(|_| Mutex::new(())) }
    }

    /// A client must first send this password.
    pub fn password(password: Zeroizing<String>) -> Self {
        Self { password: Some(digest(password.as_bytes())), ..Self::open() }
    }

    /// The user that a new connection is, if it need not log in.
    pub(super) fn first_user(&self) -> Option<&str> {
        self.password.is_none().then_some(DEFAULT_USER)
    }

    /// Checks a login. Attempts from one address take turns, and a failed one takes its time.
    pub(super) async fn log_in(
        &self,
        from: IpAddr,
        user: Option<&[u8]>,
        password: &[u8],
    ) -> Result<&str, Refusal> {
        if self.password.is_none() && user.is_none() {
            return Err(Refusal::new(
                "ERR AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        let _turn = self.attempts[queue(from)].lock().await;
        let right =
            self.password.as_ref().is_none_or(|known| known.ct_eq(&*digest(password)).into());
        if right && user.is_none_or(|user| user == DEFAULT_USER.as_bytes()) {
            return Ok(DEFAULT_USER);
        }
        tracing::warn!(%from, "a Redis client failed to log in");
        tokio::time::sleep(FAILED_LOGIN_PAUSE).await;
        Err(Refusal::new("WRONGPASS invalid username-password pair or user is disabled."))
    }
}

fn digest(password: &[u8]) -> Zeroizing<[u8; 32]> {
    Zeroizing::new(Sha256::digest(password).into())
}

fn queue(address: IpAddr) -> usize {
    let network = match address.to_canonical() {
        IpAddr::V4(v4) => u64::from(v4.to_bits()),
        // One host often has a whole /64.
        IpAddr::V6(v6) => (v6.to_bits() >> 64) as u64,
    };
    (network.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % QUEUES
}
