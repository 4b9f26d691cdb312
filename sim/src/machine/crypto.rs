//! TLS whose randomness comes from the seed. The ciphers and signatures are the product's.

use std::cell::RefCell;
use std::sync::Arc;

use curve25519_dalek::MontgomeryPoint;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustls::crypto::{
    ActiveKeyExchange, CryptoProvider, GetRandomFailed, SecureRandom, SharedSecret,
    SupportedKxGroup,
};
use rustls::{NamedGroup, PeerMisbehaved};
use trilease_cluster::host::{Entropy, Host};

thread_local! {
    // rustls wants `&'static` sources, and each run has a thread to itself.
    static STREAM: RefCell<ChaCha8Rng> = RefCell::new(ChaCha8Rng::seed_from_u64(0));
}

/// Restarts this thread's random stream.
pub(crate) fn seed(stream: ChaCha8Rng) {
    STREAM.set(stream);
}

/// The product's provider, with its two sources of randomness replaced.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let real = CryptoProvider::clone(&Host::system("").crypto);
    Arc::new(CryptoProvider { secure_random: &Seeded, kx_groups: vec![&Seeded], ..real })
}

#[derive(Debug)]
pub(crate) struct Seeded;

impl Entropy for Seeded {
    fn fill(&self, out: &mut [u8]) {
        STREAM.with_borrow_mut(|stream| stream.fill_bytes(out));
    }
}

impl SecureRandom for Seeded {
    fn fill(&self, out: &mut [u8]) -> Result<(), GetRandomFailed> {
        Entropy::fill(self, out);
        Ok(())
    }
}

impl SupportedKxGroup for Seeded {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        let mut secret = [0; 32];
        Entropy::fill(self, &mut secret);
        Ok(Box::new(Exchange { secret, public: MontgomeryPoint::mul_base_clamped(secret) }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

struct Exchange {
    secret: [u8; 32],
    public: MontgomeryPoint,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, rustls::Error> {
        let peer = MontgomeryPoint(peer.try_into().map_err(|_| PeerMisbehaved::InvalidKeyShare)?);
        Ok(SharedSecret::from(&peer.mul_clamped(self.secret).0[..]))
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}
