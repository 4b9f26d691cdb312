//! The publisher and the dispatcher, against a broker and a CDN that fail in every way, while the
//! leader is also crashed at each of their steps. No event may be lost or first delivered out of
//! order, no nonce used twice, and no changed key left unpurged.

mod broker;
mod cdn;
mod outside;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join4};
use futures_util::{StreamExt, TryStreamExt};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use trilease_cluster::{LedgerError, LedgerSession};
use trilease_ledger::dispatch::{Action, ActionState, Connector, DISPATCH_STREAM};
use trilease_ledger::dispatch::{Settlement, Verdict};
use trilease_ledger::events::{BrokerAddress, CloudEvent, Outbox, Place};
use trilease_ledger::{AUDIT_TENANT, Append, AuditContent, Query, ShardName};

use self::outside::Outside;
use super::Workload;
use super::ledger::{any_slot, attempt, audit, insist};
use crate::journal;
use crate::resp::Reply;
use crate::time::{self, ms};
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "effects",
    percent: 12,
    goals: &[
        "events compared",
        "a publisher was fenced",
        "a publication broke off part way",
        "crash before a publication",
        "crash after a publication",
        "crash after a key changed",
        "crash before a purge",
        "crash after a purge",
        "action SETTLED",
        "action PROVEN_NOT_EFFECTED",
        "action UNKNOWN_EFFECT",
        "action COMPENSATING",
        "action OPERATOR_REQUIRED",
    ],
    run: |world, rng| Box::pin(run(world, rng)),
};

/// These replace the audited prefixes, and need the audit tenant to stand still at the end.
const RIVALS: [&str; 2] = ["ledger", "projections"];

const PREFIX: &str = "page:";
const KEYS: [&str; 3] = ["page:a", "page:b", "page:c"];

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    if world.scenario.workloads.iter().any(|name| RIVALS.contains(&name.as_str())) {
        return;
    }
    let outside = Outside::new(Arc::clone(&world), ChaCha8Rng::from_rng(&mut rng));
    tokio::select! {
        biased;
        () = outside.serve() => {}
        () = play(&world, &outside, rng) => {}
    }
}

async fn play(world: &World, outside: &Outside, mut rng: ChaCha8Rng) {
    let mut fork = || ChaCha8Rng::from_rng(&mut rng);
    configure(world, fork()).await;
    let load = join4(
        change_keys(world, outside, fork()),
        append(world, fork()),
        follow(world, fork()),
        operate(world, fork()),
    );
    let (changed, (), followed, ()) = load.await;
    world.recovered().await;

    let mut rng = fork();
    while !work_off(world, &mut rng).await {
        tokio::time::sleep(ms(500)).await;
    }
    let (trail, _) = insist(world, &mut rng, trail).await;
    outside.cdn.lock().judge(&trail, &changed);
    for outbox in published(world, &mut rng).await {
        let shard = ShardName { tenant: Some(outbox.tenant.clone()), shard: outbox.shard };
        let (events, _) =
            insist(world, &mut rng, |it| events(it, shard.clone(), outbox.head)).await;
        outside.broker.lock().judge(&outbox, &events);
        if outbox.tenant == AUDIT_TENANT && !events.starts_with(&followed) {
            journal::fail("a follower's events are not the start of its shard's");
        }
    }
    journal::reach("events compared");
}

async fn configure(world: &World, mut rng: ChaCha8Rng) {
    let status_url = if rng.random_ratio(3, 4) { "https://cdn/{nonce}" } else { "" };
    let connector = Connector {
        status_url: status_url.into(),
        timeout_ms: 1000,
        prefix: PREFIX.into(),
        ..Connector::new("https://cdn/{key}")
    };
    let set = |ledger: LedgerSession| {
        let broker = BrokerAddress { url: "nats://broker".into(), stream: "sim".into() };
        let connector = connector.clone();
        async move {
            let (a, b) = (ledger.set_broker(Some(broker)), ledger.set_connector(Some(connector)));
            let (a, b) = join(a, b).await;
            a.and(b)
        }
    };
    insist(world, &mut rng, set).await;
    while !audit(world, any_slot(&mut rng), PREFIX).await {
        tokio::time::sleep(ms(100)).await;
    }
}

/// Paces a client that stops with the storm, which leaves the calm for catching up.
async fn pace(world: &World, rng: &mut ChaCha8Rng, most_ms: u64) -> bool {
    tokio::time::sleep(ms(rng.random_range(0..most_ms))).await;
    world.pace(rng).await && time::now() < world.storm_end()
}

