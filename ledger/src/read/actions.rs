//! The connector and its unresolved actions, for operators and for the dispatcher.

use super::Reader;
use crate::dispatch::{Action, Actor, Agenda, Dispatching, Lookup, Open, Stage};
use crate::limits::{MAX_DISPATCH_BATCH, MAX_UNRESOLVED};
use crate::{Count, Error};

impl Reader<'_> {
    /// The connector, and how its work stands.
    pub fn dispatching(&self) -> Result<Dispatching, Error> {
        Actor::of(self.caller)?;
        let desk = self.state.desk()?;
        let blocked = desk.confirmed.as_ref().and_then(|confirmed| {
            let ungranted = confirmed.actor(&self.state.catalog.directory).err();
            ungranted.map(|refusal| refusal.detail).or((desk.unresolved >= MAX_UNRESOLVED).then(
                || format!("no change is taken up while {MAX_UNRESOLVED} actions are unresolved"),
            ))
        });
        let by = desk.confirmed.as_ref().map(|confirmed| Actor::of(&confirmed.by)).transpose()?;
        Ok(Dispatching {
            confirmed_by: by.map(Actor::name),
            blocked,
            caught_up: desk.confirmed.is_none() || desk.seen == self.state.audit_head().0,
            unresolved: Count(desk.unresolved as u64),
            connector: desk.confirmed.map(|confirmed| confirmed.connector),
        })
    }

    /// Every unresolved action, oldest first.
    pub fn actions(&self) -> Result<Vec<Action>, Error> {
        Actor::of(self.caller)?;
        Ok(self.state.actions()?.iter().map(Open::action).collect())
    }

    /// What the dispatcher has to do.
    pub fn agenda(&self) -> Result<Agenda, Error> {
        Actor::of(self.caller)?;
        let (desk, actions) = (self.state.desk()?, self.state.actions()?);
        let mut agenda = Agenda {
            connected: desk.confirmed.is_some(),
            prepare: actions.iter().any(|open| open.stage == Stage::Dispatching),
            lookups: Vec::new(),
        };
        let directory = &self.state.catalog.directory;
        if let Some(confirmed) = desk.confirmed.filter(|it| it.actor(directory).is_ok()) {
            agenda.prepare |= actions.iter().any(Open::is_proposed)
                || (desk.seen != self.state.audit_head().0 && desk.unresolved < MAX_UNRESOLVED);
            let unknown =
                actions.iter().filter(|it| it.stage == Stage::UnknownEffect && it.lookups_left > 0);
            let lookups = unknown.filter_map(|open| {
                let request = confirmed.connector.status(&open.nonce)?;
                Some(Lookup { action_id: Count(open.id), request })
            });
            agenda.lookups = lookups.take(MAX_DISPATCH_BATCH).collect();
        }
        Ok(agenda)
    }
}
