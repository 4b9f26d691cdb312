//! What must hold of a running silo whenever it is looked at.

use std::collections::BTreeMap;

use trilease_cluster::permit::Absence;
use trilease_cluster::{Cold, Status};
use trilease_wire::Slot;

use crate::journal::{self, Aspect, Row, Tone};
use crate::scenario::Impostor;
use crate::world::{Running, World};

/// Far above what the workloads need, and far below what one task for each request or retry gives.
const MAX_TASKS: usize = 1000;
/// Whoever queues a disk job waits for it, so a lane holds a few for each part of the silo.
const MAX_DISK_JOBS: usize = 32;
/// The proposer's limit on operations that await their answer.
const MAX_PENDING_BYTES: usize = 2 * trilease_cluster::MAX_OPERATION_BYTES;

#[derive(Default)]
pub(crate) struct Samples {
    /// The first digest seen at each applied index, and whose it was.
    digests: BTreeMap<u64, (Slot, [u8; 32])>,
    /// The index at which each silo was last compared.
    compared: [Option<u64>; 3],
    leaders: BTreeMap<u64, Slot>,
    /// The highest index that any silo has been free to reveal.
    revealed: u64,
    /// What that was when each silo's process started.
    revealed_at_start: [u64; 3],
}

impl Samples {
    /// The leader of the highest term seen so far.
    pub(crate) fn leader(&self) -> Option<Slot> {
        self.leaders.last_key_value().map(|(_, slot)| *slot)
    }

    pub(crate) fn restart(&mut self, slot: Slot) {
        self.revealed_at_start[slot.index()] = self.revealed;
    }

    /// Why the promise rules hold. Breaking this shows as a wrong answer only if a client is unlucky.
    fn check_freshness(&self, status: &Status) -> Result<(), String> {
        let (applied, revealed) = (status.condition.applied, self.revealed);
        if status.is_hot() && applied < revealed {
            return Err(format!("it is hot at index {applied}, but {revealed} may be revealed"));
        }
        let earlier = self.revealed_at_start[status.slot.index()];
        match status.stable.filter(|stable| *stable < earlier) {
            Some(stable) => Err(format!("it started at index {stable}, below the known {earlier}")),
            None => Ok(()),
        }
    }

    fn note_leader(&mut self, term: u64, leader: Slot) -> Result<(), String> {
        if !self.leaders.contains_key(&term) && self.leader().is_some_and(|last| last != leader) {
            journal::reach("leader change");
        }
        let first = *self.leaders.entry(term).or_insert(leader);
        if first == leader { Ok(()) } else { Err(format!("term {term} has two leaders")) }
    }

    fn compare(&mut self, slot: Slot, (index, digest): (u64, [u8; 32])) -> Result<(), String> {
        let (first, expected) = *self.digests.entry(index).or_insert((slot, digest));
        if first != slot {
            journal::reach("states compared");
        }
        if digest == expected {
            return Ok(());
        }
        Err(format!("its state at index {index} differs from what silo {first} held there"))
    }
}

/// Looks at a silo, from its own host.
pub(crate) fn sample(world: &World, running: &Running, previous: Option<&Status>) -> Status {
    let status = running.silo.status();
    draw(&status);
    let (hot, cold) = previous.map_or((0, 0), |old| (old.local_reads, old.barrier_reads));
    journal::reach_times("hot reads", status.local_reads - hot);
    journal::reach_times("cold reads", status.barrier_reads - cold);
    let checked = check_role(world, running, &status)
        .and_then(|()| check_bounds(running, &status))
        .and_then(|()| check_state(world, running, &status, previous));
    if let Err(fault) = checked {
        journal::fail(format_args!("silo {}: {fault}", status.slot));
    }
    status
}

