use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use redis::{Connection, RedisError};
use trilease_sim::history::{Access, History, Outcome, Step};
use trilease_wire::Slot;

use super::cluster::connect;
use super::{Cluster, wait_until};

/// The load moves on to new keys after this many operations, which keeps the check quick.
const OPERATIONS_PER_ERA: u64 = 2_000;

/// Short enough that a client of a stuck silo soon tries again.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Leaves a small machine's cores to the silos.
const PAUSE: Duration = Duration::from_millis(2);

/// A reader and a writer at each silo, all on the same few keys, and the history that they see.
///
/// Readers never write, so they go on reading at a silo where writes hang.
pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    history: History,
    operations: AtomicU64,
    /// By slot: the reads, then the writes, that succeeded.
    successes: [[AtomicU64; 2]; 3],
    ending: AtomicBool,
    pause: Duration,
}

impl Load {
    pub fn start(cluster: &Cluster) -> Self {
        Self::paced(cluster, PAUSE)
    }

    /// With this pause between each client's operations.
    pub fn paced(cluster: &Cluster, pause: Duration) -> Self {
        let shared = Arc::new(Shared { pause, ..Shared::default() });
        let roles = Slot::ALL.into_iter().flat_map(|slot| [(slot, false), (slot, true)]);
        let clients = roles.zip(0..).map(|((slot, writes), id)| {
            let (shared, url) = (Arc::clone(&shared), cluster.url(slot));
            thread::spawn(move || shared.run_client(id, &url, slot, writes))
        });
        let load = Self { clients: clients.collect(), shared };
        load.await_progress(&Slot::ALL);
        load
    }

    /// Waits until each of `slots` has served more reads and more writes.
    #[track_caller]
    pub fn await_progress(&self, slots: &[Slot]) {
        let counts = slots.iter().flat_map(|slot| &self.shared.successes[slot.index()]);
        let goals: Vec<_> = counts.map(|count| (count, count.load(SeqCst) + 30)).collect();
        wait_until(&format!("reads and writes at {slots:?}"), || {
            goals.iter().all(|(count, goal)| count.load(SeqCst) >= *goal)
        });
    }

    /// Waits until all three are hot and serving, reads every key at each, and checks the history.
    #[track_caller]
    pub fn finish(mut self, cluster: &Cluster) {
        cluster.await_hot();
        self.await_progress(&Slot::ALL);
        self.shared.ending.store(true, SeqCst);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
        for slot in Slot::ALL {
            let mut connection = cluster.connect(slot);
            for era in 0..=self.shared.operations.load(SeqCst) / OPERATIONS_PER_ERA {
                let steps = keys(era).map(Step::get).to_vec();
                wait_until("a last read", || {
                    self.shared.perform(u32::MAX, steps.clone(), &mut connection).is_ok()
                });
            }
        }
        if let Err(violation) = self.shared.history.check() {
            panic!("{violation}");
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.ending.store(true, SeqCst);
    }
}

fn keys(era: u64) -> [String; 3] {
    ["a", "b", "counter"].map(|name| format!("{name}:{era}"))
}

impl Shared {
    fn run_client(&self, id: u32, url: &str, slot: Slot, writes: bool) {
        let mut random = ChaCha8Rng::seed_from_u64(id.into());
        let mut connection = None;
        while !self.ending.load(SeqCst) {
            thread::sleep(self.pause);
            connection = connection.or_else(|| connect(url, TIMEOUT).ok());
            let Some(open) = &mut connection else { continue };
            let number = self.operations.fetch_add(1, SeqCst);
            let [a, b, counter] = keys(number / OPERATIONS_PER_ERA);
            let steps = match (writes, random.random_range(0..6)) {
                (false, 0..2) => vec![Step::get(a)],
                (false, 2) => vec![Step::get(counter)],
                (false, _) => [a, b, counter].map(Step::get).to_vec(),
                (true, 0..2) => vec![Step::set(a, number as i64)],
                (true, 2) => vec![Step::set(b, number as i64)],
                (true, 3) => vec![Step::new(b, Access::Delete)],
                (true, _) => vec![Step::new(counter, Access::Increment)],
            };
            match self.perform(id, steps, open) {
                Ok(()) => {
                    _ = self.successes[slot.index()][usize::from(writes)].fetch_add(1, SeqCst)
                }
                // A late reply would otherwise be taken for the next request's.
                Err(_) => connection = None,
            }
        }
    }

    fn perform(
        &self,
        id: u32,
        steps: Vec<Step>,
        connection: &mut Connection,
    ) -> Result<(), RedisError> {
        let keys: Vec<_> = steps.iter().map(|step| step.key.clone()).collect();
        let (name, value) = match steps[0].access {
            Access::Get if steps.len() > 1 => ("MGET", None),
            Access::Get => ("GET", None),
            Access::Set(value) => ("SET", Some(value)),
            Access::Delete => ("DEL", None),
            Access::Increment => ("INCR", None),
            other => unreachable!("the load has no {other:?}"),
        };
        let call = self.history.call(id, steps);
        let mut command = redis::cmd(name);
        command.arg(keys).arg(value);
        let answers = match name {
            "MGET" => command.query(connection),
            "SET" => command.exec(connection).map(|()| vec![None]),
            _ => command.query(connection).map(|answer| vec![answer]),
        };
        let outcome = match &answers {
            Ok(answers) => Outcome::Done(answers.clone()),
            Err(error) if error.code() == Some("CLUSTERDOWN") => Outcome::Refused,
            Err(error) if error.code() == Some("UNKNOWN") || error.is_io_error() => {
                Outcome::Unknown
            }
            Err(error) => panic!("{name} got an answer that it never should: {error}"),
        };
        self.history.finish(call, outcome);
        answers.map(drop)
    }
}
