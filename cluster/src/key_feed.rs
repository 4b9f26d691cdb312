//! Telling this silo's front ends which keys have changed.

use std::sync::{Arc, Weak};

use trilease_keyspace::{Keyspace, Usage};

use crate::Silo;

/// Hears of changes to keys. It is called under the state's write lock, before any reader can see
/// the change, so it must be quick and must not call the silo.
pub trait KeyListener: Send + Sync {
    /// Whether it wants to hear of changes now. While none does, they are not recorded.
    fn is_listening(&self) -> bool;

    /// A batch or a tick has made [`Keyspace::changes`].
    fn changed(&self, keyspace: &Keyspace);

    /// A snapshot has replaced the keyspace, so any key may have changed.
    fn replaced(&self);
}

#[derive(Default)]
pub(crate) struct KeyListeners(Vec<Weak<dyn KeyListener>>);

impl KeyListeners {
    /// Runs `change`, and tells the listeners what it did.
    pub fn around(&self, keyspace: &mut Keyspace, change: impl FnOnce(&mut Keyspace)) {
        let listening = self.live().any(|listener| listener.is_listening());
        keyspace.record_changes(listening);
        change(keyspace);
        if listening {
            self.live().for_each(|listener| listener.changed(keyspace));
        }
    }

    /// Takes the listeners over from the state that a snapshot replaces.
    pub fn inherit(&mut self, old: &mut Self) {
        *self = std::mem::take(old);
        self.live().for_each(|listener| listener.replaced());
    }

    fn live(&self) -> impl Iterator<Item = Arc<dyn KeyListener>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}

impl Silo {
    /// Tells `listener` of changes to keys for as long as it lives.
    pub fn listen_to_keys(&self, listener: Weak<dyn KeyListener>) {
        let listeners = &mut self.replica().state.write().listeners.0;
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    /// The sizes of this silo's copy of the keys. It is not a linearizable read.
    pub fn key_usage(&self) -> Usage {
        self.replica().state.read().keyspace.usage()
    }
}
