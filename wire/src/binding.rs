use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::status::Role;
use crate::{SiloAddress, Slot, layout};

/// One run of one silo. No id may be nil.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    /// The silo's place in the cluster.
    pub slot: Slot,
    /// Belongs to the data directory.
    pub node_id: Uuid,
    /// Belongs to the cluster.
    pub incarnation: Uuid,
    /// Where this run listens.
    pub address: SiloAddress,
    /// New at each start.
    pub runtime_id: Uuid,
}

impl Binding {
    pub(crate) fn lower(&self) -> layout::Binding {
        let Self { slot, node_id, incarnation, address: silo_address, runtime_id } = *self;
        let role = Role::Canonical;
        layout::Binding { slot, node_id, incarnation, silo_address, runtime_id, role }
    }

    pub(crate) fn lift(raw: &layout::Binding) -> Self {
        let layout::Binding { slot, node_id, incarnation, silo_address, runtime_id, .. } = *raw;
        Self { slot, node_id, incarnation, address: silo_address, runtime_id }
    }
}
