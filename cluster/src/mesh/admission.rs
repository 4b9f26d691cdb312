//! Whether a peer may take part. Raft is safe only while no voter forgets, so a silo whose data
//! has gone back in time is kept out before any Raft message passes.

use serde::{Deserialize, Serialize};
use trilease_wire::Binding;
use uuid::Uuid;

use crate::Refusal;
use crate::disk::{Durable, Start, Witness};
use crate::raft::{self, RaftId};

/// What each end of a new link says first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub cluster: Uuid,
    pub promise_ms: u64,
    pub binding: Binding,
    pub history: History,
}

/// What a silo's data remembers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    pub current: Witness,
    /// Its latest starts, oldest first.
    pub starts: Vec<Start>,
    pub durable: Durable,
}

/// What a peer has said that it holds on disk.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Acknowledged {
    /// Committed, so never truncated.
    pub committed: u64,
    /// Acknowledged to this silo as leader. Only a later term can truncate it.
    pub appended: Durable,
}

/// Judges a peer's history against what this silo saw of the slot before.
pub(super) fn judge(
    peer: &History,
    seen: Option<Witness>,
    acknowledged: Acknowledged,
    replaced: &[RaftId],
) -> Result<(), Refusal> {
    let Witness { member, node, start } = peer.current;
    if replaced.contains(&member) {
        return Err(Refusal::Replaced);
    }
    let Some(seen) = seen else { return Ok(()) };
    if seen.member != member {
        // Only `rejoin` makes a new member, and a founder can never follow one.
        return if raft::is_founder(member) { Err(Refusal::Replaced) } else { Ok(()) };
    }
    if seen.node != node {
        return Err(Refusal::Wiped);
    }
    if seen.start == start {
        return Ok(());
    }
    let too_long_ago =
        peer.starts.first().is_some_and(|first| first.generation > seen.start.generation);
    if !too_long_ago && !peer.starts.contains(&seen.start) {
        return Err(Refusal::OldGeneration);
    }
    if peer.durable.index < acknowledged.committed || peer.durable < acknowledged.appended {
        return Err(Refusal::ShortLog);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACKNOWLEDGED: Acknowledged =
        Acknowledged { committed: 10, appended: Durable { term: 3, index: 12 } };

    fn start(generation: u32, life: u128) -> Start {
        Start { generation, runtime: Uuid::from_u128(life << 32 | u128::from(generation)) }
    }

    fn history(starts: &[Start], term: u64, index: u64) -> History {
        let current = Witness { member: 1, node: Uuid::max(), start: starts[starts.len() - 1] };
        History { current, starts: starts.to_vec(), durable: Durable { term, index } }
    }

    fn verdict(peer: &History) -> Result<(), Refusal> {
        judge(
            peer,
            Some(Witness { member: 1, node: Uuid::max(), start: start(2, 0) }),
            ACKNOWLEDGED,
            &[5],
        )
    }

    #[test]
    fn a_restart_that_remembers_everything_is_admitted() {
        assert_eq!(verdict(&history(&[start(1, 0), start(2, 0), start(3, 0)], 3, 12)), Ok(()));
        assert_eq!(verdict(&history(&[start(300, 0), start(301, 0)], 3, 12)), Ok(()));
    }

    #[test]
    fn an_old_copy_is_refused_however_often_it_restarts() {
        let starts = [start(1, 0), start(2, 1), start(3, 1), start(4, 1)];
        for count in 1..=4 {
            assert_eq!(verdict(&history(&starts[..count], 9, 99)), Err(Refusal::OldGeneration));
        }
    }

    #[test]
    fn only_a_later_term_excuses_a_shorter_log_and_never_below_the_commit() {
        let starts = [start(2, 0), start(3, 0)];
        let verdicts = [(3, 11), (2, 12), (4, 10), (4, 9)]
            .map(|(term, index)| verdict(&history(&starts, term, index)));
        let short = Err(Refusal::ShortLog);
        assert_eq!(verdicts, [short, short, Ok(()), short]);
    }

    #[test]
    fn a_hello_that_was_overtaken_by_its_own_runtime_is_no_rollback() {
        assert_eq!(verdict(&history(&[start(2, 0)], 1, 1)), Ok(()));
    }

    #[test]
    fn only_a_rejoined_member_may_take_over_a_slot() {
        let fresh = |member| {
            let current = Witness { member, node: Uuid::nil(), start: start(1, 1) };
            verdict(&History { current, ..history(&[start(1, 1)], 0, 0) })
        };
        assert_eq!([1, 9, 5].map(fresh), [Err(Refusal::Wiped), Ok(()), Err(Refusal::Replaced)]);
    }
}
