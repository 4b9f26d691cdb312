use std::fmt;
use std::ops::Deref;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::codec::Sink;
use crate::{Body, Digest, Malformed, Request, Signed};

const KEY_PURPOSE: &str = "keyload-cache-key-v1";
const PEER_KEY_BYTES: usize = 32;

/// A keyed HMAC is two hash states, which are erased only with the hash's `zeroize` feature.
const _: fn(Sha256) -> Box<dyn zeroize::ZeroizeOnDrop> = |state| Box::new(state);

/// Signs and checks the messages of one scope. Its key is erased when it is dropped.
#[derive(Clone)]
pub struct Authenticator {
    keyed: Hmac<Sha256>,
    scope: Digest,
}

impl Authenticator {
    /// Derives the key for `scope` from the cluster's 32-byte peer key.
    pub fn new(peer_key: &[u8], scope: Digest) -> Result<Self, BadKey> {
        let bad_length = BadKey::Length(peer_key.len());
        if peer_key.len() != PEER_KEY_BYTES {
            return Err(bad_length);
        }
        if scope == Digest::ZERO {
            return Err(BadKey::ZeroScope);
        }
        let mut derivation = Hmac::<Sha256>::new_from_slice(peer_key).map_err(|_| bad_length)?;
        derivation.write_delimited(KEY_PURPOSE.as_bytes());
        derivation.write(scope.as_bytes());
        let key = Zeroizing::new(<[u8; 32]>::from(derivation.finalize().into_bytes()));
        Ok(Self { keyed: Hmac::new_from_slice(&*key).map_err(|_| bad_length)?, scope })
    }

    /// The scope whose messages it signs.
    pub fn scope(&self) -> Digest {
        self.scope
    }

    /// Checks the shape, scope and nested proofs of `body`, and signs it.
    pub fn sign<T: Body>(&self, body: T) -> Result<Authenticated<T>, Unsignable> {
        let unsigned = Signed::<T>::lift(&body.lower(Digest::ZERO))?;
        if !self.vouches_for(&body) {
            return Err(Unsignable::Foreign);
        }
        Ok(Authenticated(unsigned.with_mac(self.mac(&unsigned))))
    }

    /// Verifies the scope and MAC of `message`, and those of each proof in it.
    pub fn authenticate<T: Body>(&self, message: Signed<T>) -> Option<Authenticated<T>> {
        (self.mac(&message) == message.mac() && self.vouches_for(&*message))
            .then_some(Authenticated(message))
    }

    /// The signed bytes that answer `request` with `outcome`.
    pub fn answer<Q: Request>(
        &self,
        request: &Authenticated<Q>,
        outcome: Q::Outcome,
    ) -> Result<Vec<u8>, Unsignable> {
        Ok(self.sign(request.reply(outcome))?.encode())
    }

    /// The outcome in `reply`, if those bytes are an authentic answer to exactly this request.
    pub fn outcome<Q: Request>(&self, request: &Signed<Q>, reply: &[u8]) -> Option<Q::Outcome> {
        request.matches(&*self.authenticate(Signed::decode(reply).ok()?)?)
    }

    fn vouches_for(&self, body: &impl Body) -> bool {
        body.scope() == self.scope
            && body.nested_proofs().iter().all(|&proof| self.authenticate(proof).is_some())
    }

    fn mac<T: Body>(&self, message: &Signed<T>) -> Digest {
        let mac = self.keyed.clone().chain_update(message.signing_bytes());
        Digest::from_bytes(mac.finalize().into_bytes().into())
    }
}

impl fmt::Debug for Authenticator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authenticator").field("scope", &self.scope).finish_non_exhaustive()
    }
}

impl Sink for Hmac<Sha256> {
    fn write(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }
}

/// A message that an [`Authenticator`] has signed or verified, nested proofs included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Authenticated<T>(Signed<T>);

impl<T> Deref for Authenticated<T> {
    type Target = Signed<T>;

    fn deref(&self) -> &Signed<T> {
        &self.0
    }
}

/// Why no [`Authenticator`] can be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadKey {
    /// The peer key has this length, not 32.
    #[error("the peer key has {0} bytes, and must have 32")]
    Length(usize),
    /// The scope is all zero.
    #[error("the scope must not be all zero")]
    ZeroScope,
}

/// Why a body cannot be signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsignable {
    /// It breaks a shape rule.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// It is of another scope, or carries a proof that is not authentic.
    #[error("the message is of another scope, or carries a forged proof")]
    Foreign,
}
