//! Trilease's signed control messages.

mod slot;

pub use slot::{Slot, UnknownSlot};
