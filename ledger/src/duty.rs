//! What the leader's publisher and dispatcher ask of the ledger.

use serde::{Deserialize, Serialize};

use crate::dispatch::EnvelopeBody;
use crate::events::Published;

/// A step that only the current leader may take. No client's request can hold one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Duty {
    /// Notes how far the broker has acknowledged.
    Published(Published),
    /// Turns new changes into actions, and issues envelopes for up to this many.
    Prepare(usize),
    /// The dispatch transaction of O9, for each of these envelopes.
    Dispatch(Vec<EnvelopeBody>),
}
