//! Key history is rebuilt, records are erased, and an application's views follow through any silo
//! and restart from their snapshots. In the end every view must equal a replay from genesis, and
//! no file may hold what was erased.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join4;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use trilease_cluster::{LedgerError, LedgerSession};
use trilease_ledger::{AUDIT_TENANT, Additions, Append, Contract, Count};
use trilease_ledger::{Descriptor, Digest, Grant, KeyHistory, Projection, ProjectionStatus, Query};
use trilease_ledger::{Receipt, Record, Role, TenantSettings, Token, View};
use trilease_wire::Slot;

use super::Workload;
use super::ledger::{COUNTER, any_slot, attempt, audit, insist};
use crate::journal;
use crate::time::{self, ms};
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "projections",
    percent: 6,
    goals: &[
        "views compared with a replay",
        "a view was restored",
        "key history was rebuilt",
        "a view became non-reproducible",
        "erased content was looked for",
    ],
    run: |world, rng| Box::pin(run(world, rng)),
};

const TENANT: &str = "views";
const STREAMS: [&str; 4] = ["a", "b", "c", PRIVATE];
/// The stream whose records are erased, and the start of each of their contents.
const PRIVATE: &str = "private";
const SECRET: &str = "to be forgotten";

/// Silos that have recovered get this long to remove erased content.
const ERASURE_TIME: Duration = Duration::from_secs(15);

/// A hash of all contents, which under [`Contract::Merge`] alone does not depend on their order.
#[derive(Clone, Copy)]
struct Checksum {
    contract: Contract,
    reads_private: bool,
}

impl Projection for Checksum {
    type Value = u64;

    fn descriptor(&self) -> Descriptor {
        let (id, code_digest) = ("checksum".into(), Digest::of(&[self.reads_private.into()]));
        Descriptor { id, version: Count(1), code_digest, contract: self.contract }
    }

    fn needs_content(&self, record: &Record) -> bool {
        self.reads_private || record.stream_id != PRIVATE
    }

    fn map(&self, _: &Receipt, content: Option<&[u8]>) -> Result<Additions<u64>, String> {
        let hash = content.into_iter().flatten().fold(1, |hash, byte| mix(hash, (*byte).into()));
        Ok(vec![(Vec::new(), hash)])
    }

    fn combine(&self, held: u64, next: u64) -> u64 {
        if self.contract == Contract::Merge { held.wrapping_add(next) } else { mix(held, next) }
    }
}

fn mix(held: u64, next: u64) -> u64 {
    held.wrapping_mul(31).wrapping_add(next)
}

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    let world = &*world;
    let settings = TenantSettings { shards: 3, ..TenantSettings::default() };
    let grant = Grant { tenant_id: TENANT.into(), principal_id: "app".into(), role: Role::Writer };
    let prepare = |ledger: LedgerSession| {
        let (settings, grant) = (settings.clone(), grant.clone());
        async move {
            ledger.set_tenant(TENANT.into(), settings).await?;
            ledger.issue_token(grant).await
        }
    };
    let token = insist(world, &mut rng, prepare).await.0.token;
    let contract = [Contract::PerShard, Contract::Merge, Contract::Canonical].choose(&mut rng);
    let projection =
        Checksum { contract: *contract.expect("not empty"), reads_private: rng.random() };

    let mut fork = || ChaCha8Rng::from_rng(&mut rng);
    let (erased, mut view, ..) = join4(
        write(world, &token, fork()),
        follow(world, projection, fork()),
        change_keys(world, fork()),
        rebuild(world, fork()),
    )
    .await;
    world.recovered().await;

    for slot in Slot::ALL.into_iter().filter(|slot| world.impostor(*slot).is_none()) {
        let judged = judge(world, slot, (projection, &mut view), erased).await;
        if judged.is_none() {
            journal::fail(format_args!("silo {slot} gives no projection after the calm"));
        }
        if erased {
            look_for_erased(world, slot).await;
        }
    }
}

