//! The users and the certificate of a running silo, which follow the files in its directory.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsAcceptor;
use trilease_cluster::Fault;
use trilease_server::Access;
use trilease_server::http::HttpServer;

use crate::directory::{Served, SetupError, SiloDirectory, Users};

const LOOK_EVERY: Duration = Duration::from_secs(1);

const DAY: Duration = Duration::from_secs(86_400);

/// A certificate is warned of each day from this long before its end.
const WARNING: Duration = DAY.saturating_mul(30);

pub(super) struct Credentials {
    pub access: Access,
    /// `None` for good if clients come without TLS.
    served: watch::Sender<Option<Served>>,
    users: watch::Sender<Users>,
}

impl Credentials {
    /// Refuses a silo that would be open to the network, or speak plain text there.
    pub fn load(directory: &SiloDirectory) -> Result<Self, SetupError> {
        let (clients, users) = (&directory.settings.clients, directory.users()?);
        let accounts = users.accounts();
        let lack = if accounts.is_empty() {
            Some("a password: make one with `trilease user rotate DIR default`")
        } else if !clients.tls && !clients.allow_plaintext {
            Some("TLS: set `tls = true` in trilease.toml")
        } else {
            None
        };
        if let Some((address, lack)) = directory.settings.exposed().zip(lack) {
            let refusal = format!("refusing to serve clients on {address} without {lack}");
            return Err(Fault::Config(refusal).into());
        }
        for file in directory.loose_secrets() {
            tracing::warn!(file = %file.display(), "others can read this secret; `chmod 600` it");
        }
        Ok(Self {
            access: if accounts.is_empty() { Access::open() } else { Access::accounts(accounts) },
            served: watch::Sender::new(clients.tls.then(|| directory.served()).transpose()?),
            users: watch::Sender::new(users),
        })
    }

    pub fn acceptor(&self) -> Option<TlsAcceptor> {
        self.served.borrow().as_ref().map(|served| Arc::clone(&served.config).into())
    }

    /// Takes up changed files. While they are wrong, or half copied, what was in use stays.
    pub async fn follow(self: Arc<Self>, directory: SiloDirectory, http: HttpServer) {
        let (directory, mut fault, mut warned) = (Arc::new(directory), None, None);
        loop {
            let expiry = self.served.borrow().as_ref().map(|served| served.expiry);
            if let Some(expiry) = expiry {
                http.set_certificate_expiry(expiry);
                warn_of(expiry, &mut warned);
            }
            sleep(LOOK_EVERY).await;
            let (this, directory) = (Arc::clone(&self), Arc::clone(&directory));
            let reload = move || this.reload_users(&directory).and(this.reload_tls(&directory));
            let Ok(outcome) = tokio::task::spawn_blocking(reload).await else { continue };
            let now = outcome.err().map(|error| error.to_string());
            if let Some(cause) = now.as_ref().filter(|_| now != fault) {
                tracing::warn!(cause, "keeping the credentials that are in use");
            }
            fault = now;
        }
    }

    fn reload_users(&self, directory: &SiloDirectory) -> Result<(), SetupError> {
        let users = directory.users()?;
        if users != *self.users.borrow() {
            let accounts = users.accounts();
            if accounts.is_empty() {
                return Err(Fault::Config("the files name no user at all".into()).into());
            }
            tracing::info!(users = accounts.len(), "the users have changed");
            self.access.set_accounts(accounts);
            self.users.send_replace(users);
        }
        Ok(())
    }

    fn reload_tls(&self, directory: &SiloDirectory) -> Result<(), SetupError> {
        if directory.settings.clients.tls {
            let served = directory.served()?;
            if self.served.borrow().as_ref().is_some_and(|old| old.chain != served.chain) {
                tracing::info!("the certificate for clients has changed");
                self.served.send_replace(Some(served));
            }
        }
        Ok(())
    }
}

fn warn_of(expiry: Duration, warned: &mut Option<(Duration, Instant)>) {
    let left = expiry.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    if left < WARNING && warned.is_none_or(|(of, at)| of != expiry || at.elapsed() >= DAY) {
        *warned = Some((expiry, Instant::now()));
        let days_left = left.as_secs() / DAY.as_secs();
        let when = if left.is_zero() { "has run out" } else { "runs out soon" };
        tracing::warn!(days_left, "the certificate for clients {when}; see `trilease cert renew`");
    }
}