/// Gives, for each key, when its last acknowledged write began.
async fn change_keys(
    world: &World,
    outside: &Outside,
    mut rng: ChaCha8Rng,
) -> BTreeMap<&'static str, Duration> {
    let mut changed = BTreeMap::new();
    while pace(world, &mut rng, 400).await {
        let (key, began) = (*KEYS.choose(&mut rng).expect("not empty"), time::now());
        let Some(mut connection) = world.connect(any_slot(&mut rng)) else { continue };
        if connection.send(&[format!("INCR {key}")]).await.is_ok()
            && let Ok(Reply::Integer(_)) = connection.receive().await
        {
            changed.insert(key, began);
            // This finds the dispatcher before, between or within its two entries.
            tokio::time::sleep(ms(rng.random_range(0..6) * world.scenario.tick_ms)).await;
            let leader = world.samples.lock().leader();
            if let Some(running) = leader.and_then(|leader| world.running(leader)) {
                outside.ambush(&running.process, "after a key changed");
            }
        }
    }
    changed
}

async fn append(world: &World, mut rng: ChaCha8Rng) {
    let mut head = 0;
    while pace(world, &mut rng, 1500).await {
        let next = head + rng.random_range(1..=4);
        let records = (head..next).map(|at| Append::new(format!("event {at}"), "events", at, ""));
        let append = |ledger: LedgerSession| {
            let records = records.clone().collect();
            async move { ledger.append_all(records).await }
        };
        insist(world, &mut rng, append).await;
        head = next;
        if rng.random_ratio(1, 12) {
            let rotate = |ledger: LedgerSession| async move { ledger.rotate_store_key().await };
            attempt(world, any_slot(&mut rng), rotate).await;
        }
    }
}

/// Follows the audit tenant, going from silo to silo.
async fn follow(world: &World, mut rng: ChaCha8Rng) -> Vec<String> {
    let (mut place, mut seen) = (Place::START, Vec::new());
    while pace(world, &mut rng, 3000).await {
        let follow = |ledger: LedgerSession| async move {
            let shard = ShardName { tenant: Some(AUDIT_TENANT.into()), shard: 0 };
            ledger.follow(shard, Some(place)).await?.take(2).try_collect::<Vec<_>>().await
        };
        match attempt(world, any_slot(&mut rng), follow).await {
            Some(Ok(runs)) => runs.iter().for_each(|run| {
                seen.extend(run.events.iter().map(CloudEvent::to_json));
                place = run.through;
            }),
            Some(Err(error)) => journal::fail(format_args!("a follower was refused: {error}")),
            None => {}
        }
    }
    seen
}

async fn operate(world: &World, mut rng: ChaCha8Rng) {
    while pace(world, &mut rng, 12_000).await {
        work_off(world, &mut rng).await;
    }
}

/// Has whatever is stuck purged anew, as an operator would. Says whether all is resolved.
async fn work_off(world: &World, rng: &mut ChaCha8Rng) -> bool {
    let work = |ledger: LedgerSession| async move {
        let state = ledger.dispatching().await?;
        for Action { action_id, state, .. } in ledger.actions().await? {
            if matches!(state, ActionState::UnknownEffect | ActionState::OperatorRequired) {
                let settlement = Settlement { verdict: Verdict::Compensate, note: None };
                // The provider's word may have resolved it meanwhile.
                drop(ledger.settle(action_id, settlement).await);
            }
        }
        Ok(state.caught_up && state.unresolved.0 == 0)
    };
    insist(world, rng, work).await.0
}

/// Every recorded step of every action.
async fn trail(ledger: LedgerSession) -> Result<Vec<Action>, LedgerError> {
    let (tenant, stream) = (Some(AUDIT_TENANT.into()), Some(DISPATCH_STREAM.into()));
    let (mut query, mut steps) = (Query { tenant, stream, ..Query::default() }, Vec::new());
    loop {
        let page = ledger.records(query.clone()).await?;
        for entry in page.items {
            let content: AuditContent = serde_json::from_slice(&entry.content.0).expect("an audit");
            let action = content.detail.expect("a detail")["action"].take();
            steps.push(serde_json::from_value(action).expect("an action"));
        }
        query.cursor = page.cursor;
        if query.cursor.is_none() {
            return Ok(steps);
        }
    }
}

/// Waits until the ledger says that every shard is published.
async fn published(world: &World, rng: &mut ChaCha8Rng) -> Vec<Outbox> {
    loop {
        let (state, _) = insist(world, rng, |it| async move { it.publishing().await }).await;
        if state.shards.iter().all(|outbox| outbox.published == outbox.head) {
            return state.shards;
        }
        tokio::time::sleep(ms(500)).await;
    }
}

/// A shard's envelopes up to `head`, by way of the paged listing and not of the publisher's read.
async fn events(
    ledger: LedgerSession,
    ShardName { tenant, shard }: ShardName,
    head: Place,
) -> Result<Vec<String>, LedgerError> {
    let (mut query, mut all) =
        (Query { tenant, shard: Some(shard), ..Query::default() }, Vec::new());
    loop {
        let page = ledger.events(query.clone()).await?;
        let events = page.items.into_iter().map(CloudEvent::from);
        all.extend(events.filter(|event| event.place() <= head).map(|event| event.to_json()));
        query.cursor = page.cursor;
        if query.cursor.is_none() {
            return Ok(all);
        }
    }
}
