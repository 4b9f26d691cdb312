use std::fmt;

use serde::{Deserialize, Serialize};

/// One of the three voters' fixed places in a cluster. It serializes as 0, 1 or 2.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub struct Slot(u8);

/// A number that names no slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no slot {0}: a cluster has slots 0, 1 and 2")]
pub struct UnknownSlot(u8);

impl Slot {
    /// Every slot, in order.
    pub const ALL: [Self; 3] = [Self(0), Self(1), Self(2)];

    /// This slot's place in an array of three.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// The slot at `index`, if that is 0, 1 or 2.
    #[inline]
    pub fn from_index(index: usize) -> Option<Self> {
        Self::ALL.get(index).copied()
    }

    /// The other two slots, in order.
    #[inline]
    pub const fn peers(self) -> [Self; 2] {
        match self.0 {
            0 => [Self(1), Self(2)],
            1 => [Self(0), Self(2)],
            _ => [Self(0), Self(1)],
        }
    }
}

impl From<Slot> for u8 {
    fn from(slot: Slot) -> Self {
        slot.0
    }
}

impl TryFrom<u8> for Slot {
    type Error = UnknownSlot;

    fn try_from(number: u8) -> Result<Self, UnknownSlot> {
        Self::from_index(number.into()).ok_or(UnknownSlot(number))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Slot({})", self.0)
    }
}