/// Writes end with the storm, since other workloads need the audit tenant to stand still later.
async fn turn(world: &World, rng: &mut ChaCha8Rng, pause_ms: u64) -> bool {
    tokio::time::sleep(ms(rng.random_range(0..pause_ms))).await;
    world.pace(rng).await && time::now() < world.storm_end()
}

/// Appends, and erases each private record at once. Returns whether there was any.
async fn write(world: &World, token: &Token, mut rng: ChaCha8Rng) -> bool {
    let (mut heads, mut erased) = ([0; STREAMS.len()], false);
    while turn(world, &mut rng, 300).await {
        let at = rng.random_range(0..STREAMS.len());
        let key = format!("{}/{}", STREAMS[at], heads[at]);
        let content = if STREAMS[at] == PRIVATE { format!("{SECRET} {key}") } else { key.clone() };
        let record = Append::new(key, STREAMS[at], heads[at], &*content);
        heads[at] += 1;
        let receipt = loop {
            let (token, record) = (token.clone(), record.clone());
            let Some(running) = world.running(any_slot(&mut rng)) else {
                tokio::time::sleep(ms(100)).await;
                continue;
            };
            let append =
                running.run("app", |silo| async move { silo.ledger(&token).append(record).await });
            match append.await {
                Some(Ok(appended)) => break appended.signed.receipt,
                Some(Err(LedgerError::Refused(refusal))) => journal::fail(refusal),
                _ => {}
            }
            tokio::time::sleep(ms(100)).await;
        };
        if STREAMS[at] == PRIVATE {
            let id = receipt.record_id.parse().expect("a record's id is a UUID");
            insist(world, &mut rng, |it| async move { it.erase(id, "asked".into()).await }).await;
            erased = true;
        }
    }
    erased
}

/// Feeds a view from any silo, and now and then goes back to an earlier snapshot of it.
async fn follow(world: &World, projection: Checksum, mut rng: ChaCha8Rng) -> View<Checksum> {
    let source = |ledger: LedgerSession| async move { ledger.source(Some(TENANT.into())).await };
    let mut view = View::new(projection, insist(world, &mut rng, source).await.0);
    let mut saved = view.snapshot();
    while turn(world, &mut rng, 300).await {
        catch_up(world, any_slot(&mut rng), &mut view).await;
        if rng.random_ratio(1, 3) {
            saved = view.snapshot();
        } else if rng.random_ratio(1, 3) {
            view = View::restore(projection, &saved).expect("it is this view's snapshot");
            journal::reach("a view was restored");
        }
    }
    view
}

/// `None` if the silo did not answer.
async fn catch_up(world: &World, slot: Slot, view: &mut View<impl Projection>) -> Option<()> {
    loop {
        let standing = view.standing().clone();
        let feed =
            attempt(world, slot, |ledger| async move { ledger.feed(standing).await }).await?;
        let feed = feed.map_err(journal::fail).ok()?;
        view.feed(&feed).map_err(journal::fail).ok()?;
        if feed.is_complete() {
            return Some(());
        }
    }
}

async fn change_keys(world: &World, mut rng: ChaCha8Rng) {
    let mut audited = false;
    while turn(world, &mut rng, 200).await {
        let slot = any_slot(&mut rng);
        if !audited {
            audited = audit(world, slot, COUNTER).await;
        } else if let Some(mut connection) = world.connect(slot) {
            let command = ["INCR", "DEL"].choose(&mut rng).expect("not empty");
            let key = rng.random_range(0..3);
            if connection.send(&[format!("{command} {COUNTER}:{key}")]).await.is_ok() {
                drop(connection.receive().await);
            }
        }
    }
}

