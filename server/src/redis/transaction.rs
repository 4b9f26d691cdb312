//! `MULTI`, `EXEC` and `WATCH`. A transaction that writes is one step of a batch, and one that only
//! reads is one local read.

use trilease_keyspace::{Args, Command, Db, Kind, Local, Refusal, Reply, Request, Watch};

use super::limits::MAX_TRANSACTION;
use super::session::Session;
use super::settings::Settings;
use super::tracking::Tracker;

/// What a queued command or a watch is charged beside its bytes.
const OVERHEAD: usize = 64;
const TOO_LARGE: Refusal = Refusal::new("ERR a transaction with its watches is limited to 64 MiB");

#[derive(Default)]
pub struct Transaction {
    queued: Vec<(&'static Command, Request)>,
    doomed: bool,
}

impl Transaction {
    pub fn doom(&mut self) {
        *self = Self { queued: Vec::new(), doomed: true };
    }
}

enum Step {
    Run(&'static Command, Request),
    /// A command of the connection's own: its reply, and the database that it leaves selected.
    Answered(Vec<u8>, Db),
}

impl Step {
    fn command(&self) -> Option<(&'static Command, Args<'_>)> {
        match self {
            Self::Run(command, request) => Some((command, request.args())),
            Self::Answered(..) => None,
        }
    }
}

/// The keys that the reads among `steps` name.
fn keys_read(steps: &[Step]) -> impl Iterator<Item = &[u8]> {
    let reads =
        steps.iter().filter_map(Step::command).filter(|(command, _)| command.kind() == Kind::Read);
    reads.flat_map(|(command, args)| command.keys(args))
}

impl Session<'_> {
    pub fn multi(&mut self) -> Result<(), Refusal> {
        self.transaction = Some(Transaction::default());
        self.reply().ok();
        Ok(())
    }

    pub fn discard(&mut self) -> Result<(), Refusal> {
        self.transaction.as_ref().ok_or(Refusal::new("ERR DISCARD without MULTI"))?;
        self.end_transaction();
        self.reply().ok();
        Ok(())
    }

    /// Forgets the open transaction and the watches.
    pub fn end_transaction(&mut self) {
        (self.transaction, self.watches, self.transaction_size) = Default::default();
    }

    pub fn enqueue(
        &mut self,
        command: &'static Command,
        args: Args<'_>,
        size: usize,
    ) -> Result<(), Refusal> {
        let allowed = match command.kind() {
            Kind::Local(
                Local::Multi | Local::Watch | Local::Auth | Local::Hello | Local::Trilease,
            ) => false,
            Kind::Local(Local::Client) => !Tracker::owns(&args[0]),
            _ => true,
        };
        if !allowed {
            return Err(
                format!("ERR Command '{}' not allowed inside a transaction", command.name).into()
            );
        }
        self.charge(size)?;
        if let Some(transaction) =
            self.transaction.as_mut().filter(|transaction| !transaction.doomed)
        {
            transaction.queued.push((command, args.iter().collect()));
        }
        self.reply().status("QUEUED");
        Ok(())
    }

    pub async fn watch(&mut self, keys: Args<'_>) -> Result<(), Refusal> {
        keys.iter().try_for_each(|key| self.charge(key.len()))?;
        match self
            .read(|reader, _| (keys.iter().map(|key| reader.watch(key)).collect::<Vec<_>>(), 1))
            .await
        {
            Ok(watches) => {
                self.watches.extend(watches);
                self.reply().ok();
            }
            Err(cause) => self.fail(1, cause),
        }
        Ok(())
    }

    pub async fn exec(&mut self) -> Result<(), Refusal> {
        let transaction = self.transaction.take().ok_or(Refusal::new("ERR EXEC without MULTI"))?;
        let watches = std::mem::take(&mut self.watches);
        let mut size = std::mem::take(&mut self.transaction_size);
        if transaction.doomed {
            return Err(Refusal::new(
                "EXECABORT Transaction discarded because of previous errors.",
            ));
        }
        // The connection's own commands run on a copy, which counts only if the transaction does.
        let mut settings = self.settings.clone();
        let mut steps = Vec::with_capacity(transaction.queued.len());
        for (command, request) in transaction.queued {
            steps.push(match command.kind() {
                Kind::Read | Kind::Write => Step::Run(command, request),
                Kind::Local(local) => {
                    let mut answer = Vec::new();
                    settings.run(
                        self.server,
                        local,
                        request.args(),
                        &mut Reply::new(&mut answer, self.settings.protocol),
                    );
                    size += answer.len();
                    if size > MAX_TRANSACTION {
                        return Err(TOO_LARGE);
                    }
                    Step::Answered(answer, settings.db)
                }
            });
        }
        if steps.iter().filter_map(Step::command).any(|(command, _)| command.kind() == Kind::Write)
        {
            self.exec_writes(&watches, &steps, size, settings).await;
        } else {
            self.commit().await;
            self.exec_reads(&watches, &steps, settings).await;
        }
        Ok(())
    }

    async fn exec_writes(
        &mut self,
        watches: &[Watch],
        steps: &[Step],
        size: usize,
        settings: Settings,
    ) {
        let values = steps
            .iter()
            .filter_map(Step::command)
            .map(|(command, args)| command.values_in_reply(args));
        let values = values.sum::<Option<usize>>().unwrap_or(usize::MAX);
        let alone = settings != self.settings || self.tracker.is_some();
        if alone || !self.writes.has_room(size, values) {
            self.commit().await;
        }
        if self.tracks_next() {
            self.server.listener.track(self.settings.id, keys_read(steps));
            self.writes.tracked = keys_read(steps).next().is_some();
        }
        self.batch(size, values).transaction(watches, |batch| {
            for step in steps {
                match step {
                    Step::Run(command, request) => batch.push(command, request.args()),
                    Step::Answered(answer, db) => {
                        batch.echo(answer);
                        batch.select(*db);
                    }
                }
            }
        });
        if alone {
            self.commit().await;
            if self.writes.last_ran {
                self.settings = settings;
            }
        }
    }

    async fn exec_reads(&mut self, watches: &[Watch], steps: &[Step], settings: Settings) {
        let (server, tracked) = (self.server, self.tracks_next());
        let outcome = self.read(|reader, out| {
            let mut reply = Reply::new(out, settings.protocol);
            if !watches.iter().all(|watch| reader.holds(watch)) {
                reply.null_array();
                return (false, 1);
            }
            reply.array(steps.len());
            for step in steps {
                match step {
                    Step::Run(command, request) => reader.run(command, request.args(), &mut reply),
                    Step::Answered(answer, db) => {
                        reply.raw(answer);
                        reader.select(*db);
                    }
                }
            }
            if tracked {
                server.listener.track(settings.id, keys_read(steps));
            }
            (true, steps.len())
        });
        match outcome.await {
            Ok(true) => self.settings = settings,
            Ok(false) => {}
            Err(cause) => self.fail(1, cause),
        }
    }

    fn charge(&mut self, size: usize) -> Result<(), Refusal> {
        self.transaction_size = self.transaction_size.saturating_add(size + OVERHEAD);
        if self.transaction_size > MAX_TRANSACTION { Err(TOO_LARGE) } else { Ok(()) }
    }
}
