use trilease_wire::{Authenticated, Request, Slot, Stamp};

use super::{Call, Context};
use crate::clock::Moment;

/// One step of a round: a request to each of up to three silos, under one deadline.
pub struct Fanout<Q: Request> {
    legs: [Leg<Q>; 3],
    deadline: Moment,
}

enum Leg<Q: Request> {
    /// Waiting for its place in the registry.
    Unsent(Authenticated<Q>),
    Sent(Authenticated<Q>),
    Over(Option<Q::Outcome>),
}

impl<Q: Request> Fanout<Q> {
    pub fn new(
        cx: &Context<'_>,
        deadline: Moment,
        request: impl Fn(Slot, Stamp) -> Option<Q>,
    ) -> Self {
        let legs = Slot::ALL.map(|slot| {
            let signed = request(slot, cx.stamp()).and_then(|it| cx.authenticator.sign(it).ok());
            signed.map_or(Leg::Over(None), Leg::Unsent)
        });
        Self { legs, deadline }
    }

    /// What each silo answered in time.
    pub fn outcomes(&self) -> [Option<Q::Outcome>; 3] {
        self.legs.each_ref().map(|leg| match leg {
            Leg::Over(outcome) => *outcome,
            Leg::Unsent(_) | Leg::Sent(_) => None,
        })
    }
}

/// The part of a [`Fanout`] that does not depend on the kind of request.
pub trait Step {
    fn deadline(&self) -> Moment;
    fn is_over(&self, now: Moment) -> bool;
    fn poll_call(&mut self, cx: &Context<'_>) -> Option<Call>;
    fn handle_reply(&mut self, from: Slot, reply: Option<&[u8]>, cx: &Context<'_>);
}

impl<Q: Request> Step for Fanout<Q> {
    fn deadline(&self) -> Moment {
        self.deadline
    }

    fn is_over(&self, now: Moment) -> bool {
        now >= self.deadline || self.legs.iter().all(|leg| matches!(leg, Leg::Over(_)))
    }

    fn poll_call(&mut self, cx: &Context<'_>) -> Option<Call> {
        Slot::ALL.into_iter().zip(&mut self.legs).find_map(|(slot, leg)| {
            let Leg::Unsent(request) = *leg else { return None };
            let task = cx.registry.begin_rpc(slot)?;
            *leg = Leg::Sent(request);
            Some(Call { task, request: request.encode() })
        })
    }

    // A slot has one call at a time, so what settles while its leg is `Sent` is that leg's call.
    fn handle_reply(&mut self, from: Slot, reply: Option<&[u8]>, cx: &Context<'_>) {
        let leg = &mut self.legs[from.index()];
        if let Leg::Sent(request) = leg {
            let in_time = reply.filter(|_| cx.now < self.deadline);
            *leg = Leg::Over(in_time.and_then(|reply| cx.authenticator.outcome(request, reply)));
        }
    }
}
