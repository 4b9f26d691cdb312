use trilease_wire::{Binding, Digest, Serial, Slot, Terms};

/// What the rest of the silo knows that bears on the permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Situation {
    /// The Raft leader, as far as this silo knows.
    pub leader: Option<Slot>,
    /// The term, while this silo leads.
    pub leadership: Option<u64>,
    /// The hash of the policy that this silo has applied.
    pub policy_hash: Digest,
    /// That policy's revision, from 1.
    pub policy_revision: u64,
    /// Whether this silo may read locally: that policy allows it, and no operator has drained it.
    pub local_reads: bool,
    /// Whether this silo's start is complete (promise rule 9).
    pub started: bool,
    /// Whether this silo is about to stop.
    pub draining: bool,
    /// The linked peers, by slot. This silo's own place is `None`.
    pub peers: [Option<Peer>; 3],
}

/// A peer, as its link describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// The run that is at the other end.
    pub binding: Binding,
    /// Whether its start is complete.
    pub started: bool,
    /// Whether it has said that it is about to stop.
    pub draining: bool,
}

impl Situation {
    pub(super) fn terms(&self, scope: Digest) -> Option<Terms> {
        Some(Terms {
            scope,
            policy: self.policy_hash,
            revision: Serial::new(self.policy_revision)?,
        })
    }

    /// The run in `slot`, if that is this silo or a linked peer.
    pub(super) fn binding(&self, own: &Binding, slot: Slot) -> Option<Binding> {
        if slot == own.slot { Some(*own) } else { Some(self.peers[slot.index()]?.binding) }
    }

    /// All three runs, if this silo has started and is linked to both peers.
    pub(super) fn cohort(&self, own: &Binding) -> Option<[Binding; 3]> {
        let [a, b, c] = Slot::ALL.map(|slot| self.binding(own, slot));
        self.started.then_some([a?, b?, c?])
    }

    /// Whether this silo has yet to learn what a coordinator under `terms` already knows.
    pub fn lags(&self, own: &Binding, terms: &Terms) -> bool {
        !self.draining
            && (self.cohort(own).is_none() || self.policy_revision < terms.revision.get())
    }
}
