use trilease_wire::{Authenticator, Stamp};
use uuid::Uuid;

use super::{Task, TaskRegistry};
use crate::clock::Moment;

/// A request for the driver to send. The driver keeps `task` until the call really settles.
#[derive(Debug)]
pub struct Call {
    /// The call's place in the registry, which names its target.
    pub task: Task,
    /// The signed bytes.
    pub request: Vec<u8>,
}

/// What a driver lends a state machine that makes calls.
pub struct Context<'a> {
    /// Lease time.
    pub now: Moment,
    /// Wall time in milliseconds since the Unix epoch.
    pub wall_ms: i64,
    /// Signs requests and checks replies.
    pub authenticator: &'a Authenticator,
    /// The silo's one registry.
    pub registry: &'a TaskRegistry,
    /// Draws a random id, never nil.
    pub new_id: &'a dyn Fn() -> Uuid,
}

impl Context<'_> {
    pub(super) fn stamp(&self) -> Stamp {
        Stamp { nonce: (self.new_id)(), sent_unix_ms: self.wall_ms }
    }
}
