//! From a consumed nonce to one of the five outcomes (O9). Nothing is ever sent twice: where more
//! is needed, a new action with a new nonce is proposed.

use super::State;
use super::actions::{Call, Desk};
use super::duty::CLUSTER;
use crate::dispatch::{Action, ActionState, Actor, Finding, Instruction, Open, Report};
use crate::dispatch::{Settlement, Stage, Verdict};
use crate::limits::{MAX_FAILURES, MAX_UNRESOLVED};
use crate::refusal::require;
use crate::{Code, Count, Error, Outcome};

/// Compensations have room of their own, so that a full list can still be worked off.
fn can_compensate(desk: &Desk) -> bool {
    desk.unresolved < 2 * MAX_UNRESOLVED
}

impl State {
    pub(super) fn instruct(
        &mut self,
        actor: Actor<'_>,
        instruction: Instruction,
    ) -> Result<Outcome, Error> {
        match instruction {
            Instruction::SetConnector(connector) => {
                self.set_connector(actor, connector).map(|()| Outcome::Done)
            }
            Instruction::Settle(id, settlement) => {
                Ok(Outcome::Action(Box::new(self.decide(actor, id, settlement)?)))
            }
        }
    }

    /// A provider's answer stays true when its asker no longer leads, so no epoch fences this.
    pub(super) fn reconcile(&mut self, reports: Vec<Report>) -> Result<Outcome, Error> {
        let mut desk = self.desk()?;
        for report in reports {
            let awaited = |open: &Open| !open.is_proposed() && open.stage != Stage::Compensating;
            if let Some(open) = self.action(report.action_id.0)?.filter(awaited) {
                self.learn(&mut desk, open, report.finding, &report.reason)?;
            }
        }
        self.put_desk(&desk)?;
        Ok(Outcome::Done)
    }

    fn learn(
        &mut self,
        desk: &mut Desk,
        mut open: Open,
        finding: Finding,
        reason: &str,
    ) -> Result<(), Error> {
        let patient = open.failures + 1 < MAX_FAILURES;
        match (finding, open.stage) {
            (Finding::Effected, _) => drop(self.settle(desk, &open, CLUSTER, reason)?),
            (Finding::NotSent, _) => self.try_again(desk, open, 0, reason)?,
            (Finding::Declined, _) if patient => self.try_again(desk, open, 1, reason)?,
            (Finding::Partial, _) if patient && can_compensate(desk) => {
                open.failures += 1;
                self.compensate(desk, open, CLUSTER, reason)?;
            }
            (_, Stage::OperatorRequired) => {}
            (Finding::Accepted | Finding::Unknown, Stage::Dispatching) => {
                self.hold(open, Stage::UnknownEffect, CLUSTER, reason)?;
            }
            (Finding::Accepted | Finding::Unknown, _) if open.lookups_left != 1 => {
                open.lookups_left = open.lookups_left.saturating_sub(1);
                self.put_action(&open)?;
            }
            _ => drop(self.hold(open, Stage::OperatorRequired, CLUSTER, reason)?),
        }
        Ok(())
    }

    fn decide(
        &mut self,
        actor: Actor<'_>,
        id: Count,
        Settlement { verdict, note }: Settlement,
    ) -> Result<Action, Error> {
        let absent = || Code::NotFound.because(format!("no action {id} is unresolved"));
        let (mut desk, open) = (self.desk()?, self.action(id.0)?.ok_or_else(absent)?);
        require!(
            !matches!(open.stage, Stage::Dispatching | Stage::Compensating),
            NotAdmitted,
            "action {id} is {}, so its outcome is still to come",
            open.action().state
        );
        let (by, reason) = (actor.name(), note.as_deref().unwrap_or("an operator decided"));
        let action = match verdict {
            Verdict::Effected => self.settle(&mut desk, &open, &by, reason)?,
            Verdict::NotEffected => self.give_up(&mut desk, &open, &by, reason)?,
            Verdict::Compensate => {
                require!(can_compensate(&desk), TooLarge, "too many actions are unresolved");
                self.compensate(&mut desk, Open { failures: 0, ..open }, &by, reason)?
            }
        };
        self.put_desk(&desk)?;
        Ok(action)
    }

    /// Also settles what the action made up for.
    fn settle(
        &mut self,
        desk: &mut Desk,
        open: &Open,
        by: &str,
        reason: &str,
    ) -> Result<Action, Error> {
        let mut next = open.compensates;
        let action = self.resolve(desk, open, ActionState::Settled, by, reason)?;
        while let Some(earlier) = next.map(|id| self.action(id)).transpose()?.flatten() {
            let reason = format!("action {} made up for it", open.id);
            self.resolve(desk, &earlier, ActionState::Settled, by, &reason)?;
            next = earlier.compensates;
        }
        Ok(action)
    }

    /// Ends an action that had no effect, with none in its place.
    pub(super) fn give_up(
        &mut self,
        desk: &mut Desk,
        open: &Open,
        by: &str,
        reason: &str,
    ) -> Result<Action, Error> {
        let action = self.resolve(desk, open, ActionState::ProvenNotEffected, by, reason)?;
        if let Some(earlier) = open.compensates.map(|id| self.action(id)).transpose()?.flatten() {
            let reason = format!("action {} did not make up for it", open.id);
            self.hold(earlier, Stage::OperatorRequired, by, &reason)?;
        }
        Ok(action)
    }

    fn try_again(
        &mut self,
        desk: &mut Desk,
        open: Open,
        failed: u8,
        reason: &str,
    ) -> Result<(), Error> {
        self.resolve(desk, &open, ActionState::ProvenNotEffected, CLUSTER, reason)?;
        let Open { id, stream, cause, compensates, failures, .. } = open;
        let reason = format!("action {id} had no effect: {reason}");
        self.propose(
            desk,
            Call { stream, cause, reason, compensates, failures: failures + failed },
        )?;
        Ok(())
    }

    fn compensate(
        &mut self,
        desk: &mut Desk,
        open: Open,
        by: &str,
        reason: &str,
    ) -> Result<Action, Error> {
        let call = Call {
            stream: open.stream.clone(),
            cause: open.cause,
            reason: format!("it makes up for action {}", open.id),
            compensates: Some(open.id),
            failures: open.failures,
        };
        self.propose(desk, call)?;
        self.hold(open, Stage::Compensating, by, reason)
    }
}