/// Rebuilds key history, sometimes after a rotation. Each generation must match the one before.
async fn rebuild(world: &World, mut rng: ChaCha8Rng) {
    while turn(world, &mut rng, 2000).await {
        let rotate = rng.random_ratio(1, 4);
        let step = move |ledger: LedgerSession| async move {
            if rotate {
                ledger.rotate_store_key().await?;
            }
            let live = ledger.projection(KeyHistory::ID.into()).await?.generation;
            ledger.rebuild(KeyHistory::ID.into(), Count(live.0 + 1)).await
        };
        match attempt(world, any_slot(&mut rng), step).await {
            Some(Ok(state)) if state.matched_previous == Some(false) => {
                journal::fail(format_args!("a rebuild changed key history: {state:?}"))
            }
            Some(Ok(_)) => journal::reach("key history was rebuilt"),
            Some(Err(error)) => journal::fail(format_args!("a rebuild was refused: {error}")),
            None => {}
        }
    }
}

async fn replay<P: Projection>(
    world: &World,
    slot: Slot,
    projection: P,
    tenant: &'static str,
) -> Option<View<P>> {
    let source = attempt(world, slot, |it| async move { it.source(Some(tenant.into())).await });
    let mut view = View::new(projection, source.await?.ok()?);
    catch_up(world, slot, &mut view).await.map(|()| view)
}

async fn judge(
    world: &World,
    slot: Slot,
    (projection, view): (Checksum, &mut View<Checksum>),
    erased: bool,
) -> Option<()> {
    catch_up(world, slot, view).await?;
    let fresh = replay(world, slot, projection, TENANT).await?;
    let (own, replayed) = (view.standing(), fresh.standing());
    let sound = if erased && projection.reads_private {
        journal::reach("a view became non-reproducible");
        [own.status(), replayed.status()] == [ProjectionStatus::NonReproducibleByPolicy; 2]
    } else {
        own.status() == ProjectionStatus::Active
            && own.checkpoints() == replayed.checkpoints()
            && view.get(b"") == fresh.get(b"")
    };
    if !sound {
        journal::fail(format_args!("silo {slot} replays a view as {replayed:?}, not {own:?}"));
    }

    // Other workloads may still add to the audit tenant, though not to these keys.
    let mut history = replay(world, slot, KeyHistory, AUDIT_TENANT).await?;
    let stored = loop {
        let state = |it: LedgerSession| async move { it.projection(KeyHistory::ID.into()).await };
        let stored = attempt(world, slot, state).await?.ok()?;
        if stored.checkpoints.compare(&history.standing().checkpoints())?.is_eq() {
            break stored;
        }
        catch_up(world, slot, &mut history).await?;
    };
    if (stored.state_digest, stored.status)
        != (history.standing().state_digest(), ProjectionStatus::Active)
    {
        journal::fail(format_args!(
            "silo {slot} has a key history that no replay gives: {stored:?}"
        ));
    }
    let listings = |ledger: LedgerSession| async move {
        let key = format!("{COUNTER}:0");
        let stream = Some(trilease_ledger::key_stream(0, key.as_bytes()));
        let query = Query {
            tenant: Some(AUDIT_TENANT.into()),
            stream,
            limit: Some(10),
            ..Query::default()
        };
        let history = ledger.history(0, key.as_bytes(), query.clone()).await?;
        Ok(history.items == ledger.records(query).await?.items)
    };
    if !attempt(world, slot, listings).await?.ok()? {
        journal::fail(format_args!("silo {slot} lists a history that is not the key's records"));
    }
    journal::reach("views compared with a replay");
    Some(())
}

async fn look_for_erased(world: &World, slot: Slot) {
    let deadline = world.storm_end() + crate::world::CALM + ERASURE_TIME;
    let holder = || world.machine(slot).storage.lock().find(SECRET.as_bytes());
    while let Some(file) = holder() {
        if time::now() > deadline {
            return journal::fail(format_args!(
                "file `{file}` of silo {slot} holds erased content"
            ));
        }
        tokio::time::sleep(ms(1000)).await;
    }
    journal::reach("erased content was looked for");
}
