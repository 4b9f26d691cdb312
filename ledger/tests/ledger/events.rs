//! O5: events from a place on, their envelopes, the consumer, and the publisher's fence.

use serde_json::{Value, json};
use trilease_ledger::events::*;
use trilease_ledger::*;

use crate::rig::{Rig, admin, code, three_epochs};

fn run(rig: &Rig, after: &str) -> Result<Run, Error> {
    rig.read(|reader| reader.run(&ShardName::default(), Some(after.parse()?)))
}

fn places(run: &Run) -> Vec<String> {
    run.events.iter().map(|event| event.place().to_string()).collect()
}

fn consumer(rig: &Rig) -> Consumer {
    Consumer::new(&rig.heads()[0].chain.ledger_id, DEFAULT_TENANT, 0, Place::START)
}

fn broker(url: &str) -> Request {
    Request::SetBroker(Some(BrokerAddress { url: url.into(), stream: "trilease".into() }))
}

#[test]
fn events_follow_any_place_in_commit_order_across_epochs() {
    let mut rig = three_epochs();
    assert_eq!(places(&run(&rig, "1-0").unwrap()), ["1-1", "1-2", "1-3", "1-4", "3-1", "3-2"]);
    for after in ["1-4", "2-0", "3-0"] {
        assert_eq!(places(&run(&rig, after).unwrap()), ["3-1", "3-2"]);
    }
    for after in ["0-0", "1-5", "2-1", "3-3", "4-0", "1-18446744073709551615", "99999-1"] {
        assert_eq!(code(run(&rig, after)), Code::NotFound, "{after}");
    }
    rig.rotate();
    assert_eq!(run(&rig, "3-2"), Ok(Run { events: vec![], through: "4-0".parse().unwrap() }));

    rig.fill("orders", 501);
    let first = run(&rig, "3-2").unwrap();
    assert_eq!((first.events.len(), first.through.to_string()), (500, "4-500".into()));
    assert_eq!(places(&run(&rig, "4-500").unwrap()), ["4-501"]);
}

#[test]
fn an_event_has_the_same_id_and_bytes_on_every_silo_and_in_every_term() {
    let (first, second) = (three_epochs(), Rig::new());
    for (stamp, command) in first.log.clone() {
        second.ledger.apply(Stamp { term: 9, ..stamp }, [command]).unwrap();
    }
    let bytes =
        |rig| Vec::from_iter(run(rig, "1-0").unwrap().events.iter().map(CloudEvent::to_json));
    assert_eq!(bytes(&first), bytes(&second));

    let envelope: Value = serde_json::from_str(&bytes(&first)[5]).unwrap();
    assert_eq!(envelope["id"], envelope["data"]["eventId"]);
    assert_eq!(envelope["type"], "ledger.record-admitted.v1");
    assert_eq!(envelope["partitionkey"], "default/0/3");
    assert_eq!(envelope["sequence"], "00000000000000000002");
}

#[test]
fn an_envelope_that_disagrees_with_its_data_is_quarantined_and_moves_nothing() {
    let rig = three_epochs();
    let (mut consumer, event) = (consumer(&rig), run(&rig, "1-0").unwrap().events.remove(0));
    let sound: Value = serde_json::from_str(&event.to_json()).unwrap();
    let mut receive = |change: &dyn Fn(&mut Value)| {
        let mut envelope = sound.clone();
        change(&mut envelope);
        consumer.receive(envelope.to_string().as_bytes())
    };
    for name in sound.as_object().unwrap().keys().filter(|name| *name != "data") {
        let verdict = Delivery::Quarantined(Quarantine::Attribute(name.clone()));
        assert_eq!(receive(&|it| it[name] = json!("other")), verdict);
        assert_eq!(receive(&|it| drop(it.as_object_mut().unwrap().remove(name))), verdict);
    }
    for field in ["streamId", "uncovered"] {
        let verdict = receive(&|it| it["data"][field] = json!("other"));
        assert_eq!(verdict, Delivery::Quarantined(Quarantine::Digest));
    }
    for junk in [json!([]), json!({ "data": 1 }), json!("x".repeat(20_000))] {
        let verdict = receive(&|it| *it = junk.clone());
        assert!(matches!(verdict, Delivery::Quarantined(Quarantine::Malformed(_))), "{verdict:?}");
    }
    assert_eq!(receive(&|it| it["traceparent"] = json!("added")), Delivery::Next(event.into()));
}

