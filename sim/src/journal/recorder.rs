//! Takes the silos' own `tracing` events into the journal.

use std::cell::RefCell;
use std::fmt;
use std::sync::OnceLock;

use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use trilease_wire::Slot;

use super::Event;
use crate::time;

/// Set once for the process, because `tracing` remembers which call sites nobody wanted.
static PRINTED: OnceLock<Option<Targets>> = OnceLock::new();

struct Watcher {
    /// The live silo whose code is running, if any.
    speaker: Box<dyn Fn() -> Option<Slot>>,
    audit: Box<dyn Fn(&Event)>,
}

thread_local! {
    static WATCHER: RefCell<Option<Watcher>> = const { RefCell::new(None) };
}

/// Prints the journal to standard error as it is written, along with the events that `also` lets
/// through, such as `openraft=info`. It has no effect once a run has begun.
pub fn print_events(also: Targets) {
    install_with(Some(also));
}

pub(crate) fn install() {
    install_with(None);
}

fn install_with(printed: Option<Targets>) {
    PRINTED.get_or_init(|| {
        let subscriber = tracing_subscriber::registry().with(Recorder(printed.clone()));
        tracing::subscriber::set_global_default(subscriber)
            .expect("the simulator needs the process's tracing to itself");
        printed
    });
}

/// Directs this thread's events to the journal and to `audit`, until the guard is dropped.
pub(crate) fn watch(
    speaker: impl Fn() -> Option<Slot> + 'static,
    audit: impl Fn(&Event) + 'static,
) -> impl Drop {
    struct Guard;
    impl Drop for Guard {
        fn drop(&mut self) {
            WATCHER.take();
        }
    }
    WATCHER.set(Some(Watcher { speaker: Box::new(speaker), audit: Box::new(audit) }));
    Guard
}

pub(super) fn echo(event: &Event) {
    if let Some(Some(_)) = PRINTED.get() {
        eprintln!("{event}");
    }
}

struct Recorder(Option<Targets>);

fn is_journaled(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with("trilease") && *metadata.level() <= Level::DEBUG
}

impl<S: Subscriber> Layer<S> for Recorder {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        let asked = |also: &Targets| also.would_enable(metadata.target(), metadata.level());
        let wanted = is_journaled(metadata) || self.0.as_ref().is_some_and(asked);
        if wanted && metadata.is_event() { Interest::always() } else { Interest::never() }
    }

    fn on_event(&self, traced: &tracing::Event<'_>, _: Context<'_, S>) {
        WATCHER.with_borrow(|watcher| {
            let Some(Watcher { speaker, audit }) = watcher else { return };
            let Some(slot) = speaker() else { return };
            let (time, target) = (time::now(), traced.metadata().target());
            let mut event =
                Event { time, slot, target, message: String::new(), fields: Vec::new() };
            traced.record(&mut event);
            if is_journaled(traced.metadata()) {
                audit(&event);
                super::record(event);
            } else {
                echo(&event);
            }
        });
    }
}

impl Visit for Event {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            "slot" if self.target == "trilease::permit" => {}
            name => self.fields.push((name, format!("{value:?}"))),
        }
    }
}
