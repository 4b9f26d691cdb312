//! Who may use a silo's client ports.

mod user;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use zeroize::Zeroizing;

pub use user::Role;
pub(crate) use user::User;

/// The user that a client is when it names none.
pub const DEFAULT_USER: &str = "default";

/// Addresses share this many queues for their login attempts.
const QUEUES: usize = 64;

/// How long a failed login holds up the next attempt from its address.
const FAILED_LOGIN_PAUSE: Duration = Duration::from_millis(100);

/// A login that finds this much of a queue ahead of it is turned away unchecked.
const MAX_LOGIN_WAIT: Duration = Duration::from_secs(5);

/// A user as the operator describes it.
#[derive(Clone)]
pub struct Account {
    /// What the user may do.
    pub role: Role,
    /// If there are any, the user may name only keys that start with one.
    pub prefixes: Vec<String>,
    /// The SHA-256 of each password that is accepted. There are two during a rotation.
    pub passwords: Zeroizing<Vec<[u8; 32]>>,
}

impl Account {
    /// An administrator with these passwords.
    pub fn administrator<'a>(passwords: impl IntoIterator<Item = &'a str>) -> Self {
        let passwords = Zeroizing::new(passwords.into_iter().map(Self::digest).collect());
        Self { role: Role::Administrator, prefixes: Vec::new(), passwords }
    }

    /// What is kept of a password. Digests have one length, so comparing them leaks none.
    pub fn digest(password: impl AsRef<[u8]>) -> [u8; 32] {
        Sha256::digest(password).into()
    }
}

/// What a client must show to be served. Clones share their accounts and their throttle.
#[derive(Clone)]
pub struct Access(Arc<Shared>);

struct Shared {
    /// Whom a client is without logging in, until there are accounts.
    guest: Arc<User>,
    users: RwLock<BTreeMap<String, (Arc<User>, Account)>>,
    attempts: [Mutex<()>; QUEUES],
    failures: AtomicU64,
}

/// Why a login failed. The text starts with the code that Redis clients see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LoginError {
    #[error(
        "ERR AUTH <password> called without any password configured for the default user. \
         Are you sure your configuration is correct?"
    )]
    Needless,
    #[error("WRONGPASS invalid username-password pair or user is disabled.")]
    Wrong,
    #[error("ERR too many failed logins from this address; try again later")]
    Throttled,
}

impl Access {
    /// Anyone who can connect is an administrator.
    pub fn open() -> Self {
        let (guest, attempts) = (User::administrator(DEFAULT_USER), [(); QUEUES].map(Mutex::new));
        Self(Arc::new(Shared { guest, users: RwLock::default(), attempts, failures: 0.into() }))
    }

    /// A client must first send this password, and is then an administrator.
    pub fn password(password: Zeroizing<String>) -> Self {
        Self::accounts([(DEFAULT_USER.into(), Account::administrator([password.as_str()]))].into())
    }

    /// A client must first log in to one of these accounts.
    pub fn accounts(accounts: BTreeMap<String, Account>) -> Self {
        let access = Self::open();
        access.set_accounts(accounts);
        access
    }

    /// Replaces the accounts. A connection stays unless its user is gone or has other rights now.
    pub fn set_accounts(&self, accounts: BTreeMap<String, Account>) {
        let mut users = self.0.users.write();
        self.0.guest.revoked.store(true, Relaxed);
        let mut old = std::mem::take(&mut *users);
        for (name, account) in accounts {
            let same = |(user, _): &(Arc<User>, Account)| {
                user.role == account.role && user.prefixes == account.prefixes
            };
            let kept = old.get(&name).is_some_and(same).then(|| old.remove(&name)).flatten();
            let new = || User::new(&name, account.role, account.prefixes.clone());
            let user = kept.map_or_else(new, |(user, _)| user);
            users.insert(name, (user, account));
        }
        old.values().for_each(|(user, _)| user.revoked.store(true, Relaxed));
    }

    /// The user that a new connection is, if it need not log in.
    pub(crate) fn first_user(&self) -> Option<Arc<User>> {
        (!self.0.guest.is_revoked()).then(|| Arc::clone(&self.0.guest))
    }

    pub(crate) fn failures(&self) -> u64 {
        self.0.failures.load(Relaxed)
    }

    /// Checks a login. Attempts from one address take turns, and a failed one takes its time.
    pub(crate) async fn log_in(
        &self,
        from: IpAddr,
        name: Option<&[u8]>,
        password: &[u8],
    ) -> Result<Arc<User>, LoginError> {
        if self.first_user().is_some() && name.is_none() {
            return Err(LoginError::Needless);
        }
        let turn = timeout(MAX_LOGIN_WAIT, self.0.attempts[queue(from)].lock()).await;
        let turn = turn.map_err(|_| LoginError::Throttled)?;
        if let Some(user) = self.find(name.unwrap_or(DEFAULT_USER.as_bytes()), password) {
            return Ok(user);
        }
        self.note_failure(from).await;
        drop(turn);
        Err(LoginError::Wrong)
    }

    /// Slows an address whose credentials were refused elsewhere.
    pub(crate) async fn penalize(&self, from: IpAddr) {
        if let Ok(_turn) = timeout(MAX_LOGIN_WAIT, self.0.attempts[queue(from)].lock()).await {
            self.note_failure(from).await;
        }
    }

    async fn note_failure(&self, from: IpAddr) {
        self.0.failures.fetch_add(1, Relaxed);
        tracing::warn!(%from, "a client failed to log in");
        sleep(FAILED_LOGIN_PAUSE).await;
    }

    fn find(&self, name: &[u8], password: &[u8]) -> Option<Arc<User>> {
        if let Some(guest) = self.first_user().filter(|guest| guest.name.as_bytes() == name) {
            return Some(guest);
        }
        let (digest, users) = (Zeroizing::new(Account::digest(password)), self.0.users.read());
        let (user, account) = users.get(str::from_utf8(name).ok()?)?;
        let matches = account.passwords.iter().map(|known| known.ct_eq(&*digest));
        bool::from(matches.fold(Choice::from(0), |any, next| any | next)).then(|| Arc::clone(user))
    }
}

fn queue(address: IpAddr) -> usize {
    let network = match address.to_canonical() {
        IpAddr::V4(v4) => u64::from(v4.to_bits()),
        // One host often has a whole /64.
        IpAddr::V6(v6) => (v6.to_bits() >> 64) as u64,
    };
    (network.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % QUEUES
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn guesses_sent_at_once_are_checked_ten_a_second_and_hold_up_no_other_address() {
        let access = Access::password("right".to_owned().into());
        let (guesser, other) = (Ipv4Addr::new(127, 0, 0, 2).into(), Ipv4Addr::LOCALHOST.into());
        let start = Instant::now();
        let guesses = join_all((0..200).map(|_| access.log_in(guesser, None, b"wrong")));
        let honest = async { access.log_in(other, None, b"right").await.map(|_| start.elapsed()) };
        let (guesses, honest) = tokio::join!(guesses, honest);
        assert_eq!(honest, Ok(Duration::ZERO));
        let checked = guesses.iter().filter(|guess| matches!(guess, Err(LoginError::Wrong)));
        assert!((49..=51).contains(&checked.count()));
        assert!(guesses.iter().all(Result::is_err));
    }
}
