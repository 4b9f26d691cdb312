//! The ledger's identity and the secrets that all three silos derive alike.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use zeroize::Zeroizing;

use crate::canonical::{derive_id, hash, spell};
use crate::{Digest, Receipt, SignedReceipt, Signer};

/// Derives each epoch's keys from one secret, so that no private key is ever in the log.
pub struct Keyring {
    secret: Zeroizing<[u8; 32]>,
    pub(crate) ledger_id: String,
    pub(crate) store_id: String,
    signers: RwLock<BTreeMap<u64, Arc<Signer>>>,
}

impl Keyring {
    /// The keyring of the ledger with this id.
    pub fn new(ledger_id: Uuid, secret: &[u8; 32]) -> Self {
        Self {
            secret: Zeroizing::new(*secret),
            ledger_id: spell(ledger_id),
            store_id: derive_id("STORE-ID", &[ledger_id.as_bytes()]),
            signers: RwLock::default(),
        }
    }

    /// The token of the first administrator. It can be revoked like any other.
    pub fn first_token(&self) -> Token {
        Token::from_random(&self.derive("first token", 0))
    }

    /// The store's key in one epoch.
    pub fn store_key(&self, epoch: u64) -> Arc<Signer> {
        if let Some(signer) = self.signers.read().get(&epoch) {
            return signer.clone();
        }
        let seed = self.derive("store key", epoch);
        let signer = Signer::new(&seed, self.store_id.clone(), format!("store-key-{epoch}"), epoch);
        self.signers.write().entry(epoch).or_insert(Arc::new(signer)).clone()
    }

    /// The key under which the cluster's arbiter signs.
    pub fn arbiter_key(&self) -> Signer {
        Signer::new(&self.derive("arbiter key", 1), self.ledger_id.clone(), "arbiter-key".into(), 1)
    }

    /// Signs a receipt with the key of its epoch.
    pub fn sign(&self, receipt: Receipt) -> SignedReceipt {
        let signer = self.store_key(receipt.chain_epoch.0);
        receipt.sign(&signer)
    }

    pub(crate) fn derive(&self, purpose: &str, epoch: u64) -> Zeroizing<[u8; 32]> {
        let parts =
            [&self.secret[..], self.ledger_id.as_bytes(), &epoch.to_be_bytes(), purpose.as_bytes()];
        Zeroizing::new(hash("SECRET", &parts).0)
    }
}

/// A silo as the keeper of one copy of the ledger.
pub struct Custodian {
    pub(crate) id: String,
    pub(crate) signer: Signer,
}

impl Custodian {
    /// `private` is any secret that this silo alone holds.
    pub fn new(id: String, private: &[u8]) -> Self {
        let seed = Zeroizing::new(hash("CUSTODY-KEY", &[private]).0);
        Self { signer: Signer::new(&seed, id.clone(), format!("{id}#custody-key"), 1), id }
    }
}

/// A bearer token. Only its digest reaches the log and the disk.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(Zeroizing<String>);

impl Token {
    /// A new token, from 32 random bytes.
    pub fn from_random(random: &[u8; 32]) -> Self {
        let digits = Zeroizing::new(const_hex::encode(random));
        Self(Zeroizing::new(["trl_", &digits].concat()))
    }

    /// The text to send after `Authorization: Bearer`.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// What the ledger knows this token by.
    pub fn digest(&self) -> TokenDigest {
        TokenDigest::of(&self.0)
    }
}

impl From<&str> for Token {
    fn from(text: &str) -> Self {
        Self(Zeroizing::new(text.trim().to_owned()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// A token's digest. Tokens are looked up by it, so timing tells nothing about the token itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TokenDigest(Digest);

impl TokenDigest {
    /// The digest of a token's text.
    pub fn of(token: &str) -> Self {
        Self(hash("TOKEN", &[token.as_bytes()]))
    }

    /// The name under which the token is listed and revoked.
    pub(crate) fn id(&self) -> String {
        derive_id("TOKEN-ID", &[&self.0.0])
    }
}
