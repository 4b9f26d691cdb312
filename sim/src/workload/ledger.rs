//! Appends that are retried through any silo, rotations, and an audited counter. In the end the three
//! chains must be equal and sound, with one receipt and one event for each acknowledged append.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::{join, join_all, join4};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use trilease_cluster::{Appended, LedgerError, LedgerSession, PolicyChange};
use trilease_ledger::{
    AUDIT_TENANT, Append, DEFAULT_TENANT, Line, Query, ShardName, SignedReceipt,
};
use trilease_ledger::{Code, TenantSettings, key_stream, verify};
use trilease_wire::Slot;

use super::Workload;
use crate::journal;
use crate::resp::Reply;
use crate::time::ms;
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "ledger",
    percent: 10,
    goals: &[
        "ledgers compared",
        "ledger copied",
        "an append of unknown outcome was replayed",
        "an append spanned shards",
        "a chain was bridged",
        "audited changes counted",
    ],
    run: |world, rng| Box::pin(run(world, rng)),
};

const SHARDS: u16 = 2;
const STREAMS: [&str; 4] = ["a", "b", "c", "d"];
pub(super) const COUNTER: &str = "audited:counter";

struct Load<'a> {
    world: &'a World,
    /// By record id.
    acknowledged: RefCell<BTreeMap<String, SignedReceipt>>,
    /// For each stream, the highest sequence that any client has been told of.
    revealed: RefCell<BTreeMap<String, u64>>,
}

macro_rules! check {
    ($holds:expr, $($evidence:tt)+) => {
        if !$holds {
            journal::fail(format_args!($($evidence)+));
        }
    };
}

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    let load =
        Load { world: &world, acknowledged: RefCell::default(), revealed: RefCell::default() };
    let mut fork = || ChaCha8Rng::from_rng(&mut rng);
    let settings = TenantSettings { shards: SHARDS, ..TenantSettings::default() };
    let set = |ledger: LedgerSession| {
        let settings = settings.clone();
        async move { ledger.set_tenant(DEFAULT_TENANT.into(), settings).await }
    };
    insist(&world, &mut fork(), set).await;

    let writers = join_all(["ann", "bob"].map(|writer| load.write(writer, fork())));
    let readers = join_all(Slot::ALL.map(|slot| load.watch(slot, fork())));
    let (.., audited) = join4(writers, readers, load.operate(fork()), load.count(fork())).await;
    world.recovered().await;
    if let Err(error) = load.judge(audited).await {
        journal::fail(format_args!("the ledger after the calm: {error}"));
    }
}

pub(super) fn any_slot(rng: &mut ChaCha8Rng) -> Slot {
    *Slot::ALL.choose(rng).expect("there are three")
}

/// Runs an operation in a silo's process. `None` if it gives no answer.
pub(super) async fn attempt<T, F>(
    world: &World,
    slot: Slot,
    operation: impl FnOnce(LedgerSession) -> F,
) -> Option<Result<T, LedgerError>>
where
    T: Send + 'static,
    F: Future<Output = Result<T, LedgerError>> + Send + 'static,
{
    let running = world.worth_asking(slot)?;
    let token = world.seat(slot).config.as_ref()?.administrator_token();
    let process = Arc::clone(&running.process);
    match running.run("ledger client", |silo| operation(silo.ledger(&token))).await? {
        Err(LedgerError::Unavailable(_)) => None,
        Err(LedgerError::Storage(_)) if process.has_met_disk_error() => None,
        answer => Some(answer),
    }
}

/// Makes `prefix` the one that is audited. Says whether that is known to be done.
pub(super) async fn audit(world: &World, slot: Slot, prefix: &str) -> bool {
    let Some(running) = world.worth_asking(slot) else { return false };
    let change = PolicyChange { audited: Some(vec![prefix.into()]), ..PolicyChange::default() };
    let set = running.run("operator", |silo| async move { silo.set_policy(change, "sim").await });
    matches!(set.await, Some(Ok(_)))
}

/// Tries silo after silo until one answers, which must not be with a refusal. Also says whether
/// it took more than one attempt.
pub(super) async fn insist<T, F>(
    world: &World,
    rng: &mut ChaCha8Rng,
    operation: impl Fn(LedgerSession) -> F,
) -> (T, bool)
where
    T: Send + 'static,
    F: Future<Output = Result<T, LedgerError>> + Send + 'static,
{
    let mut retried = false;
    loop {
        match attempt(world, any_slot(rng), &operation).await {
            Some(Ok(answer)) => return (answer, retried),
            Some(Err(error)) => {
                journal::fail(format_args!("the ledger refused a sound request: {error}"))
            }
            None => retried = true,
        }
        tokio::time::sleep(ms(100)).await;
    }
}

