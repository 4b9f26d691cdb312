//! From a changed key to a consumed nonce (O9).

use std::collections::BTreeSet;

use super::State;
use super::actions::{Call, Desk};
use super::duty::{CLUSTER, cluster};
use crate::dispatch::{Actor, Cleared, Confirmed, Connector, Decision, Envelope, EnvelopeBody};
use crate::dispatch::{Open, Prepared, Reservation, Stage};
use crate::limits::{ENVELOPE_LIFE_MS, MAX_DISPATCH_BATCH, MAX_LOOKUPS, MAX_PAGE, MAX_UNRESOLVED};
use crate::refusal::require;
use crate::row::Position;
use crate::{Code, Error, Reader, Refusal, Time};

const MINUTE_MS: u64 = 60_000;

impl State {
    pub(super) fn set_connector(
        &mut self,
        actor: Actor<'_>,
        connector: Option<Connector>,
    ) -> Result<(), Error> {
        let mut desk = self.desk()?;
        let old = desk.confirmed.as_ref().map(|old| (&old.connector, &old.by));
        if old == connector.as_ref().map(|new| (new, actor.grant())) {
            return Ok(());
        }
        let detail = serde_json::json!({ "connector": connector });
        self.record(actor.grant(), "set-connector", &detail)?;
        // Another provider's word says nothing of what was sent to this one.
        if old.map(|(old, _)| &old.status_url) != connector.as_ref().map(|new| &new.status_url) {
            for open in self.actions()? {
                self.put_action(&Open { lookups_left: 0, ..open })?;
            }
        }
        if old.is_none() {
            desk.seen = self.audit_head().0;
        }
        desk.revision += 1;
        let (by, revision) = (actor.grant().clone(), desk.revision);
        desk.confirmed = connector.map(|connector| Confirmed { connector, by, revision });
        Ok(self.put_desk(&desk)?)
    }

    /// The original may have consumed any nonce that the backup holds.
    pub(super) fn disarm_dispatch(&mut self) -> Result<(), Error> {
        self.set_connector(Actor::of(&cluster())?, None)?;
        for open in self.actions()? {
            if open.is_proposed() || open.stage == Stage::Dispatching {
                self.hold(open, Stage::UnknownEffect, CLUSTER, "it was restored from a backup")?;
            }
        }
        Ok(())
    }

    pub(super) fn prepare(&mut self, most: usize) -> Result<Prepared, Error> {
        let (mut desk, mut actions) = (self.desk()?, self.actions()?);
        // A dispatcher reports on one batch before it prepares the next.
        for open in actions.iter().filter(|open| open.stage == Stage::Dispatching) {
            self.hold(open.clone(), Stage::UnknownEffect, CLUSTER, "its sender was interrupted")?;
        }
        let (directory, confirmed) = (self.catalog.directory.clone(), desk.confirmed.clone());
        let Some((confirmed, Ok(actor))) = confirmed.as_ref().map(|it| (it, it.actor(&directory)))
        else {
            return Ok(Prepared::default());
        };
        self.take_changes(&mut desk, actor, &confirmed.connector, &mut actions)?;
        let mut prepared = Prepared::default();
        for open in actions.into_iter().filter(Open::is_proposed) {
            match confirmed.connector.decide(actor, &open.stream) {
                Decision::Ignore => {
                    self.give_up(&mut desk, &open, CLUSTER, "policy no longer covers the key")?;
                }
                Decision::Unsendable(reason) => {
                    self.hold(open, Stage::OperatorRequired, CLUSTER, reason)?;
                }
                Decision::Purge(_) if prepared.envelopes.len() >= most.min(MAX_DISPATCH_BATCH) => {
                    break;
                }
                Decision::Purge(key) => {
                    let Some(reservation) = self.reserve(&mut desk, &confirmed.connector) else {
                        prepared.over_budget = true;
                        break;
                    };
                    let request = confirmed.connector.purge(key, &open.nonce);
                    let envelope = EnvelopeBody::of(actor, &open, confirmed, reservation, &request);
                    prepared.envelopes.push(envelope);
                    self.put_action(&Open { stage: Stage::Proposed(Some(reservation)), ..open })?;
                }
            }
        }
        self.put_desk(&desk)?;
        Ok(prepared)
    }

