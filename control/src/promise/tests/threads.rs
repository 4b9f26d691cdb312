//! The gate under loom, which tries every interleaving and every reordering that its orderings allow.

use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};
use loom::sync::{Arc, Mutex};
use loom::thread;
use uuid::Uuid;

use crate::clock::Moment;
use crate::promise::{Gate, Holder, Promise, Term};

fn at(ms: u64) -> Moment {
    Moment::from_nanos(ms * 1_000_000)
}

#[test]
fn the_gate_is_open_before_the_published_moment_and_no_longer() {
    loom::model(|| {
        let gate = Gate::default();
        assert!(!gate.is_open_at(Moment::ZERO));
        gate.publish(at(500));
        assert!(gate.is_open_at(Moment::from_nanos(at(500).as_nanos() - 1)));
        assert!(!gate.is_open_at(at(500)));
        gate.close();
        assert!(!gate.is_open_at(Moment::ZERO));
    });
}

#[test]
fn rule_4_a_reader_that_sees_a_deadline_sees_data_at_its_floor() {
    static OPEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    loom::model(|| {
        // The promise with floor 0 ends at 500 ms, the one with floor 1 at 600 ms.
        let mut holder = Holder::<1>::new(Term::default(), Uuid::nil());
        let [older, newer] = [0, 1].map(|floor| {
            let ask = holder.poll_ask(0, at(100 * floor)).unwrap();
            Promise { runtime: ask.runtime, number: ask.number, floor }
        });
        holder.handle_promise(0, older);
        let shared = Arc::new((Mutex::new((holder, 0)), Gate::default(), AtomicU64::new(0)));
        let drive = |promise: Option<Promise>| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                let (driver, gate, data) = &*shared;
                if promise.is_none() {
                    data.store(1, Relaxed);
                }
                let (holder, applied) = &mut *driver.lock().unwrap();
                match promise {
                    Some(promise) => holder.handle_promise(0, promise),
                    None => *applied = 1,
                }
                gate.publish(holder.usable_until(*applied));
            })
        };
        let threads = [drive(Some(newer)), drive(None)];
        let (_, gate, data) = &*shared;
        if gate.is_open_at(at(550)) {
            OPEN.store(true, Relaxed);
            assert_eq!(data.load(Relaxed), 1);
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(gate.hot_until(), at(600));
    });
    assert!(OPEN.load(Relaxed), "no interleaving found the gate open");
}