impl Load<'_> {
    async fn write(&self, writer: &str, mut rng: ChaCha8Rng) {
        let mut heads = [0; STREAMS.len()];
        while self.world.pace(&mut rng).await {
            let mut records = Vec::new();
            for _ in 0..rng.random_range(1..=3) {
                let at = rng.random_range(0..STREAMS.len());
                let stream = format!("{writer}/{}", STREAMS[at]);
                let key = format!("{stream}/{}", heads[at]);
                records.push(Append::new(&*key, stream, heads[at], &*key));
                heads[at] += 1;
            }
            let append = |ledger: LedgerSession| {
                let records = records.clone();
                async move { ledger.append_all(records).await }
            };
            // Now and then an impatient client sends the same request through a second silo too.
            let second = rng.random_ratio(1, 4).then(|| any_slot(&mut rng));
            let twin = async { attempt(self.world, second?, &append).await };
            let ((first, retried), twin) = join(insist(self.world, &mut rng, &append), twin).await;
            if retried && second.is_none() && first[0].replayed {
                journal::reach("an append of unknown outcome was replayed");
            }
            self.acknowledge(first);
            match twin {
                Some(Ok(twin)) => self.acknowledge(twin),
                Some(Err(error)) => {
                    journal::fail(format_args!("a repeated append was refused: {error}"))
                }
                None => {}
            }
            tokio::time::sleep(ms(rng.random_range(0..60))).await;
        }
    }

    fn acknowledge(&self, batch: Vec<Appended>) {
        let (replayed, shard) =
            (batch[0].replayed, batch[0].signed.receipt.logical_shard_id.clone());
        for Appended { signed, replayed: this } in batch {
            check!(this == replayed, "an append was admitted in part: {signed:?}");
            if signed.receipt.logical_shard_id != shard {
                journal::reach("an append spanned shards");
            }
            self.reveal(&signed.receipt.stream_id, signed.receipt.stream_sequence.0);
            let mut acknowledged = self.acknowledged.borrow_mut();
            let first =
                acknowledged.entry(signed.receipt.record_id.clone()).or_insert(signed.clone());
            check!(*first == signed, "one record has two receipts: {first:?} and {signed:?}");
        }
    }

    fn reveal(&self, stream: &str, sequence: u64) {
        let mut revealed = self.revealed.borrow_mut();
        let highest = revealed.entry(stream.to_owned()).or_default();
        *highest = sequence.max(*highest);
    }

    /// No read may show less than any client was told before it began.
    async fn watch(&self, slot: Slot, mut rng: ChaCha8Rng) {
        while self.world.pace(&mut rng).await {
            let stream = format!("ann/{}", STREAMS.choose(&mut rng).expect("not empty"));
            let floor = self.revealed.borrow().get(&stream).copied().unwrap_or(0);
            let name = stream.clone();
            match attempt(self.world, slot, |ledger| async move { ledger.stream(None, name).await })
                .await
            {
                Some(Ok(head)) => {
                    let seen = head.stream_sequence.0;
                    check!(
                        seen >= floor,
                        "silo {slot} shows stream {stream} at {seen}, after {floor} was revealed"
                    );
                    self.reveal(&stream, seen);
                }
                Some(Err(error)) => {
                    journal::fail(format_args!("silo {slot} refused a read: {error}"))
                }
                None => {}
            }
        }
    }

    async fn operate(&self, mut rng: ChaCha8Rng) {
        while self.world.pace(&mut rng).await {
            let (rotate, shard) = (rng.random_ratio(1, 4), rng.random_range(0..SHARDS));
            let operation = move |ledger: LedgerSession| async move {
                match rotate {
                    true => ledger.rotate_store_key().await.map(drop),
                    false => ledger.checkpoint(ShardName { tenant: None, shard }).await.map(drop),
                }
            };
            match attempt(self.world, any_slot(&mut rng), operation).await {
                Some(Err(LedgerError::Refused(empty))) if empty.code == Code::NotFound => {}
                Some(Err(error)) => journal::fail(format_args!("an operator was refused: {error}")),
                _ => {}
            }
            tokio::time::sleep(ms(rng.random_range(500..2000))).await;
        }
    }

    /// Has a counter audited, then increments it. Says whether it got that far.
    async fn count(&self, mut rng: ChaCha8Rng) -> bool {
        let mut audited = false;
        while self.world.pace(&mut rng).await {
            let slot = any_slot(&mut rng);
            if audited {
                self.redis(slot, "INCR").await;
            } else {
                audited = audit(self.world, slot, COUNTER).await;
            }
            tokio::time::sleep(ms(rng.random_range(0..200))).await;
        }
        audited
    }

    async fn redis(&self, slot: Slot, command: &str) -> Option<Reply> {
        let mut connection = self.world.connect(slot)?;
        connection.send(&[format!("{command} {COUNTER}")]).await.ok()?;
        connection.receive().await.ok()
    }

    /// After the calm, every silo must answer.
    async fn ask<T, F>(
        &self,
        slot: Slot,
        operation: impl FnOnce(LedgerSession) -> F,
    ) -> anyhow::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, LedgerError>> + Send + 'static,
    {
        Ok(attempt(self.world, slot, operation)
            .await
            .ok_or_else(|| anyhow::anyhow!("silo {slot} does not answer"))??)
    }

    async fn judge(&self, audited: bool) -> anyhow::Result<()> {
        let silos: Vec<_> =
            Slot::ALL.into_iter().filter(|slot| self.world.impostor(*slot).is_none()).collect();
        let mut admitted = Vec::new();
        for shard in 0..SHARDS {
            admitted.extend(self.compare(&silos, ShardName { tenant: None, shard }).await?);
        }
        self.compare(&silos, ShardName { tenant: Some(AUDIT_TENANT.into()), shard: 0 }).await?;

        // Each writer insisted until it was answered, so the two sets must be the same.
        admitted.sort_by(|a, b| a.receipt.record_id.cmp(&b.receipt.record_id));
        let acknowledged: Vec<_> = self.acknowledged.take().into_values().collect();
        check!(
            admitted == acknowledged,
            "the {} receipts in the chains are not the {} that were acknowledged",
            admitted.len(),
            acknowledged.len()
        );
        journal::reach("ledgers compared");

        if audited {
            let history = |ledger: LedgerSession| async move {
                ledger.stream(Some(AUDIT_TENANT.into()), key_stream(0, COUNTER.as_bytes())).await
            };
            let changes = self.ask(silos[0], history).await?.stream_sequence.0;
            let value = self.redis(silos[1], "GET").await;
            let expected = if changes == 0 { Reply::Nil } else { Reply::Text(changes.to_string()) };
            check!(
                value.as_ref() == Some(&expected),
                "the counter is {value:?} after {changes} audited changes"
            );
            journal::reach_times("audited changes counted", changes);
        }
        Ok(())
    }

    /// Checks that a shard is sound and the same on every silo, and returns its receipts.
    async fn compare(
        &self,
        silos: &[Slot],
        shard: ShardName,
    ) -> anyhow::Result<Vec<SignedReceipt>> {
        let name = shard.clone();
        let checkpoint = match self
            .ask(silos[0], |ledger| async move { ledger.checkpoint(name).await })
            .await
        {
            Err(error) if matches!(error.downcast_ref::<LedgerError>(), Some(LedgerError::Refused(r)) if r.code == Code::NotFound) =>
            {
                return Ok(Vec::new());
            }
            checkpoint => checkpoint?,
        };
        let mut copies = Vec::new();
        for &slot in silos {
            let shard = shard.clone();
            copies.push(self.ask(slot, |ledger| copy(ledger, shard)).await?);
        }
        check!(copies.iter().all(|copy| *copy == copies[0]), "the silos differ on {shard:?}");
        let (export, events) = &copies[0];
        let key =
            self.ask(silos[0], |ledger| async move { ledger.info().await }).await?.store_keys[0];
        if verify(&export[..], key, Some(&checkpoint))?.chain.chain_epoch.0 > 1 {
            journal::reach("a chain was bridged");
        }
        let mut receipts = Vec::new();
        for line in serde_json::Deserializer::from_slice(export).into_iter::<Line>() {
            if let Line::Entry(entry) = line? {
                receipts.push(SignedReceipt { receipt: entry.receipt, proof: entry.proof });
            }
        }
        let named = receipts.iter().map(|signed| &signed.receipt.canonical_admission_event_id);
        check!(named.eq(events), "{shard:?} does not have one event for each receipt, in order");
        Ok(receipts)
    }
}

/// A shard's export, and the ids of its events.
async fn copy(
    ledger: LedgerSession,
    shard: ShardName,
) -> Result<(Vec<u8>, Vec<String>), LedgerError> {
    let mut query =
        Query { tenant: shard.tenant.clone(), shard: Some(shard.shard), ..Query::default() };
    let (export, mut events) = (ledger.export(shard).await?.try_concat().await?, Vec::new());
    loop {
        let page = ledger.events(query.clone()).await?;
        events.extend(page.items.into_iter().map(|event| event.data.event_id));
        query.cursor = page.cursor;
        if query.cursor.is_none() {
            return Ok((export, events));
        }
    }
}
