//! Plays a script against A's coordinator, B's hinter and three receivers.
//!
//! Lines that start with `>` are what happened, and are checked. The others are commands:
//!
//! | command | effect |
//! | --- | --- |
//! | `to MS` | time passes until then |
//! | `stall MS` | time jumps to then, and nothing runs |
//! | `hold SLOT OPERATION`, `release SLOT` | such calls hang, then arrive |
//! | `lose SLOT OPERATION` | the next such call fails at once |
//! | `jitter MS` | later rests draw this much |
//! | `permits` | says what each silo holds |
//!
//! The rest change what some silos know; see [`World::command`].

use std::cell::Cell;
use std::time::Duration;

use trilease_control::clock::Moment;
use trilease_control::permit::*;
use trilease_wire::*;
use uuid::Uuid;

use crate::bench::*;

pub fn play(script: &str) {
    let script: Vec<_> = script.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let mut world = World::new();
    for &line in script.iter().filter(|line| !line.starts_with('>')) {
        world.log.push(line.into());
        world.command(&line.split(' ').collect::<Vec<_>>());
    }
    assert!(world.log == script, "this happened instead:\n{}", world.log.join("\n"));
}

struct World {
    now: Duration,
    situations: [Situation; 3],
    receivers: [Receiver; 3],
    coordinator: Coordinator,
    registry: TaskRegistry,
    hinter: Option<(Hinter, TaskRegistry)>,
    ids: Cell<u128>,
    jitter: u128,
    holding: Vec<(Slot, String)>,
    losing: Vec<(Slot, String)>,
    held: Vec<(Slot, Call)>,
    session: Option<Uuid>,
    drained: bool,
    log: Vec<String>,
}

fn slot(name: &str) -> Slot {
    Slot::ALL["ABC".find(name).unwrap()]
}

fn name(slot: Slot) -> char {
    ['A', 'B', 'C'][slot.index()]
}

/// Lends `$act` a context. Each id leaves the world's jitter as its remainder.
macro_rules! with_context {
    ($world:ident, $registry:expr, $act:expr) => {{
        let new_id = || {
            $world.ids.set($world.ids.get() + 1);
            Uuid::from_u128($world.ids.get() * 501 + $world.jitter)
        };
        $act(&Context {
            now: Moment::ZERO + $world.now,
            wall_ms: stamp(0, $world.now).sent_unix_ms,
            authenticator: &KEY,
            registry: $registry,
            new_id: &new_id,
        })
    }};
}

impl World {
    fn new() -> Self {
        Self {
            now: Duration::ZERO,
            situations: Slot::ALL.map(situation),
            receivers: Slot::ALL.map(receiver),
            coordinator: Coordinator::new(binding(A, 1), SCOPE, situation(A)),
            registry: TaskRegistry::default(),
            hinter: None,
            ids: Cell::new(0),
            jitter: 0,
            holding: Vec::new(),
            losing: Vec::new(),
            held: Vec::new(),
            session: None,
            drained: false,
            log: Vec::new(),
        }
    }

    fn command(&mut self, words: &[&str]) {
        let time = |ms: &str| Duration::from_millis(ms.parse().unwrap());
        match *words {
            ["to", ms] => self.run_until(time(ms)),
            ["stall", ms] => self.now = time(ms),
            ["hold", to, operation] => self.holding.push((slot(to), operation.into())),
            ["lose", to, operation] => self.losing.push((slot(to), operation.into())),
            ["release", to] => {
                self.holding.retain(|held| held.0 != slot(to));
                for (origin, call) in std::mem::take(&mut self.held) {
                    self.deliver(origin, call);
                }
            }
            ["jitter", ms] => self.jitter = ms.parse().unwrap(),
            ["permits"] => {
                let permits = self.receivers.each_ref().map(|receiver| match receiver.permit() {
                    PermitState::Held { until, .. } => (until.as_nanos() / 1_000_000).to_string(),
                    PermitState::Absent(why) => format!("{why:?}"),
                });
                self.log.push(format!("> {}", permits.join(" ")));
            }
            ["hints"] => self.hinter = Some(Default::default()),
            ["hint"] => {
                let status = self.coordinator.handle_hint().status();
                self.say(status.to_string());
            }
            ["stop"] => {
                self.receivers[0].handle_stop();
                self.coordinator.handle_stop(Moment::ZERO + self.now);
            }
            ["drain", at] => self.situations[slot(at).index()].draining = true,
            ["policy", ref at @ ..] => {
                at.iter().for_each(|at| self.situations[slot(at).index()].policy_revision += 1);
            }
            ["term", term] => self.situations[0].leadership = term.parse().ok(),
            ["peer", at, state] => {
                let peer = Peer {
                    binding: binding(slot(at), 1),
                    started: state != "starting",
                    draining: state == "draining",
                };
                self.situations[0].peers[slot(at).index()] = (state != "unlinked").then_some(peer);
            }
            ["restart", "C"] => {
                let peer = Peer { binding: binding(C, 2), started: true, draining: false };
                self.situations[..2].iter_mut().for_each(|it| it.peers[2] = Some(peer));
                self.receivers[2] = Receiver::new(peer.binding, SCOPE, situation(C));
            }
            _ => panic!("unknown command {words:?}"),
        }
        self.coordinator.handle_situation(self.situations[0]);
        for (receiver, situation) in self.receivers.iter_mut().zip(self.situations) {
            receiver.handle_situation(situation);
        }
    }

