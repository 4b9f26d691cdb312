//! Cursors: a query's binding under authenticated encryption (O7).

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use serde::{Deserialize, Serialize};

use crate::canonical::hash;
use crate::refusal::require;
use crate::{Code, Digest, Keyring, Refusal, Role, StorageError, Time};

const NONCE_BYTES: usize = 24;
/// Bindings are padded to a multiple of this, so that a cursor's length tells little.
const PADDING: usize = 128;

/// What a listing has yet to return.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Span {
    pub after: u64,
    pub through: u64,
}

/// `CursorBindingV1_4`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Binding {
    pub cursor_profile: String,
    pub query_digest: Digest,
    /// Tenant and principal.
    pub requesting_principal_id: (String, String),
    pub audience_class: Role,
    pub purpose: Option<String>,
    /// The shard map's version, and the head at which the listing was begun.
    pub checkpoint_vector: (u64, u64),
    pub projection_descriptor_digest: Digest,
    pub code_digest: Digest,
    pub registry_checkpoint: Digest,
    pub policy_bundle_digest: Digest,
    pub sort_position: Span,
    pub expires_at: Time,
    pub key_epoch: u64,
}

impl Binding {
    fn cipher(&self, keyring: &Keyring) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*keyring.derive("cursor key", self.key_epoch)).into())
    }

    pub fn seal(&self, keyring: &Keyring) -> Result<String, StorageError> {
        let mut plain = postcard::to_stdvec(self)?;
        plain.resize(plain.len().next_multiple_of(PADDING), 0);
        // A keyed digest of the plaintext: a nonce repeats only with the very same message.
        let digest =
            hash("CURSOR-NONCE", &[&*keyring.derive("cursor nonce", self.key_epoch), &plain]);
        let nonce = XNonce::from(std::array::from_fn::<_, NONCE_BYTES, _>(|at| digest.0[at]));
        let sealed = self.cipher(keyring).encrypt(&nonce, &plain[..]);
        let sealed = sealed.map_err(|_| StorageError("a cursor is too long to encrypt".into()))?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat()))
    }

    fn open(&self, cursor: &str, keyring: &Keyring) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        postcard::from_bytes(&self.cipher(keyring).decrypt(&XNonce::from(*nonce), sealed).ok()?)
            .ok()
    }

    /// Takes over the place of `cursor`, if it was bound to all that this binding is.
    pub fn resume(&mut self, cursor: &str, keyring: &Keyring, now: Time) -> Result<(), Refusal> {
        let old = self.open(cursor, keyring).ok_or_else(|| {
            Code::Cursor.because("the cursor is damaged, or was made under another key epoch")
        })?;
        require!(now <= old.expires_at, Cursor, "the cursor has expired");
        let (map, head) = old.checkpoint_vector;
        for (what, same) in [
            ("principal", old.requesting_principal_id == self.requesting_principal_id),
            ("audience", old.audience_class == self.audience_class),
            ("purpose", old.purpose == self.purpose),
            ("query", old.query_digest == self.query_digest),
            ("projection", old.projection_descriptor_digest == self.projection_descriptor_digest),
            (
                "code",
                (&old.cursor_profile, old.code_digest) == (&self.cursor_profile, self.code_digest),
            ),
            ("registry", old.registry_checkpoint == self.registry_checkpoint),
            ("policy", old.policy_bundle_digest == self.policy_bundle_digest),
            (
                "checkpoint scope",
                map == self.checkpoint_vector.0 && head <= self.checkpoint_vector.1,
            ),
        ] {
            require!(same, Cursor, "the cursor was made for another {what}");
        }
        self.checkpoint_vector = old.checkpoint_vector;
        self.sort_position = old.sort_position;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_code_another_projection_or_a_shorter_chain_refuses_a_cursor() {
        let (keyring, digest) = (Keyring::new(uuid::Uuid::max(), &[1; 32]), Digest([0; 32]));
        let binding = Binding {
            cursor_profile: "profile".into(),
            query_digest: digest,
            requesting_principal_id: Default::default(),
            audience_class: Role::Reader,
            purpose: None,
            checkpoint_vector: (1, 9),
            projection_descriptor_digest: digest,
            code_digest: digest,
            registry_checkpoint: digest,
            policy_bundle_digest: digest,
            sort_position: Span { after: 3, through: 9 },
            expires_at: Time(1),
            key_epoch: 1,
        };
        let cursor = binding.seal(&keyring).unwrap();
        let resume = |change: fn(&mut Binding)| {
            let mut now = binding.clone();
            change(&mut now);
            now.resume(&cursor, &keyring, Time(0)).map_err(|refusal| refusal.detail)
        };
        let refused = |what| Err(format!("the cursor was made for another {what}"));
        assert_eq!(resume(|now| now.checkpoint_vector.1 += 1), Ok(()));
        assert_eq!(resume(|now| now.checkpoint_vector.1 -= 1), refused("checkpoint scope"));
        assert_eq!(resume(|now| now.code_digest.0[0] = 1), refused("code"));
        assert_eq!(resume(|now| now.projection_descriptor_digest.0[0] = 1), refused("projection"));
    }
}
