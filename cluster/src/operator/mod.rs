//! Operator commands. Each takes a lease from the arbiter and is then submitted to it, both through
//! the log. Nothing else changes the policy, drains a silo or flushes a prefix.

mod desk;
mod duty;
mod order;

use tokio::time::{Instant, timeout_at};
use trilease_ledger::Time;
use trilease_ledger::arbiter::{Disposition, ExecutionState, Lease, Retention};

use self::desk::{Answer, Request};
pub(crate) use self::desk::{Desk, Duties, Petition};
pub(crate) use self::duty::carry_out;
pub use self::order::{Action, ArbiterStatus, Flush, OperatorError, Order, Outcome};
use crate::proposer::DEADLINE;
use crate::{Operation, Policy, PolicyChange, Silo, Unavailable};

/// Well above any lease that the arbiter gives. Even a rejected one is recorded.
const MAX_LEASE_BYTES: usize = 1024;

impl Silo {
    /// Has the arbiter decide on a command, and waits a few seconds for its execution to end. `by`
    /// says who asked, and the caller has checked that they may.
    pub async fn operate(&self, order: &Order, by: &str) -> Result<Outcome, OperatorError> {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let lease = timeout_at(deadline, self.lease(order)).await;
            // After a pause the caller may have moved on, and then the command must not follow.
            let lease = lease.ok().filter(|_| Instant::now() < deadline);
            let lease = lease.ok_or(Unavailable::ClusterDown)??;
            let outcome = self.submit_by(deadline, lease, &order.action, by).await?;
            if !order.deserves_retry(&outcome) {
                return Ok(outcome);
            }
        }
    }

    /// Changes the policy on all three silos, as a run of its own, and gives the result.
    pub async fn set_policy(
        &self,
        change: PolicyChange,
        by: &str,
    ) -> Result<Policy, OperatorError> {
        let outcome = self.operate(&Action::Policy(change).into(), by).await?;
        match outcome.rejection() {
            Some(reason) => Err(OperatorError::Refused(reason)),
            None => Ok(outcome.policy.ok_or(Unavailable::Unknown)?),
        }
    }

    /// The first half of [`Silo::operate`]. A client that takes the halves apart is safe from a
    /// request of its own that is held up on the way, and may repeat the second at will.
    pub async fn lease(&self, order: &Order) -> Result<Lease, OperatorError> {
        order.check().map_err(OperatorError::Invalid)?;
        let (run, retention) = match &order.run {
            Some(run) => (run.clone(), Retention::Long),
            None => (self.host().new_id().to_string(), Retention::Brief),
        };
        match self.petition("", Request::Lease { run, step: order.step_name(), retention }).await {
            Ok(Answer::Lease(lease)) => lease.map_err(OperatorError::Refused),
            // A lease that nobody has seen does nothing.
            Ok(_) | Err(Unavailable::Unknown) => Err(Unavailable::ClusterDown.into()),
            Err(other) => Err(other.into()),
        }
    }

    /// The second half of [`Silo::operate`].
    pub async fn submit(
        &self,
        lease: Lease,
        action: &Action,
        by: &str,
    ) -> Result<Outcome, OperatorError> {
        action.check().map_err(OperatorError::Invalid)?;
        if postcard::experimental::serialized_size(&lease).is_ok_and(|it| it > MAX_LEASE_BYTES) {
            return Err(OperatorError::Invalid("the arbiter gives no lease so long".into()));
        }
        Ok(self.submit_by(Instant::now() + DEADLINE, lease, action, by).await?)
    }

    /// Ends SAFE and begins a new epoch. Otherwise it changes nothing.
    pub async fn arm(&self, by: &str) -> Result<ArbiterStatus, Unavailable> {
        self.petition(by, Request::Arm).await?;
        self.arbiter().await.map_err(|_| Unavailable::Unknown)
    }

    /// How the arbiter is.
    pub async fn arbiter(&self) -> Result<ArbiterStatus, Unavailable> {
        self.admit().await?;
        let public_key = self.replica().ledger.keyring().arbiter_key().public_key();
        self.read_desk(|desk| ArbiterStatus {
            mode: desk.arbiter.mode(),
            clock: desk.arbiter.clock().clone(),
            public_key,
            drained: desk.duties().drained,
            executing: desk.executing(),
        })
        .await
    }

    async fn submit_by(
        &self,
        deadline: Instant,
        lease: Lease,
        action: &Action,
        by: &str,
    ) -> Result<Outcome, Unavailable> {
        let command = action.command(&lease);
        let request = Request::Submit { lease: Box::new(lease), action: action.clone() };
        let answer = timeout_at(deadline, self.petition(by, request)).await;
        let Answer::Decided { mut disposition, replayed, policy } =
            answer.unwrap_or(Err(Unavailable::Unknown))?
        else {
            return Err(Unavailable::Unknown);
        };
        if disposition.execution_state == ExecutionState::Executing {
            let ended = self.await_end(&command.controller_id, &command.command_id);
            disposition = timeout_at(deadline, ended).await.ok().flatten().unwrap_or(disposition);
        }
        if disposition.execution_state == ExecutionState::Completed
            && matches!(action, Action::Flush(flush) if !flush.caches.is_empty())
        {
            let heard = timeout_at(deadline, self.reveal_cache_changes()).await;
            heard.map_err(|_| Unavailable::Unknown)?;
        }
        let key = self.replica().ledger.keyring().arbiter_key();
        let now = Time(self.host().wall_ms().unsigned_abs());
        Ok(Outcome {
            command: command.sign_at(&key, now),
            disposition: disposition.sign_at(&key, now),
            replayed,
            policy: matches!(action, Action::Policy(_)).then_some(policy),
        })
    }

    async fn await_end(&self, run: &str, step: &str) -> Option<Disposition> {
        let mut duties = self.replica().duties.subscribe();
        loop {
            let now = self.read_desk(|desk| desk.arbiter.disposition(run, step)).await.ok()??;
            if now.execution_state != ExecutionState::Executing {
                return Some(now);
            }
            duties.changed().await.ok()?;
        }
    }

    async fn read_desk<T>(&self, read: impl FnOnce(&Desk) -> T) -> Result<T, Unavailable> {
        let (value, index) = {
            let state = self.replica().state.read();
            (read(&state.desk), state.applied)
        };
        self.reveal(index).await.map(|()| value)
    }

    async fn petition(&self, by: &str, request: Request) -> Result<Answer, Unavailable> {
        let (cluster, nonce) = (self.replica().cluster, self.host().new_id());
        let petition = Box::new(Petition { cluster, nonce, by: by.into(), request });
        let applied = self.propose(Operation::Operator(petition)).await?.await?;
        serde_json::from_slice(&applied.reply).map_err(|_| Unavailable::Unknown)
    }
}
