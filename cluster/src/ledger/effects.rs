//! Events and actions, as one token may use them.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout};
use trilease_ledger::dispatch::{Action, Connector, Dispatching, Instruction, Settlement};
use trilease_ledger::events::{BrokerAddress, Place, Publishing, Run};
use trilease_ledger::{Count, Outcome, Request, ShardName};

use super::{GATHER, LedgerError, LedgerSession};

/// How often a quiet follower is answered anyway, so that it learns when its silo is cut off.
const HEARTBEAT: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, LedgerError>;

impl LedgerSession {
    /// A shard's events in commit order, from `after` or else from now, as they are admitted. The
    /// first run comes at once, and an empty one every five seconds while nothing happens. The
    /// stream ends only with an error; any silo can go on from the last run.
    pub async fn follow(
        &self,
        shard: ShardName,
        after: Option<Place>,
    ) -> Result<impl Stream<Item = Result<Run>> + use<>> {
        let first = self.run(shard.clone(), after).await?;
        let rest = stream::try_unfold(
            (self.clone(), shard, first.through),
            |(session, shard, after)| async move {
                let run = session.next_run(&shard, after).await?;
                let through = run.through;
                Ok(Some((run, (session, shard, through))))
            },
        );
        Ok(stream::iter([Ok(first)]).chain(rest))
    }

    async fn run(&self, shard: ShardName, after: Option<Place>) -> Result<Run> {
        self.read(move |reader| reader.run(&shard, after)).await
    }

    async fn next_run(&self, shard: &ShardName, after: Place) -> Result<Run> {
        let (mut changes, due) = (self.lane().changes(), Instant::now() + HEARTBEAT);
        loop {
            let began = Instant::now();
            let run = self.run(shard.clone(), Some(after)).await?;
            if !run.events.is_empty() || began >= due {
                return Ok(run);
            }
            drop(timeout(due - began, changes.changed()).await);
            sleep_until(began + GATHER).await;
            changes.mark_unchanged();
        }
    }

    /// The broker, and how far each shard has been published.
    pub async fn publishing(&self) -> Result<Publishing> {
        self.read(|reader| reader.publishing()).await
    }

    /// Has every shard published to this broker from its first event on, or to none.
    pub async fn set_broker(&self, broker: Option<BrokerAddress>) -> Result<()> {
        self.request(Request::SetBroker(broker)).await.map(drop)
    }

    /// The connector, and how its work stands.
    pub async fn dispatching(&self) -> Result<Dispatching> {
        self.read(|reader| reader.dispatching()).await
    }

    /// Has each later change of an audited key purged through this connector, or through none.
    pub async fn set_connector(&self, connector: Option<Connector>) -> Result<()> {
        self.request(Request::Dispatch(Instruction::SetConnector(connector))).await.map(drop)
    }

    /// Every unresolved action, oldest first.
    pub async fn actions(&self) -> Result<Vec<Action>> {
        self.read(|reader| reader.actions()).await
    }

    /// Decides what became of an unresolved action.
    pub async fn settle(&self, action: Count, settlement: Settlement) -> Result<Action> {
        match self.request(Request::Dispatch(Instruction::Settle(action, settlement))).await? {
            Outcome::Action(action) => Ok(*action),
            other => unreachable!("{other:?} answers another request"),
        }
    }
}
