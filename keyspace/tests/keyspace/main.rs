//! The keyspace, driven as a silo drives it. Replies are compared with Valkey's in `server/tests`.

mod eviction;
mod expiry;
mod fills;
mod purge;
mod replication;
mod reveal;
mod scan;

use trilease_keyspace::{
    Batch, Command, Db, Findings, Keyspace, Origin, Protocol, Reader, Reply, Request, Stamp,
};

/// A keyspace with a log index and a clock.
struct Store {
    keyspace: Keyspace,
    index: u64,
    now: i64,
}

impl Store {
    fn new() -> Self {
        Self { keyspace: Keyspace::new(7), index: 0, now: 1_000_000 }
    }

    fn next_stamp(&mut self) -> Stamp {
        self.index += 1;
        Stamp { index: self.index, time_ms: self.now }
    }

    fn apply(&mut self, batch: &Batch) -> String {
        let (stamp, mut replies) = (self.next_stamp(), Vec::new());
        self.keyspace.apply(stamp, batch.as_bytes(), Some(&mut replies));
        words(&replies)
    }

    /// Applies commands, separated by semicolons, as one entry.
    fn write(&mut self, commands: &str) -> String {
        self.apply(&batch(commands.split(';')))
    }

    fn tick(&mut self) {
        let stamp = self.next_stamp();
        self.keyspace.tick(stamp);
    }

    fn with_reader<T>(&self, read: impl FnOnce(&mut Reader) -> T) -> (T, Findings) {
        let mut findings = Findings::default();
        (read(&mut self.keyspace.reader(Db::default(), self.now, &mut findings)), findings)
    }

    fn read_with_findings(&self, line: &str) -> (String, Findings) {
        let ((command, request), mut out) = (parse(line), Vec::new());
        let mut reply = Reply::new(&mut out, Protocol::Resp2);
        let ((), findings) =
            self.with_reader(|reader| reader.run(command, request.args(), &mut reply));
        (words(&out), findings)
    }

    fn read(&self, line: &str) -> String {
        self.read_with_findings(line).0
    }

    fn snapshot(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.keyspace.freeze().write(&mut bytes).unwrap();
        bytes
    }

    /// The same state, as a silo has it that has installed a snapshot.
    fn reloaded(&self) -> Self {
        Self { keyspace: Keyspace::load(&mut &self.snapshot()[..], self.index).unwrap(), ..*self }
    }
}

fn parse(line: &str) -> (&'static Command, Request) {
    let mut words = line.split_whitespace();
    (Command::named(words.next().unwrap().as_bytes()).unwrap(), words.collect())
}

fn push(batch: &mut Batch, line: &str) {
    let (command, request) = parse(line);
    command.check(request.args()).unwrap();
    batch.push(command, request.args());
}

fn batch(lines: impl IntoIterator<Item: AsRef<str>>) -> Batch {
    let mut batch = Batch::new(Origin { who: "ada", client: 9, ..Origin::default() });
    lines.into_iter().for_each(|line| push(&mut batch, line.as_ref()));
    batch
}

/// Replies without their framing, separated by spaces. Null is `nil`.
fn words(replies: &[u8]) -> String {
    let text = String::from_utf8_lossy(replies);
    let lines = text.lines().filter_map(|line| match line {
        "$-1" | "*-1" => Some("nil"),
        _ if line.starts_with(['$', '*']) => None,
        _ => Some(line.trim_start_matches([':', '+'])),
    });
    lines.collect::<Vec<_>>().join(" ")
}