    /// Proposes an action for each change that no unsent action covers already.
    fn take_changes(
        &mut self,
        desk: &mut Desk,
        actor: Actor<'_>,
        connector: &Connector,
        actions: &mut Vec<Open>,
    ) -> Result<(), Error> {
        let unsent = actions.iter().filter(|open| {
            open.is_proposed()
                || matches!(connector.decide(actor, &open.stream), Decision::Unsendable(_))
        });
        let mut covered: BTreeSet<_> = unsent.map(|open| open.stream.clone()).collect();
        let (places, through) =
            Reader::new(self, actor.grant()).following(Position(desk.seen), MAX_PAGE)?;
        for at in places {
            let row = self.row(at)?;
            let (stream, cause) = (row.append.stream_id, row.receipt_digest);
            if connector.decide(actor, &stream) != Decision::Ignore && !covered.contains(&stream) {
                if desk.unresolved >= MAX_UNRESOLVED {
                    return Ok(());
                }
                covered.insert(stream.clone());
                let reason = "the key changed".into();
                let call = Call { stream, cause, reason, compensates: None, failures: 0 };
                actions.push(self.propose(desk, call)?);
            }
            desk.seen = at.0;
        }
        desk.seen = through.0;
        Ok(())
    }

    fn reserve(&self, desk: &mut Desk, connector: &Connector) -> Option<Reservation> {
        let stamp = self.catalog.stamp;
        let minute = stamp.time.0 / MINUTE_MS;
        // Stamps that waver around the turn of a minute must not renew the budget each time.
        if minute != desk.minute && minute + 1 != desk.minute {
            (desk.minute, desk.reserved) = (minute, 0);
        }
        (desk.reserved < connector.per_minute).then(|| {
            desk.reserved += 1;
            let expires_at = Time(stamp.time.0.saturating_add(ENVELOPE_LIFE_MS));
            Reservation {
                minute: desk.minute,
                number: desk.reserved,
                epoch: stamp.term,
                expires_at,
            }
        })
    }

    pub(super) fn dispatch(
        &mut self,
        envelopes: &[EnvelopeBody],
    ) -> Result<Vec<Result<Cleared, Refusal>>, Error> {
        let none = || Code::StaleEpoch.because("there is no connector");
        let confirmed = self.desk()?.confirmed.ok_or_else(none)?;
        let directory = self.catalog.directory.clone();
        let actor = confirmed.actor(&directory)?;
        let each = envelopes.iter().map(|envelope| match self.clear(actor, &confirmed, envelope) {
            Ok(cleared) => Ok(Ok(cleared)),
            Err(Error::Refused(refusal)) => Ok(Err(refusal)),
            Err(error) => Err(error),
        });
        each.collect()
    }

    /// The dispatch transaction.
    fn clear(
        &mut self,
        actor: Actor<'_>,
        confirmed: &Confirmed,
        envelope: &EnvelopeBody,
    ) -> Result<Cleared, Error> {
        let (stamp, action_id) = (self.catalog.stamp, envelope.action_id);
        let Some(open @ Open { stage: Stage::Proposed(Some(reservation)), .. }) =
            self.action(action_id.0)?
        else {
            let detail =
                format!("the nonce of action {action_id} is consumed, or was never issued");
            return Err(Code::Equivocation.because(detail).into());
        };
        let Decision::Purge(key) = confirmed.connector.decide(actor, &open.stream) else {
            return Err(Code::NotAdmitted.because("policy no longer allows the action").into());
        };
        let request = confirmed.connector.purge(key, &open.nonce);
        let exact = EnvelopeBody::of(actor, &open, confirmed, reservation, &request);
        envelope.check_against(&exact)?;
        require!(reservation.epoch == stamp.term, StaleEpoch, "the envelope's epoch has ended");
        require!(stamp.time <= reservation.expires_at, StaleEpoch, "the envelope has expired");

        let can_look_up = !confirmed.connector.status_url.is_empty();
        let signed = Envelope::seal(exact)
            .sign_at(&self.keyring.store_key(self.catalog.key_epoch()), stamp.time);
        let lookups_left = if can_look_up { MAX_LOOKUPS } else { 0 };
        self.consume(Open { lookups_left, ..open }, &signed)?;
        Ok(Cleared { action_id, request, can_look_up })
    }
}
