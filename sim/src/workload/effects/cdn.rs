//! A CDN that is slow, forgetful and sometimes wrong-headed, but never lies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::BoxFuture;
use trilease_cluster::effects::Courier;
use trilease_ledger::dispatch::{Action, ActionState, Answer, ProviderRequest};

use super::outside::{Line, Outside};
use crate::journal;
use crate::time::{self, ms};

#[derive(Default)]
pub(super) struct Cdn {
    /// Every nonce that has arrived with a purge.
    arrived: BTreeSet<String>,
    /// What became of a nonce. It never changes.
    fates: BTreeMap<String, Fate>,
    /// By URL, when the last purge that took effect was sent.
    purged: BTreeMap<String, Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Done,
    Partial,
    Failed,
}

impl Cdn {
    fn purge(&mut self, outside: &Outside, request: ProviderRequest, sent: Duration) -> Answer {
        let nonce = request.idempotency_key;
        if !self.arrived.insert(nonce.clone()) {
            journal::fail(format_args!("nonce {nonce} was sent twice"));
        }
        let mishaps =
            [(Fate::Done, 502), (Fate::Partial, 500), (Fate::Failed, 429), (Fate::Failed, 404)];
        let (fate, status) =
            if outside.mishap(4) { mishaps[outside.below(4)] } else { (Fate::Done, 200) };
        if *self.fates.entry(nonce).or_insert(fate) != fate {
            return Answer::Replied(500, Vec::new());
        }
        if fate == Fate::Done {
            let last = self.purged.entry(request.url).or_default();
            *last = sent.max(*last);
        }
        Answer::Replied(status, Vec::new())
    }

    fn look_up(&mut self, outside: &Outside, nonce: String) -> Answer {
        if outside.mishap(3) {
            return Answer::Replied(404, Vec::new());
        }
        let state = match self.fates.entry(nonce).or_insert(Fate::Failed) {
            Fate::Done => "done",
            Fate::Partial => "partial",
            Fate::Failed => "failed",
        };
        Answer::Replied(200, format!(r#"{{"state": "{state}"}}"#).into())
    }

    /// Holds the ledger's account against what happened here.
    pub fn judge(&self, trail: &[Action], changed: &BTreeMap<&str, Duration>) {
        let (mut consumed, mut compensated) = (BTreeSet::new(), BTreeSet::new());
        for action @ Action { nonce, state, .. } in trail {
            journal::reach(&format!("action {state}"));
            let fate = self.fates.get(nonce).copied();
            let truthful = match state {
                ActionState::Dispatching => consumed.insert(nonce),
                ActionState::Compensating => compensated.insert(nonce),
                ActionState::Settled => fate == Some(Fate::Done) || compensated.contains(nonce),
                ActionState::ProvenNotEffected => fate.is_none_or(|fate| fate == Fate::Failed),
                _ => true,
            };
            if !truthful {
                journal::fail(format_args!("the CDN says {fate:?}, and the ledger {action:?}"));
            }
        }
        if let Some(nonce) = self.arrived.iter().find(|nonce| !consumed.contains(nonce)) {
            journal::fail(format_args!("nonce {nonce} was sent with no DISPATCHING record"));
        }
        for (key, at) in changed {
            let url = format!("https://cdn/{}", key.replace(':', "%3A"));
            if self.purged.get(&url).is_none_or(|purged| purged < at) {
                journal::fail(format_args!("{key} was not purged after its change at {at:?}"));
            }
        }
    }
}

impl Courier for Line {
    fn send(&self, request: ProviderRequest) -> BoxFuture<'static, Answer> {
        if self.outside.mishap(12) {
            return Box::pin(async { Answer::NotSent("the CDN is down".into()) });
        }
        let (timeout, sent, asks) =
            (ms(request.timeout_ms.0), time::now(), request.method == "GET");
        let answer = self.call(if asks { "a lookup" } else { "a purge" }, move |outside| {
            let mut cdn = outside.cdn.lock();
            match asks {
                true => cdn.look_up(outside, request.idempotency_key),
                false => cdn.purge(outside, request, sent),
            }
        });
        Box::pin(async move {
            let answer = tokio::time::timeout(timeout, answer).await;
            answer.ok().flatten().unwrap_or(Answer::Lost("no answer".into()))
        })
    }
}
