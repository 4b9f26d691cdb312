//! Redis clients on every silo, all at the same few keys.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::timeout;
use trilease_wire::Slot;

use super::Workload;
use crate::history::{Access, Outcome, Step, Value};
use crate::journal;
use crate::resp::{Connection, Reply};
use crate::time::ms;
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "keys",
    percent: 100,
    goals: &["read", "write", "pipeline", "CLUSTERDOWN", "UNKNOWN", "connection lost"],
    run: |world, rng| Box::pin(run(world, rng)),
};

/// Written and read alone and together.
pub(super) const REGISTERS: [&str; 3] = ["a", "b", "c"];
/// Only ever incremented, so that a lost or doubled write stays visible.
const COUNTER: &str = "n";

/// A command waits 5 s for each of a barrier and a reveal.
const PATIENCE: Duration = Duration::from_secs(11);

async fn run(world: Arc<World>, mut rng: ChaCha8Rng) {
    let clients = Slot::ALL.into_iter().flat_map(|slot| [(slot, 1), (slot, 2), (slot, 3)]);
    let clients = clients.map(|(slot, unit)| {
        let client = Client::new(&world, slot, unit);
        tokio::task::spawn_local(client.work(unit == 1, ChaCha8Rng::from_rng(&mut rng)))
    });
    join_all(clients.collect::<Vec<_>>()).await;
    world.recovered().await;
    for slot in Slot::ALL.into_iter().filter(|slot| world.impostor(*slot).is_none()) {
        let keys = [&REGISTERS[..], &[COUNTER]];
        let [registers, counter] = keys.map(|keys| keys.iter().copied().map(Step::get).collect());
        let last = vec![vec![Step::new(COUNTER, Access::Increment)], registers, counter];
        if !Client::new(&world, slot, 1).exchange(last).await {
            journal::fail(format_args!("silo {slot} does not answer after the calm period"));
        }
    }
}

/// The tens digit names a client's silo. No two clients of a run may share a number.
pub(super) fn client_number(slot: Slot, unit: u32) -> u32 {
    10 * slot.index() as u32 + unit
}

/// A Redis client that records what it does in the world's history.
pub(super) struct Client {
    world: Arc<World>,
    slot: Slot,
    number: u32,
    writes: Value,
    connection: Option<Connection>,
}

impl Client {
    pub(super) fn new(world: &Arc<World>, slot: Slot, unit: u32) -> Self {
        let number = client_number(slot, unit);
        Self { world: Arc::clone(world), slot, number, writes: 0, connection: None }
    }

    async fn work(mut self, writes: bool, mut rng: ChaCha8Rng) {
        while self.world.pace(&mut rng).await {
            let depth = if rng.random_ratio(1, 8) { rng.random_range(2..=4) } else { 1 };
            let operations = (0..depth).map(|position| {
                let write = writes && (position == 0 || rng.random());
                if write { self.draw_write(&mut rng) } else { draw_read(&mut rng) }
            });
            let operations = operations.collect();
            if !self.exchange(operations).await {
                tokio::time::sleep(ms(20)).await;
            }
        }
    }

    fn draw_write(&mut self, rng: &mut ChaCha8Rng) -> Vec<Step> {
        self.writes += 1;
        let value = self.writes * 100 + Value::from(self.number);
        let [key, other] = two_registers(rng);
        match rng.random_range(0..10) {
            0..3 => vec![Step::set(key, value)],
            3..5 => vec![Step::set(key, value), Step::set(other, value)],
            5 => vec![Step::new(key, Access::Swap(value))],
            6 => vec![Step::new(key, Access::Delete)],
            7 => vec![Step::new(key, Access::Take)],
            _ => vec![Step::new(COUNTER, Access::Increment)],
        }
    }

