//! O9: the dispatch transaction, and reconciliation to each outcome.

use std::future::ready;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use serde_json::Value;
use trilease_ledger::dispatch::*;
use trilease_ledger::limits::*;
use trilease_ledger::*;

use crate::rig::{NOW, Rig, admin, code, store_key};

/// The rig's own term.
const TERM: u64 = 3;

fn connector() -> Connector {
    Connector {
        status_url: "https://cdn.test/status/{nonce}".into(),
        ..Connector::new("https://cdn.test/purge/{key}")
    }
}

fn set(connector: Connector) -> Request {
    Request::Dispatch(Instruction::SetConnector(Some(connector)))
}

fn settle(id: u64, verdict: Verdict) -> Request {
    Request::Dispatch(Instruction::Settle(Count(id), Settlement { verdict, note: None }))
}

fn now<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("nothing here waits"),
    }
}

fn status(code: u16) -> Answer {
    Answer::Replied(code, Vec::new())
}

fn says(state: &str) -> Answer {
    Answer::Replied(200, format!(r#"{{"state": "{state}"}}"#).into())
}

fn timeout() -> Answer {
    Answer::Lost("no answer in time".into())
}

impl Rig {
    /// With a connector, and one changed key.
    fn purging(connector: Connector) -> Self {
        let mut rig = Self::new();
        rig.change(b"before");
        rig.ask(admin(), set(connector)).unwrap();
        rig.change(b"tea");
        rig
    }

    fn change(&mut self, key: &[u8]) {
        let (stream, change, by) = (key_stream(0, key), "write".into(), "ann".into());
        self.run(Command::Audit(Audit { stream, change, by, detail: None })).unwrap();
    }

    /// A duty of the leader of `epoch`, in an entry of `term` that is `late_ms` after the rest.
    fn duty(&self, [epoch, term]: [u64; 2], late_ms: u64, duty: Duty) -> Result<Outcome, Refusal> {
        let index = self.ledger.progress().applied + 1;
        let stamp = Stamp { index, term, time: Time(NOW.0 + index + late_ms) };
        self.ledger.apply(stamp, [Command::Duty { epoch, duty }]).unwrap().remove(0)
    }

    fn prepare_at(&self, term: u64, late_ms: u64) -> Prepared {
        match self.duty([term; 2], late_ms, Duty::Prepare(usize::MAX)) {
            Ok(Outcome::Prepared(prepared)) => prepared,
            other => panic!("{other:?}"),
        }
    }

    fn prepare(&self) -> Vec<EnvelopeBody> {
        self.prepare_at(TERM, 0).envelopes
    }

    fn present_at(
        &self,
        terms: [u64; 2],
        late: u64,
        it: &EnvelopeBody,
    ) -> Result<Cleared, Refusal> {
        match self.duty(terms, late, Duty::Dispatch(vec![it.clone()]))? {
            Outcome::Cleared(mut each) => each.remove(0),
            other => panic!("{other:?}"),
        }
    }

    fn present(&self, envelope: &EnvelopeBody) -> Result<Cleared, Refusal> {
        self.present_at([TERM; 2], 0, envelope)
    }

    /// Sends every action that is due, and gives their URLs.
    fn send(&mut self, answer: Answer) -> Vec<String> {
        let mut urls = Vec::new();
        for envelope in self.prepare() {
            let report = now(self.present(&envelope).unwrap().send(|request| {
                urls.push(request.url);
                ready(answer.clone())
            }));
            self.run(Command::Reconcile(vec![report])).unwrap();
        }
        urls
    }

    fn look_up(&mut self, answer: Answer) {
        let lookups = self.read(|reader| reader.agenda()).unwrap().lookups.into_iter();
        let reports = lookups.filter_map(|lookup| now(lookup.send(|_| ready(answer.clone()))));
        self.run(Command::Reconcile(reports.collect())).unwrap();
    }

    fn unresolved(&self) -> String {
        let actions = self.read(|reader| reader.actions()).unwrap();
        assert_eq!(self.read(|it| it.dispatching()).unwrap().unresolved.0, actions.len() as u64);
        Vec::from_iter(actions.iter().map(|it| format!("{} {}", it.action_id, it.state))).join(", ")
    }

    fn details(&self) -> Vec<Value> {
        let (tenant, stream) = (Some(AUDIT_TENANT.into()), Some(DISPATCH_STREAM.into()));
        let query = Query { tenant, stream, ..Query::default() };
        let entries = self.read(|reader| reader.records(&query, NOW)).unwrap().items;
        let content = |entry: &Entry| serde_json::from_slice::<AuditContent>(&entry.content.0);
        entries.iter().map(|entry| content(entry).unwrap().detail.unwrap()).collect()
    }

    fn trail(&self) -> String {
        let step = |detail: &Value| {
            let action: Action = serde_json::from_value(detail["action"].clone()).unwrap();
            format!("{} {}", action.action_id, action.state)
        };
        Vec::from_iter(self.details().iter().map(step)).join(", ")
    }
}

#[test]
fn dispatching_is_recorded_with_the_signed_envelope_before_there_is_a_request() {
    let rig = Rig::purging(connector());
    let envelope = rig.prepare().remove(0);
    assert_eq!((&*rig.unresolved(), &*rig.trail()), ("1 PROPOSED", ""));
    let cleared = rig.present(&envelope).unwrap();
    now(cleared.send(|request| {
        assert_eq!(rig.trail(), "1 DISPATCHING");
        assert_eq!(request.reference_digest(), envelope.rendered_provider_request_digest);
        assert_eq!(request.idempotency_key, envelope.one_time_dispatch_nonce);
        assert_eq!((request.method, &*request.url), ("POST", "https://cdn.test/purge/tea"));
        ready(status(200))
    }));

    let detail = rig.details().remove(0);
    assert_eq!(detail["envelope"].as_object().unwrap().len(), 13);
    let mut signed: SignedEnvelope = serde_json::from_value(detail).unwrap();
    assert_eq!(signed.envelope.body, envelope);
    signed.verify(&store_key(1)).unwrap();
    signed.envelope.body.expires_at.0 += 1;
    assert_eq!(code(signed.verify(&store_key(1))), Code::ProofTargetMismatch);
}

#[test]
fn two_workers_never_both_consume_a_nonce() {
    let mut rig = Rig::purging(connector());
    let envelope = rig.prepare().remove(0);
    let twice = Duty::Dispatch(vec![envelope.clone(); 2]);
    let Ok(Outcome::Cleared(each)) = rig.duty([TERM; 2], 0, twice) else { panic!() };
    assert_eq!((each[0].is_ok(), code(each[1].clone())), (true, Code::Equivocation));

    rig.ledger.flush().unwrap();
    rig = Rig::on(rig.disk.after_crash());
    assert_eq!(code(rig.present(&envelope)), Code::Equivocation);
    assert_eq!(rig.prepare_at(TERM + 1, 0).envelopes, []);
    rig.ask(admin(), settle(1, Verdict::NotEffected)).unwrap();
    assert_eq!(code(rig.present(&envelope)), Code::Equivocation);
    assert_eq!(rig.trail(), "1 DISPATCHING, 1 UNKNOWN_EFFECT, 1 PROVEN_NOT_EFFECTED");
}

#[test]
fn an_envelope_that_differs_in_any_field_is_refused_and_consumes_nothing() {
    let rig = Rig::purging(connector());
    let envelope = rig.prepare().remove(0);
    let fields = serde_json::to_value(&envelope).unwrap();
    for name in fields.as_object().unwrap().keys() {
        let others = ["7".into(), Digest::of(b"").to_string(), Time(NOW.0 * 2).to_string()];
        let altered = others.into_iter().find_map(|other| {
            let mut fields = fields.clone();
            fields[name] = other.into();
            serde_json::from_value(fields).ok()
        });
        assert!(rig.present(&altered.unwrap()).is_err(), "{name}");
    }
    assert_eq!(rig.trail(), "");
    rig.present(&envelope).unwrap();
}

#[test]
fn every_precondition_must_still_hold_at_the_dispatch() {
    let refused =
        |cause: &str, spoil: &dyn Fn(&mut Rig, &EnvelopeBody) -> Result<Cleared, Refusal>| {
            let mut rig = Rig::purging(connector());
            let envelope = rig.prepare().remove(0);
            let refusal = spoil(&mut rig, &envelope).unwrap_err();
            assert!(refusal.detail.contains(cause), "{refusal} does not say {cause:?}");
        };
    for (cause, changed) in [
        ("policy no longer", Connector { prefix: "x".into(), ..connector() }),
        ("policy decision", Connector { prefix: "t".into(), ..connector() }),
        ("confirmation", Connector::new("https://other.test/{key}")),
    ] {
        refused(cause, &|rig, it| rig.ask(admin(), set(changed.clone())).and(rig.present(it)));
    }
    let remove = Request::Dispatch(Instruction::SetConnector(None));
    refused("no connector", &|rig, it| rig.ask(admin(), remove.clone()).and(rig.present(it)));
    refused("reservation", &|rig, it| {
        rig.prepare();
        rig.present(it)
    });
    refused("epoch is now 4", &|rig, it| rig.present_at([TERM, TERM + 1], 0, it));
    refused("epoch has ended", &|rig, it| rig.present_at([TERM + 1; 2], 0, it));
    refused("expired", &|rig, it| rig.present_at([TERM; 2], ENVELOPE_LIFE_MS, it));
    refused("no longer an administrator", &|rig, it| {
        let id = rig.read(|reader| Ok(reader.tokens()?)).unwrap().remove(0).token_id;
        let heir = rig.token(DEFAULT_TENANT, "heir", Role::Administrator);
        rig.ask(heir, Request::RevokeToken { id }).unwrap();
        assert!(rig.ledger.read(&heir, |it| it.dispatching()).1.unwrap().blocked.is_some());
        assert_eq!(rig.prepare(), []);
        rig.present(it)
    });
}

#[test]
fn a_principal_without_the_action_type_is_refused_before_policy() {
    let mut rig = Rig::purging(connector());
    for role in [Role::Reader, Role::Writer] {
        let token = rig.token(DEFAULT_TENANT, "admin", role);
        // An administrator would be told that these are invalid and absent.
        for request in [set(connector()), set(Connector::default()), settle(9, Verdict::Effected)] {
            let refusal = rig.ask(token, request).unwrap_err();
            assert!(refusal.code == Code::Forbidden && refusal.detail.contains("action type"));
        }
        assert_eq!(code(rig.ledger.read(&token, |reader| reader.actions()).1), Code::Forbidden);
    }
}

#[test]
fn each_answer_leads_to_its_outcome() {
    for (answer, outcome, unresolved) in [
        (status(204), "SETTLED", ""),
        (Answer::NotSent("refused".into()), "PROVEN_NOT_EFFECTED", "2 PROPOSED"),
        (status(429), "PROVEN_NOT_EFFECTED", "2 PROPOSED"),
        (status(202), "UNKNOWN_EFFECT", "1 UNKNOWN_EFFECT"),
        (status(503), "UNKNOWN_EFFECT", "1 UNKNOWN_EFFECT"),
        (status(302), "OPERATOR_REQUIRED", "1 OPERATOR_REQUIRED"),
        (status(404), "OPERATOR_REQUIRED", "1 OPERATOR_REQUIRED"),
    ] {
        let mut rig = Rig::purging(connector());
        rig.send(answer);
        assert_eq!(rig.trail(), format!("1 DISPATCHING, 1 {outcome}"));
        assert_eq!(rig.unresolved(), unresolved);
    }
}

#[test]
fn a_timeout_is_an_unknown_effect_and_is_never_sent_again() {
    let mut rig = Rig::purging(Connector { status_url: String::new(), ..connector() });
    rig.send(timeout());
    assert_eq!(rig.send(status(200)), [""; 0]);
    let idle = Agenda { connected: true, ..Agenda::default() };
    assert_eq!(rig.read(|reader| reader.agenda()), Ok(idle));
    assert_eq!(rig.trail(), "1 DISPATCHING, 1 UNKNOWN_EFFECT");
}

#[test]
fn the_providers_word_resolves_an_unknown_effect_and_its_silence_does_not() {
    let compensated = "1 COMPENSATING, 2 DISPATCHING, 2 SETTLED, 1 SETTLED";
    for (answer, times, rest) in [
        (says("done"), 1, ", 1 SETTLED"),
        (says("failed"), 1, ", 1 PROVEN_NOT_EFFECTED, 2 DISPATCHING, 2 SETTLED"),
        (says("partial"), 1, &format!(", {compensated}")),
        (status(404), MAX_LOOKUPS - 1, ""),
        (status(404), MAX_LOOKUPS, ", 1 OPERATOR_REQUIRED"),
        (Answer::NotSent("refused".into()), MAX_LOOKUPS, ""),
    ] {
        let mut rig = Rig::purging(connector());
        rig.send(timeout());
        (0..times).for_each(|_| rig.look_up(answer.clone()));
        rig.send(status(200));
        assert_eq!(rig.trail(), format!("1 DISPATCHING, 1 UNKNOWN_EFFECT{rest}"));
    }

    let mut rig = Rig::purging(connector());
    rig.send(timeout());
    let status_url = "https://other.test/{nonce}".into();
    rig.ask(admin(), set(Connector { status_url, ..Connector::new("https://other.test/{key}") }))
        .unwrap();
    rig.look_up(says("failed"));
    assert_eq!(rig.unresolved(), "1 UNKNOWN_EFFECT");
}

#[test]
fn a_provider_that_keeps_declining_needs_an_operator_but_one_that_is_down_does_not() {
    let mut rig = Rig::purging(connector());
    (0..20).for_each(|_| drop(rig.send(Answer::NotSent("refused".into()))));
    assert_eq!(rig.unresolved(), "21 PROPOSED");
    (0..20).for_each(|_| drop(rig.send(status(401))));
    assert_eq!(rig.unresolved(), format!("{} OPERATOR_REQUIRED", 20 + MAX_FAILURES));
}

#[test]
fn an_operator_settles_what_is_unresolved_once() {
    let mut rig = Rig::purging(connector());
    let envelope = rig.prepare().remove(0);
    let late = now(rig.present(&envelope).unwrap().send(|_| ready(status(429))));
    assert_eq!(code(rig.ask(admin(), settle(1, Verdict::Effected))), Code::NotAdmitted);
    rig.prepare_at(TERM + 1, 0);
    rig.ask(admin(), settle(1, Verdict::Compensate)).unwrap();
    assert_eq!(code(rig.ask(admin(), settle(1, Verdict::Compensate))), Code::NotAdmitted);
    rig.run(Command::Reconcile(vec![late])).unwrap();
    assert_eq!(rig.unresolved(), "1 COMPENSATING, 2 PROPOSED");
    rig.send(timeout());
    rig.ask(admin(), settle(2, Verdict::NotEffected)).unwrap();
    assert_eq!(rig.unresolved(), "1 OPERATOR_REQUIRED");
    rig.ask(admin(), settle(1, Verdict::Effected)).unwrap();
    assert_eq!(code(rig.ask(admin(), settle(1, Verdict::Effected))), Code::NotFound);
    assert!(rig.trail().ends_with("1 SETTLED") && rig.unresolved().is_empty());
}

#[test]
fn keys_are_escaped_and_those_that_cannot_be_are_left_to_an_operator() {
    let mut rig = Rig::purging(connector());
    let keys: [&[u8]; 7] =
        ["a/b?c#d é\r\n%{key}".as_bytes(), b"tea", b"..", b"a/../b", b"", b"\xff", b"\xff"];
    keys.into_iter().for_each(|key| rig.change(key));
    let sent = ["tea", "a%2Fb%3Fc%23d%20%C3%A9%0D%0A%25%7Bkey%7D"];
    assert_eq!(rig.send(status(200)), sent.map(|key| format!("https://cdn.test/purge/{key}")));
    assert_eq!(rig.unresolved().matches("OPERATOR_REQUIRED").count(), 4);
}

#[test]
fn a_change_after_the_dispatch_gets_an_action_of_its_own() {
    let mut rig = Rig::purging(Connector { prefix: "t".into(), ..connector() });
    let envelope = rig.prepare().remove(0);
    let report = now(rig.present(&envelope).unwrap().send(|_| ready(status(200))));
    rig.change(b"tea");
    rig.change(b"coffee");
    rig.rotate();
    rig.change(b"toast");
    rig.run(Command::Reconcile(vec![report])).unwrap();
    assert_eq!(
        rig.send(status(200)),
        ["tea", "toast"].map(|it| format!("https://cdn.test/purge/{it}"))
    );
}

#[test]
fn a_spent_budget_or_a_full_list_holds_changes_back_and_loses_none() {
    let mut rig = Rig::purging(Connector { per_minute: 3, ..connector() });
    (0..MAX_UNRESOLVED + 1).for_each(|key| rig.change(key.to_string().as_bytes()));
    assert_eq!(rig.send(status(200)).len(), 3);
    for _ in 0..3 {
        assert_eq!(rig.prepare_at(TERM, 0), Prepared { envelopes: vec![], over_budget: true });
    }
    assert_eq!(rig.prepare_at(TERM, 60_000).envelopes.len(), 3);
    assert_eq!(rig.prepare_at(TERM, 0).envelopes, []);

    (0..4).for_each(|key| rig.change(&[b'x', b'0' + key]));
    rig.prepare();
    let state = rig.read(|reader| reader.dispatching()).unwrap();
    assert!(!state.caught_up && state.blocked.is_some());
    (4..8).for_each(|id| drop(rig.ask(admin(), settle(id, Verdict::Effected)).unwrap()));
    rig.prepare();
    assert_eq!(rig.read(|reader| reader.actions()).unwrap().pop().unwrap().stream_id, "key:x3");
}

#[test]
fn a_restored_ledger_sends_nothing_that_its_original_may_have_sent() {
    let mut rig = Rig::purging(connector());
    let envelope = rig.prepare().remove(0);
    rig.run(Command::Restored { detail: "{}".into() }).unwrap();
    assert_eq!(rig.read(|reader| reader.dispatching()).unwrap().connector, None);
    rig.ask(admin(), set(connector())).unwrap();
    assert_eq!(code(rig.present(&envelope)), Code::Equivocation);
    assert_eq!((rig.prepare().len(), &*rig.unresolved()), (0, "1 UNKNOWN_EFFECT"));
}

#[test]
fn a_connector_cannot_let_a_key_choose_the_host_or_hold_a_password() {
    let mut rig = Rig::new();
    let urls = [
        "https://{key}.cdn.test/",
        "https://cdn.test{key}",
        "https://cdn.test/purge",
        "https://cdn.test/{key}/{other}",
        "https://cdn.test/#{key}",
        "https://ann:hunter2@cdn.test/{key}",
        "ftp://cdn.test/{key}",
    ];
    let others = [
        Connector { status_url: "https://other.test/{nonce}".into(), ..connector() },
        Connector { credential_header: "Authorization: hunter2".into(), ..connector() },
        Connector { credential_header: "Host".into(), ..connector() },
        Connector { timeout_ms: 0, ..connector() },
        Connector { per_minute: 0, ..connector() },
    ];
    for bad in urls.map(Connector::new).into_iter().chain(others) {
        let refusal = rig.ask(admin(), set(bad.clone())).unwrap_err();
        assert!(refusal.code == Code::Invalid && !refusal.detail.contains("hunter2"), "{bad:?}");
    }
}
