//! After the storm, all three silos must turn hot by themselves.

use std::time::Duration;

use trilease_cluster::Cold;
use trilease_cluster::permit::Absence;
use trilease_wire::Slot;

use crate::journal;
use crate::time::{self, ms};
use crate::world::{CALM, World};

/// Control messages are fresh for 30 s, less the time that they travel.
const MAX_SKEW: Duration = ms(29_900);

/// Returns when the calm period is over.
pub(crate) async fn await_recovery(world: &World) {
    let deadline = world.storm_end() + CALM;
    time::until(world.storm_end()).await;
    let mut excuse = None;
    while !world.all_hot() && time::now() < deadline {
        excuse = excuse.or_else(|| find_excuse(world));
        tokio::time::sleep(ms(50)).await;
    }
    if world.all_hot() {
        journal::reach("hot after the storm");
    } else if let Some(excuse) = excuse {
        journal::reach(excuse);
    } else {
        let states = Slot::ALL.map(|slot| world.status(slot).map(|status| status.condition.cold));
        journal::fail(format_args!("not all hot after {CALM:?} of calm: cold for {states:?}"));
    }
    time::until(deadline).await;
}

fn find_excuse(world: &World) -> Option<&'static str> {
    let closed = Some(Cold::NoPermit(Absence::ClockGuardClosed));
    let any = |test: &dyn Fn(Slot) -> bool| Slot::ALL.into_iter().any(test);
    let wall = |slot: Slot| world.machine(slot).clocks.wall(time::now());
    if any(&|slot| world.impostor(slot).is_some()) {
        Some("cold after the storm: a silo is refused")
    } else if any(&|slot| world.status(slot).is_some_and(|it| it.condition.cold == closed)) {
        Some("cold after the storm: a guard is closed")
    } else if any(&|slot| any(&|other| wall(slot).abs_diff(wall(other)) > MAX_SKEW)) {
        Some("cold after the storm: wall clocks differ")
    } else {
        None
    }
}
