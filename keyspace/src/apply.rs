//! Running a batch from the log.

use crate::args::{Args, Span};
use crate::batch::{Action, Special, Step, decode};
use crate::command::{Command, Handler, fills};
use crate::database::Db;
use crate::history::{Version, Watch};
use crate::keyspace::{Keyspace, Stamp};
use crate::reader::{Findings, Use};
use crate::reply::{Protocol, Refusal, Reply};
use crate::table::{WARM, array};
use crate::writer::Writer;

/// The buffers keep this many items between batches; one huge batch must not pin its memory.
const KEPT: usize = 1 << 14;

/// Buffers that are reused, so that applying a batch allocates nothing of its own.
#[derive(Default)]
pub(crate) struct Scratch {
    steps: Vec<Step>,
    spans: Vec<Span>,
    unheard: Vec<u8>,
}

impl Keyspace {
    /// Applies a [`Batch`](crate::Batch), and appends its replies to `replies` on the silo that
    /// proposed it. A batch that does not decode changes no key and gets one error.
    ///
    /// Batches may share a stamp, but no reader may run between them.
    pub fn apply(&mut self, stamp: Stamp, batch: &[u8], replies: Option<&mut Vec<u8>>) {
        let Scratch { mut steps, mut spans, mut unheard } = std::mem::take(&mut self.scratch);
        let origin = decode(batch, &mut steps, &mut spans);
        let (who, client) = origin.map_or(("", 0), |origin| (origin.who, origin.client));
        self.enter(stamp, who, replies.is_some().then_some(client));
        let mut reply = match replies {
            Some(out) => Reply::new(out, origin.map_or(Protocol::Resp2, |origin| origin.protocol)),
            None => Reply::muted(&mut unheard),
        };
        if let Some(origin) = origin {
            let writer = Writer { keyspace: self, db: origin.db, now: stamp.time_ms };
            Run { writer, batch, spans: &spans, in_transaction: false }.steps(&steps, &mut reply);
        } else {
            reply.error(&Refusal::new("ERR the batch is damaged or in an unknown format"));
        }
        steps.clear();
        steps.shrink_to(KEPT);
        spans.clear();
        spans.shrink_to(KEPT);
        unheard.clear();
        unheard.shrink_to(KEPT);
        self.scratch = Scratch { steps, spans, unheard };
    }

    pub(crate) fn enter(&mut self, stamp: Stamp, who: &str, client: Option<u64>) {
        self.state.version = self.state.version.max(Version::start_of(stamp.index));
        self.feed.restart(who, client);
    }
}

struct Run<'a> {
    writer: Writer<'a>,
    batch: &'a [u8],
    spans: &'a [Span],
    in_transaction: bool,
}

impl<'a> Run<'a> {
    fn steps(&mut self, mut steps: &[Step], reply: &mut Reply<'_>) {
        let mut warmed = 0;
        while let Some((step, rest)) = steps.split_first() {
            if warmed == 0 && !rest.is_empty() {
                let keys = steps.iter().take(WARM).filter_map(|step| self.args(step).get(0));
                self.writer.keyspace.state.warm(self.writer.db, keys);
                warmed = WARM;
            }
            warmed = warmed.saturating_sub(1);
            steps = rest;
            match step.action {
                Action::Command(command) => self.command(command, self.args(step), reply),
                Action::Special(special) => {
                    self.special(special, self.args(step), &mut steps, reply)
                }
            }
        }
    }

    #[inline]
    fn args(&self, step: &Step) -> Args<'a> {
        Args::new(self.batch, &self.spans[step.args.clone()])
    }

    #[inline]
    fn command(&mut self, command: &Command, args: Args<'_>, reply: &mut Reply<'_>) {
        let writer = &mut self.writer;
        match command.handler {
            Handler::Write(write) => reply.answer(|reply| write(writer, args, reply)),
            Handler::Grow(write) => reply.answer(|reply| {
                // A transaction made its room at the start, and must not lose keys half way.
                let room = match self.in_transaction {
                    true => !writer.keyspace.state.is_far_over(),
                    false => writer.keyspace.make_room(),
                };
                if room { write(writer, args, reply) } else { Err(Refusal::OUT_OF_MEMORY) }
            }),
            Handler::Read(_) | Handler::Local(_) => self.read(command, args, reply),
        }
    }

    /// Every silo expires the keys that a read names. Only the proposer goes on to read them.
    fn read(&mut self, command: &Command, args: Args<'_>, reply: &mut Reply<'_>) {
        let writer = &mut self.writer;
        for key in command.keys(args) {
            let place = writer.open(key);
            writer.touch(&place);
        }
        let mut findings = Findings::default();
        if !reply.is_muted() {
            writer.keyspace.reader(writer.db, writer.now, &mut findings).run(command, args, reply);
        }
        if command.issues_tickets() {
            writer.keyspace.state.version.mark();
        }
    }

    fn special(
        &mut self,
        step: Special,
        args: Args<'_>,
        rest: &mut &[Step],
        reply: &mut Reply<'_>,
    ) {
        match step {
            Special::Select => self.writer.db = db(&args[0]),
            Special::Echo => reply.raw(&args[0]),
            Special::Transaction => {
                let [steps, replies] = [0, 4].map(|at| u32::from_le_bytes(array(&args[0][at..])));
                let body;
                (body, *rest) = rest.split_at(rest.len().min(steps as usize));
                self.transaction(args.skip(1), body, replies as usize, reply);
            }
            Special::Sweep => {
                for (number, key) in args.pairs() {
                    self.expire_if_due(db(number), key);
                }
            }
            Special::Touch => {
                for packed in args[0].as_chunks::<5>().0 {
                    let hash = u32::from_le_bytes(array(&packed[1..]));
                    self.writer.keyspace.state.note_use(Use { db: db(packed), hash });
                }
            }
            Special::Claim => {
                fills::claim(
                    &mut self.writer,
                    &args[0],
                    i64::from_le_bytes(array(&args[1])),
                    reply,
                );
            }
            Special::Release => fills::release(&mut self.writer, &args[0], &args[1]),
        }
    }

    fn transaction(
        &mut self,
        watches: Args<'_>,
        body: &[Step],
        replies: usize,
        reply: &mut Reply<'_>,
    ) {
        if self.in_transaction {
            return reply.error(&Refusal::new("ERR transactions cannot be nested"));
        }
        let grows =
            |step: &Step| matches!(step.action, Action::Command(command) if command.grows());
        if body.iter().any(grows) && !self.writer.keyspace.make_room() {
            let cause = Refusal::OUT_OF_MEMORY;
            return reply
                .error(&format!("EXECABORT Transaction discarded because of: {cause}").into());
        }
        for (head, key) in watches.pairs() {
            let since = Version(u64::from_le_bytes(array(&head[2..])));
            let watch = Watch { db: db(head), key: key.to_vec(), since, existed: head[1] != 0 };
            self.expire_if_due(watch.db, key);
            if !self.writer.keyspace.state.watch_holds(&watch) {
                return reply.null_array();
            }
        }
        reply.array(replies);
        self.in_transaction = true;
        self.steps(body, reply);
        self.in_transaction = false;
    }

    fn expire_if_due(&mut self, db: Db, key: &[u8]) {
        Writer { keyspace: self.writer.keyspace, db, now: self.writer.now }.open(key);
    }
}

fn db(arg: &[u8]) -> Db {
    Db::new(arg[0]).unwrap_or_default()
}
