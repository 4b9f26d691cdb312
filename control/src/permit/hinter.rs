use std::time::Duration;

use trilease_wire::{Authenticated, RefreshHint, RefreshOutcome};

use super::{Call, Context, Receiver, Task};
use crate::clock::Moment;

/// Rounds come no faster, so more hints would only use up nonces.
const HINT_SPACING: Duration = Duration::from_secs(5);

/// A receipt that takes this long is ignored.
const HINT: Duration = Duration::from_secs(10);

/// Tells the leader that this silo has no grant.
#[derive(Debug, Default)]
pub struct Hinter {
    last: Option<(Authenticated<RefreshHint>, Moment)>,
}

impl Hinter {
    /// The next hint, if one is wanted and allowed.
    pub fn poll(&mut self, receiver: &Receiver, cx: &Context<'_>) -> Option<Call> {
        if self.last.is_some_and(|(_, sent)| cx.now - sent < HINT_SPACING) {
            return None;
        }
        let (leader, hint) = receiver.hint()?;
        let task = cx.registry.begin_hint(leader)?;
        let hint = cx.authenticator.sign(hint(cx.stamp())).ok()?;
        self.last = Some((hint, cx.now));
        Some(Call { task, request: hint.encode() })
    }

    /// Ends the hint's task. Gives its outcome if the reply is authentic and in time.
    pub fn handle_reply(
        &self,
        _settled: Task,
        reply: Option<&[u8]>,
        cx: &Context<'_>,
    ) -> Option<RefreshOutcome> {
        let (hint, _) = self.last.filter(|&(_, sent)| cx.now - sent < HINT)?;
        cx.authenticator.outcome(&hint, reply?)
    }
}