    fn say(&mut self, what: String) {
        self.log.push(format!("> {} {what}", self.now.as_millis()));
    }

    /// Polls every millisecond, and checks that `poll_timeout` would have woken a driver in time.
    fn run_until(&mut self, end: Duration) {
        self.poll();
        while self.now < end {
            let due = self.coordinator.poll_timeout(&self.registry);
            self.now += Duration::from_millis(1);
            let acted = self.poll();
            assert!(!acted || due.is_some_and(|due| due <= Moment::ZERO + self.now));
        }
    }

    fn poll(&mut self) -> bool {
        let mut acted = false;
        self.receivers.iter_mut().for_each(|receiver| receiver.handle_tick(sample(self.now)));
        while let Some(action) = with_context!(self, &self.registry, |cx| self.coordinator.poll(cx))
        {
            acted = true;
            match action {
                Action::Call(call) => self.deliver(A, call),
                Action::Began { round, .. } => {
                    let renews = self.session.replace(round.session) == Some(round.session);
                    self.say(if renews { "renewal" } else { "activation" }.into());
                }
                Action::Ended { end, .. } => self.say(format!("{end:?}")),
            }
        }
        if let Some((hinter, registry)) = &mut self.hinter
            && let Some(call) =
                with_context!(self, registry, |cx| hinter.poll(&self.receivers[1], cx))
        {
            self.deliver(B, call);
        }
        if !self.drained && self.coordinator.is_drained(Moment::ZERO + self.now) {
            self.drained = true;
            self.say("drained".into());
        }
        acted
    }

    fn deliver(&mut self, origin: Slot, call: Call) {
        let request = Inbound::open(&KEY, origin, &call.request).unwrap();
        let kind = Message::decode(&call.request).unwrap().name().replace("-request", "");
        let key = (call.task.to(), kind);
        if self.holding.contains(&key) {
            return self.held.push((origin, call));
        }
        let lost = self.losing.extract_if(.., |losing| *losing == key).next().is_some();
        let reply = (!lost).then(|| self.answer(key.0, &request));
        let reply = reply.as_deref();
        if origin == A {
            with_context!(self, &self.registry, |cx| {
                self.coordinator.handle_reply(call.task, reply, cx)
            });
        } else if let Some((hinter, registry)) = &self.hinter {
            let outcome =
                with_context!(self, registry, |cx| hinter.handle_reply(call.task, reply, cx));
            self.say(
                outcome.map_or("receipt ignored".into(), |it| format!("receipt {}", it.status())),
            );
        }
    }

    /// Says what a silo answers, unless that is the expected success of a prepare or a grant.
    fn answer(&mut self, at: Slot, request: &Inbound) -> Vec<u8> {
        let (receiver, sample) = (&mut self.receivers[at.index()], sample(self.now));
        let (said, reply) = match request {
            Inbound::Prepare(it) => {
                let outcome = receiver.handle_prepare(it, sample, it.stamp.nonce, &KEY);
                (format!("prepare {}", outcome.status()), KEY.answer(it, outcome))
            }
            Inbound::Grant(it) => {
                let outcome = receiver.handle_grant(it, sample);
                (format!("grant {}", outcome.status()), KEY.answer(it, outcome))
            }
            Inbound::Revoke(it) => {
                let outcome = receiver.handle_revoke(it, sample);
                (
                    format!("revoke {} {}", outcome.status(), outcome.effect()),
                    KEY.answer(it, outcome),
                )
            }
            Inbound::Refresh(it) => {
                let screened = receiver.screen_hint(it, sample);
                let outcome = screened
                    .map_or_else(RefreshOutcome::Refused, |()| self.coordinator.handle_hint());
                return KEY.answer(it, outcome).unwrap();
            }
        };
        if said != "prepare Ready" && said != "grant AcceptedActive" {
            self.say(format!("{} {said}", name(at)));
        }
        reply.unwrap()
    }
}