#[test]
fn an_event_with_the_longest_and_oddest_names_still_opens() {
    let (mut rig, name) = (Rig::new(), "\u{1}".repeat(limits::MAX_NAME));
    rig.set_tenant(&name, TenantSettings::default());
    let (writer, id) = (rig.token(&name, "ann", Role::Writer), Some(name.clone()));
    let append = Append::new("k", &*name, 0, "");
    let append = Append { correlation_id: id.clone(), causation_id: id.clone(), ..append };
    rig.append_all(writer, vec![append]).unwrap();
    let shard = ShardName { tenant: id, shard: 0 };
    let event = rig.read(|reader| reader.run(&shard, Some(Place::START))).unwrap().events.remove(0);
    assert_eq!(CloudEvent::open(event.to_json().as_bytes()), Ok(event));
}

#[test]
fn a_consumer_advances_only_by_the_next_event_of_its_own_shard() {
    let rig = three_epochs();
    let (mut consumer, events) = (consumer(&rig), run(&rig, "1-0").unwrap().events);
    let verdicts = [1, 0, 0, 2, 1, 2, 3, 5, 4, 3].map(|at| {
        match consumer.receive(events[at].to_json().as_bytes()) {
            Delivery::Next(_) => "next",
            Delivery::Duplicate => "again",
            Delivery::Gap(_) => "gap",
            other => panic!("{other:?}"),
        }
    });
    assert_eq!(verdicts.join(" "), "gap next again gap next next next gap next again");

    let audit = ShardName { tenant: Some(AUDIT_TENANT.into()), shard: 0 };
    let foreign = rig.read(|reader| reader.run(&audit, Some(Place::START))).unwrap().events;
    assert_eq!(consumer.receive(foreign[1].to_json().as_bytes()), Delivery::Foreign);
    assert_eq!(consumer.place(), events[4].place());
}

#[test]
fn only_the_current_epoch_notes_progress_and_only_for_the_current_broker() {
    let mut rig = Rig::new();
    rig.fill("orders", 2);
    rig.ask(admin(), broker("nats://one.test")).unwrap();
    let note = |epoch| {
        let places = vec![Place::START, Place { epoch: 1, sequence: 2 }];
        let published = Published { revision: Count(1), places, trouble: None };
        Command::Duty { epoch, duty: Duty::Published(published) }
    };
    let noted = |rig: &Rig| rig.read(|it| it.publishing()).unwrap().shards[1].published.sequence;
    assert_eq!((code(rig.run(note(2))), noted(&rig)), (Code::StaleEpoch, 0));
    rig.run(note(3)).unwrap();
    rig.ask(admin(), broker("nats://one.test")).unwrap();
    assert_eq!(noted(&rig), 2);
    rig.ask(admin(), broker("nats://two.test")).unwrap();
    assert_eq!((code(rig.run(note(3))), noted(&rig)), (Code::StaleEpoch, 0));

    rig.run(Command::Restored { detail: "{}".into() }).unwrap();
    assert_eq!(rig.read(|it| it.publishing()).unwrap().broker, None);
}

#[test]
fn only_an_administrator_names_the_broker_and_never_with_a_password() {
    let mut rig = Rig::new();
    let writer = rig.token(DEFAULT_TENANT, "ann", Role::Writer);
    assert_eq!(code(rig.ask(writer, broker("nats://one.test"))), Code::Forbidden);
    assert_eq!(code(rig.ledger.read(&writer, |it| it.publishing()).1), Code::Forbidden);
    for url in ["", "one.test:4222", "http://one.test", "nats://one.test:99999", "nats://a.test/b"]
    {
        assert_eq!(code(rig.ask(admin(), broker(url))), Code::Invalid, "{url}");
    }
    let refusal = rig.ask(admin(), broker("nats://ann:hunter2@one.test")).unwrap_err().detail;
    assert!(refusal.contains("password") && !refusal.contains("hunter2"));
    rig.ask(admin(), broker("tls://[::1]:4222")).unwrap();
}