    /// Sends the operations as one pipeline. Returns whether all of them succeeded.
    pub(super) async fn exchange(&mut self, operations: Vec<Vec<Step>>) -> bool {
        let history = &self.world.history;
        let Some(mut connection) = self.connection.take().or_else(|| self.world.connect(self.slot))
        else {
            return false;
        };
        let commands: Vec<_> = operations.iter().map(|steps| command(steps)).collect();
        let calls: Vec<_> =
            operations.into_iter().map(|it| history.call(self.number, it)).collect();
        let mut calls = calls.into_iter().zip(&commands);
        let mut succeeded = true;
        let talk = async {
            connection.send(&commands).await?;
            while calls.len() > 0 {
                let reply = connection.receive().await?;
                let Some((call, command)) = calls.next() else { break };
                let outcome = outcome(command, reply);
                succeeded &= matches!(outcome, Outcome::Done(_));
                history.finish(call, outcome);
            }
            std::io::Result::Ok(())
        };
        match timeout(PATIENCE, talk).await {
            Ok(Ok(())) => self.connection = Some(connection),
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                journal::fail(error)
            }
            _ => journal::reach("connection lost"),
        }
        if commands.len() > 1 && succeeded {
            journal::reach("pipeline");
        }
        calls.for_each(|(call, _)| history.finish(call, Outcome::Unknown));
        succeeded && self.connection.is_some()
    }
}

fn two_registers(rng: &mut ChaCha8Rng) -> [&'static str; 2] {
    let first = rng.random_range(0..3);
    [REGISTERS[first], REGISTERS[(first + rng.random_range(1..3)) % 3]]
}

fn draw_read(rng: &mut ChaCha8Rng) -> Vec<Step> {
    let [key, other] = two_registers(rng);
    match rng.random_range(0..8) {
        0..3 => vec![Step::get(key)],
        3..5 => vec![Step::get(key), Step::get(other)],
        5 => REGISTERS.map(Step::get).into(),
        _ => vec![Step::get(COUNTER)],
    }
}

/// The one command that takes all of these steps, which are of one kind.
pub(super) fn command(steps: &[Step]) -> String {
    let (name, suffix) = match (steps[0].access, steps.len()) {
        (Access::Get, 1) => ("GET", ""),
        (Access::Get, _) => ("MGET", ""),
        (Access::Set(_), 1) => ("SET", ""),
        (Access::Set(_), _) => ("MSET", ""),
        (Access::Swap(_), _) => ("SET", " GET"),
        (Access::Delete, _) => ("DEL", ""),
        (Access::Take, _) => ("GETDEL", ""),
        (Access::Increment, _) => ("INCR", ""),
        (Access::Replace { .. }, _) => unreachable!("this workload draws none"),
    };
    let mut command = name.to_owned();
    for Step { key, access } in steps {
        command.extend([" ", key]);
        if let Access::Set(value) | Access::Swap(value) = access {
            command.extend([" ", &value.to_string()]);
        }
    }
    command + suffix
}

pub(super) fn outcome(command: &str, reply: Reply) -> Outcome {
    let answer = |reply: &Reply| match reply {
        Reply::Nil => Some(None),
        Reply::Integer(value) => Some(Some(*value)),
        Reply::Text(text) if text == "OK" => Some(None),
        Reply::Text(text) => text.parse().ok().map(Some),
        Reply::Error(_) | Reply::Array(_) => None,
    };
    let answers = match &reply {
        Reply::Error(text) if text.starts_with("CLUSTERDOWN") => {
            journal::reach("CLUSTERDOWN");
            return Outcome::Refused;
        }
        Reply::Error(text) if text.starts_with("UNKNOWN") => {
            journal::reach("UNKNOWN");
            return Outcome::Unknown;
        }
        Reply::Array(items) => items.iter().map(answer).collect(),
        single => answer(single).map(|answer| vec![answer]),
    };
    journal::reach(if command.starts_with("GET ") || command.starts_with("MGET") {
        "read"
    } else {
        "write"
    });
    answers.map(Outcome::Done).unwrap_or_else(|| {
        journal::fail(format_args!("`{command}` got the reply {reply:?}"));
        Outcome::Unknown
    })
}
