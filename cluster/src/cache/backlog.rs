//! The latest changes, kept once for all attached caches, each of which reads at its own pace.

use std::collections::VecDeque;

use trilease_cache::link::Change;
use trilease_wire::Slot;

/// The changes kept: some twenty thousand short ones. A follower that is further behind has long
/// been cold, and starts over with empty caches.
const MAX_BYTES: usize = 2 << 20;

/// The changes sent in one frame, so that a follower's catching up does not delay its promises.
const FRAME_BYTES: usize = 64 << 10;

pub(super) struct Backlog {
    changes: VecDeque<(Slot, Change)>,
    head: u64,
    bytes: usize,
}

impl Backlog {
    pub fn starting_after(head: u64) -> Self {
        Self { changes: VecDeque::new(), head, bytes: 0 }
    }

    /// The serial of the last change.
    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn push(&mut self, origin: Slot, change: Change) {
        self.head += 1;
        self.bytes += change.size();
        self.changes.push_back((origin, change));
        while let Some((_, oldest)) = self.changes.pop_front_if(|_| self.bytes > MAX_BYTES) {
            self.bytes -= oldest.size();
        }
    }

    /// A frame's worth of the changes after `serial`, or `None` if the first is no longer kept.
    pub fn after(&self, serial: u64) -> Option<Vec<(Slot, Change)>> {
        let behind = usize::try_from(self.head.saturating_sub(serial)).ok()?;
        let mut bytes = 0;
        let fits = |(_, change): &&(Slot, Change)| {
            bytes += change.size();
            bytes <= FRAME_BYTES
        };
        let start = self.changes.len().checked_sub(behind)?;
        Some(self.changes.range(start..).take_while(fits).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use trilease_cache::link::Action;

    use super::*;

    #[test]
    fn a_follower_gets_every_change_in_order_or_learns_that_it_cannot() {
        let change = |serial: u64| Change {
            cache: String::new(),
            action: Action::Key(format!("{serial:0width$}", width = 4096 - size_of::<Change>())),
        };
        let mut backlog = Backlog::starting_after(100);
        assert_eq!((backlog.after(99), backlog.after(100)), (None, Some(Vec::new())));
        (101..=1000).for_each(|serial| backlog.push(Slot::ALL[0], change(serial)));
        assert_eq!(backlog.after(1000 - 513), None);
        let frame = backlog.after(1000 - 512).unwrap().into_iter().map(|(_, change)| change);
        assert!(frame.eq((489..489 + 16).map(change)));
        assert_eq!(backlog.after(u64::MAX), Some(Vec::new()));
    }
}