fn check_role(world: &World, running: &Running, status: &Status) -> Result<(), String> {
    let machine = &running.process.machine;
    if status.is_hot() && running.silo.host().clock.now() >= world.permits.lock().end(status.slot) {
        return Err("it is hot with no grant, after a revoke, or 15 s after a prepare".into());
    }
    if status.condition.cold == Some(Cold::NoPermit(Absence::ClockGuardClosed)) {
        if !machine.clocks.has_stepped() {
            return Err("its clock guard closed, though its wall clock never stepped".into());
        }
        journal::reach("clock guard closed");
    }
    match running.impostor {
        Some(Impostor::ForeignKey) if !status.is_hot() => Ok(()),
        Some(kind) if status.stable.is_some() => Err(format!("it was let in as {kind:?}")),
        _ => Ok(()),
    }
}

fn check_bounds(running: &Running, status: &Status) -> Result<(), String> {
    let (permits, process) = (&status.permits, &running.process);
    let most = |counts: [usize; 3]| counts.into_iter().max().unwrap_or(0);
    // Only the ledger's work is not waited for: a job for each entry that no snapshot covers yet.
    let vitals = running.silo.vitals();
    let unsnapshotted = status.condition.applied.saturating_sub(vitals.snapshot) as usize;
    let ledger_jobs = if vitals.ledger_backlog > 0 { unsnapshotted } else { 0 };
    let bounds = [
        ("RPC tasks", permits.rpc_tasks, 3),
        ("hint tasks", permits.hint_tasks, 1),
        ("nonces of one origin", most(permits.nonces), 128),
        ("control requests of one origin", most(permits.admitted), 4),
        ("failed actors", permits.actor_failures as usize, 0),
        ("bytes of pending writes", status.pending_bytes, MAX_PENDING_BYTES),
        ("queued disk jobs", process.queued_jobs(), MAX_DISK_JOBS + ledger_jobs),
        ("tasks", process.runtime.metrics().num_alive_tasks(), MAX_TASKS),
    ];
    match bounds.into_iter().find(|(_, count, limit)| count > limit) {
        Some((what, count, limit)) => Err(format!("it has {count} {what}, over {limit}")),
        None => Ok(()),
    }
}

fn check_state(
    world: &World,
    running: &Running,
    status: &Status,
    previous: Option<&Status>,
) -> Result<(), String> {
    let (slot, applied) = (status.slot, status.condition.applied);
    if previous.is_some_and(|old| status.stable < old.stable || applied < old.condition.applied) {
        return Err("its stable or applied index moved back".into());
    }
    let mut samples = world.samples.lock();
    samples.check_freshness(status)?;
    // A stalled process is ahead of true time, and can tell nobody until that catches up.
    if !running.process.is_stalled() {
        samples.revealed = samples.revealed.max(status.stable.unwrap_or(0));
    }
    if let Some((term, leader)) = status.term.zip(status.leader) {
        samples.note_leader(term, leader)?;
    }
    if running.impostor.is_none()
        && samples.compared[slot.index()].replace(applied) != Some(applied)
    {
        samples.compare(slot, running.silo.digest())?;
    }
    Ok(())
}

fn draw(status: &Status) {
    let row = |aspect| Row::Silo(status.slot, aspect);
    let state = status.condition.cold.map_or((Tone::Good, "hot"), |why| (Tone::Cold, why.name()));
    journal::show(row(Aspect::State), Some(state));
    let role = if status.leads() { (Tone::Notable, "leader") } else { (Tone::Plain, "follower") };
    journal::show(row(Aspect::Role), status.leader.map(|_| role));
    let held = |left_ms: u64| (left_ms > 0).then_some((Tone::Good, ""));
    journal::show(row(Aspect::Permit), held(status.condition.lease_left_ms));
    for peer in status.slot.peers() {
        journal::show(row(Aspect::PromiseFrom(peer)), held(status.promise_left_ms[peer.index()]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unequal_states_at_one_index_and_two_leaders_in_one_term_fail() {
        let ([a, b, c], mut samples) = (Slot::ALL, Samples::default());
        assert_eq!(samples.compare(a, (7, [1; 32])), Ok(()));
        assert_eq!(samples.compare(b, (7, [1; 32])), Ok(()));
        assert!(samples.compare(c, (7, [2; 32])).is_err());
        assert_eq!(samples.note_leader(3, a), Ok(()));
        assert!(samples.note_leader(3, b).is_err());
    }
}
