//! Puts other data or secrets on a silo's machine.

use std::time::Duration;

use trilease_cluster::SiloConfig;
use trilease_wire::Slot;

use crate::machine::{Ailment, Storage, Unsynced};
use crate::scenario::Impostor;
use crate::time::{self, ms};
use crate::world::World;
use crate::{journal, supervisor};

const POLL: Duration = ms(10);

/// Runs an impostor until `end`, then the true silo again, unless the storm is over by then.
pub(super) async fn pose(world: &World, slot: Slot, kind: Impostor, end: Duration) {
    let Some(own) = installed(world, slot) else { return };
    let foreign = supervisor::found(world)[slot.index()].clone();
    let config = match kind {
        Impostor::ForeignKey => SiloConfig { peer_key: foreign.peer_key, ..own.clone() },
        Impostor::ForeignScope => SiloConfig { promise: own.promise / 2, ..own.clone() },
        Impostor::ForeignIncarnation => {
            SiloConfig { incarnation: foreign.incarnation, ..own.clone() }
        }
        Impostor::ForeignCluster => foreign,
        Impostor::Wiped | Impostor::Empty | Impostor::OldCopy => own.clone(),
    };
    let data = match kind {
        Impostor::ForeignKey => None,
        Impostor::Empty => Some(Storage::default()),
        Impostor::OldCopy => match outdated_backup(world, slot, end).await {
            Some(backup) => Some(backup),
            None => return,
        },
        _ => Some(supervisor::fresh_data(world, &config, false).await),
    };
    let true_data = install(world, slot, config, data, Some(kind)).await;
    journal::reach(&format!("impostor {kind:?}"));
    if end < world.storm_end() {
        time::until(end).await;
        install(world, slot, own, true_data, None).await;
    }
}

/// The silo's disk is lost, and at `end` an operator gives it a new one.
pub(super) async fn rejoin(world: &World, slot: Slot, end: Duration) {
    let Some(config) = installed(world, slot) else { return };
    let data = supervisor::fresh_data(world, &config, true).await;
    let replace = async {
        install(world, slot, config, Some(data), None).await;
        time::until(end).await;
    };
    world.machine(slot).afflict(Ailment::Off, replace).await;
    journal::reach("rejoin");
}

/// The silo's configuration, once both peers have seen it run. Until then nothing can tell a wiped
/// silo from a new one.
fn installed(world: &World, slot: Slot) -> Option<SiloConfig> {
    world.seat(slot).config.clone().filter(|_| world.has_been_hot())
}

/// Takes a backup and restarts the silo. Gives the backup once both peers have seen the new start.
async fn outdated_backup(world: &World, slot: Slot, end: Duration) -> Option<Storage> {
    let backup = world.machine(slot).storage.lock().backup();
    halt(world, slot).await;
    while !world.all_hot() && time::now() < end {
        tokio::time::sleep(POLL).await;
    }
    (time::now() < end).then_some(backup)
}

/// Swaps the configuration, and the data if any is given. Returns the data that was taken out.
async fn install(
    world: &World,
    slot: Slot,
    config: SiloConfig,
    data: Option<Storage>,
    impostor: Option<Impostor>,
) -> Option<Storage> {
    halt(world, slot).await;
    let mut seat = world.seat(slot);
    (seat.config, seat.impostor) = (Some(config), impostor);
    data.map(|data| std::mem::replace(&mut *world.machine(slot).storage.lock(), data))
}

/// Returns with no process on the machine. The next one starts after this tick.
async fn halt(world: &World, slot: Slot) {
    let gone = async {
        while world.seat(slot).process.is_some() {
            super::crash(world, slot, Unsynced::Cached);
            tokio::time::sleep(POLL).await;
        }
    };
    world.machine(slot).afflict(Ailment::Off, gone).await;
}
