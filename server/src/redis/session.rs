//! A connection's state, and the choice of how each request runs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trilease_cluster::{Pass, Unavailable};
use trilease_keyspace::{
    Args, Command, Findings, Kind, Local, Origin, Protocol, Refusal, Reply, Watch, integer,
};

use super::fills::{Turns, Wait};
use super::inbox::Inbox;
use super::settings::Settings;
use super::tracking::Tracker;
use super::transaction::Transaction;
use super::writes::Writes;
use super::{Shared, admin, catalog};
use crate::access::User;

pub struct Session<'a> {
    pub(super) server: &'a Arc<Shared>,
    /// Replies that have not been sent.
    pub out: Vec<u8>,
    /// `None` until the client has logged in.
    pub(super) user: Option<Arc<User>>,
    pub backup: Option<super::backup::Transfer>,
    pub settings: Settings,
    pub watches: Vec<Watch>,
    /// The bytes that the watches and the open transaction hold.
    pub transaction_size: usize,
    pub transaction: Option<Transaction>,
    pub tracker: Option<Tracker>,
    pub turns: Turns,
    pub writes: Writes,
    pub findings: Findings,
    /// Leave to read, good for the requests that are parsed now: they arrived before it was given.
    pub pass: Option<Pass>,
    /// A request of this pipeline found the cluster unavailable, so the rest fail without waiting.
    pub down: bool,
}

/// What the connection does next.
pub enum Flow {
    Continue,
    /// A request has just found the cluster unavailable.
    Failed,
    /// The next request must wait, and is then run again.
    Blocked(Wait),
    /// The client is an attached cache from here on.
    Attach,
    Close,
}

impl<'a> Session<'a> {
    pub(super) fn new(server: &'a Arc<Shared>, peer: SocketAddr) -> Self {
        Self::with_id(server, peer, server.counters.accepted.fetch_add(1, Relaxed) + 1)
    }

    pub(super) fn with_id(server: &'a Arc<Shared>, peer: SocketAddr, id: u64) -> Self {
        server.counters.connected.fetch_add(1, Relaxed);
        Self {
            server,
            out: Vec::new(),
            user: server.access.first_user(),
            backup: None,
            settings: Settings::new(id, peer),
            watches: Vec::new(),
            transaction_size: 0,
            transaction: None,
            tracker: None,
            turns: Turns::default(),
            writes: Writes::default(),
            findings: Findings::default(),
            pass: None,
            down: false,
        }
    }

    pub fn reply(&mut self) -> Reply<'_> {
        Reply::new(&mut self.out, self.settings.protocol)
    }

    pub fn origin(&self) -> Origin<'_> {
        let Settings { db, protocol, id, .. } = self.settings;
        Origin { db, protocol, client: id, who: self.who() }
    }

    pub fn who(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    /// Makes invalid what the user may not run, among the requests that were just parsed.
    #[inline]
    pub fn screen(&self, inbox: &mut Inbox) {
        if let Some(user) = self.user.as_ref().filter(|user| user.is_restricted()) {
            inbox.screen(|command, args| user.check(command, args).is_ok());
        }
    }

    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.is_revoked())
    }

    /// Every request that had arrived has been answered.
    pub fn end_pipeline(&mut self) {
        self.down = false;
    }

    /// Answers `count` requests with the reason why the cluster could not.
    pub fn fail(&mut self, count: usize, cause: Unavailable) {
        self.down = true;
        let refusal = cause.to_string().into();
        (0..count).for_each(|_| self.reply().error(&refusal));
    }

    /// Runs waiting requests, until they or the room for their replies run out.
    pub async fn run(&mut self, inbox: &mut Inbox) -> Flow {
        let (was_down, waiting, start) = (self.down, inbox.requests().len(), self.out.len());
        let mut flow = Flow::Continue;
        if let Some(tracker) = &self.tracker {
            tracker.deliver(&mut self.out);
        }
        while let (Flow::Continue, [request, ..]) = (&flow, inbox.requests())
            && self.out.len() - start < super::limits::SEND_AT
            && waiting - inbox.requests().len() < super::limits::READ_RUN.max(self.writes.len() + 1)
        {
            let plain = self.user.is_some() && self.transaction.is_none();
            match request.command.map(Command::kind) {
                Some(Kind::Read) if plain => {
                    if !self.read_with_writes(inbox) {
                        self.commit().await;
                        flow = self.run_reads(inbox).await;
                    }
                }
                Some(Kind::Write) if plain => {
                    if !self.add_write(inbox) {
                        self.commit().await;
                    }
                }
                _ => {
                    flow = Box::pin(self.run_other(inbox)).await;
                    inbox.consume(1);
                }
            }
        }
        self.commit().await;
        if inbox.requests().is_empty() {
            self.pass = None;
        }
        self.server.counters.commands.fetch_add((waiting - inbox.requests().len()) as u64, Relaxed);
        match flow {
            Flow::Continue if self.down && !was_down => Flow::Failed,
            flow => flow,
        }
    }

    /// Runs one request that is neither a plain read nor a plain write.
    async fn run_other(&mut self, inbox: &mut Inbox) -> Flow {
        let request = &inbox.requests()[0];
        let (words, args) = (inbox.words(request), inbox.args(request));
        let Some(command) = request.command else {
            self.refuse_invalid(words);
            return Flow::Continue;
        };
        let local = match command.kind() {
            Kind::Local(local) => Some(local),
            Kind::Read | Kind::Write => None,
        };
        let outcome = match local {
            Some(Local::Quit) => {
                self.reply().ok();
                return Flow::Close;
            }
            Some(Local::Reset) => {
                self.commit().await;
                self.reset();
                Ok(())
            }
            Some(local @ (Local::Auth | Local::Hello)) if self.transaction.is_none() => {
                self.commit().await;
                let outcome = if local == Local::Auth {
                    self.auth(args).await
                } else {
                    self.hello(args).await
                };
                inbox.wipe_next();
                outcome
            }
            _ if self.user.is_none() => Err(Refusal::new("NOAUTH Authentication required.")),
            Some(local) if let Err(refusal) = catalog::check_subcommand(local, args) => {
                Err(refusal)
            }
            Some(Local::Exec) => self.exec().await,
            Some(Local::Discard) => self.discard(),
            _ if self.transaction.is_some() => self.enqueue(command, args, request.size),
            Some(Local::Multi) => self.multi(),
            Some(Local::Trilease) if catalog::subcommand(args) == "attach" => {
                self.commit().await;
                match self.attach(args.skip(1)).await {
                    Ok(()) => return Flow::Attach,
                    refused => refused,
                }
            }
            Some(local) => {
                self.commit().await;
                self.run_local(local, args).await
            }
            None => Ok(()),
        };
        if let Err(refusal) = outcome {
            self.refuse(&refusal);
        }
        if local != Some(Local::Client) && self.transaction.is_none() {
            self.end_command();
        }
        Flow::Continue
    }

    async fn run_local(&mut self, local: Local, args: Args<'_>) -> Result<(), Refusal> {
        match local {
            Local::Watch => self.watch(args).await,
            Local::Trilease if catalog::subcommand(args) == "permit" => {
                self.permit(args.skip(1)).await
            }
            Local::Trilease if catalog::subcommand(args) == "backup" => self.send_backup().await,
            Local::Trilease => {
                let json = admin::run(&self.server.silo, self.who(), args).await?;
                self.reply().bulk(json.as_bytes());
                Ok(())
            }
            Local::Client if Tracker::owns(&args[0]) => self.run_tracking(args),
            _ => {
                if local == Local::Unwatch {
                    self.end_transaction();
                }
                let mut reply = Reply::new(&mut self.out, self.settings.protocol);
                self.settings.run(self.server, local, args, &mut reply);
                Ok(())
            }
        }
    }

    fn refuse_invalid(&mut self, words: Args<'_>) {
        let command = Command::named(&words[0]);
        let refusal = match command {
            Some(command) => {
                let forbidden = || self.user.as_ref()?.check(command, words.skip(1)).err();
                command.check(words.skip(1)).err().or_else(forbidden).unwrap_or(Refusal::SYNTAX)
            }
            None => catalog::unknown(words),
        };
        if command.is_some_and(|command| command.kind() == Kind::Local(Local::Exec)) {
            self.end_transaction();
            let text = refusal.to_string().replacen(
                "ERR ",
                "EXECABORT Transaction discarded because of: ",
                1,
            );
            return self.reply().error(&text.into());
        }
        self.refuse(&refusal);
    }

    /// An error while a transaction is open dooms it.
    fn refuse(&mut self, refusal: &Refusal) {
        if let Some(transaction) = &mut self.transaction {
            transaction.doom();
        }
        self.reply().error(refusal);
    }

    fn reset(&mut self) {
        self.end_transaction();
        self.tracker = None;
        (self.user, self.backup) = (self.server.access.first_user(), None);
        self.settings = Settings::new(self.settings.id, self.settings.peer);
        self.reply().status("RESET");
    }

    async fn auth(&mut self, args: Args<'_>) -> Result<(), Refusal> {
        match args.len() {
            1 => self.log_in(None, &args[0]).await?,
            2 => self.log_in(Some(&args[0]), &args[1]).await?,
            _ => return Err(Refusal::SYNTAX),
        }
        self.reply().ok();
        Ok(())
    }

    async fn log_in(&mut self, user: Option<&[u8]>, password: &[u8]) -> Result<(), Refusal> {
        let user = self.server.access.log_in(self.settings.peer.ip(), user, password).await;
        let user = user.map_err(|error| error.to_string())?;
        // What was tracked for one user must not be told to another.
        if self.user.replace(user).is_some_and(|old| old.name != self.who()) {
            self.tracker = None;
        }
        Ok(())
    }

    async fn hello(&mut self, args: Args<'_>) -> Result<(), Refusal> {
        let mut settings = self.settings.clone();
        settings.protocol = match args.get(0).map(integer) {
            None => settings.protocol,
            Some(Some(2)) => Protocol::Resp2,
            Some(Some(3)) => Protocol::Resp3,
            Some(Some(_)) => return Err(Refusal::new("NOPROTO unsupported protocol version")),
            Some(None) => {
                return Err(Refusal::new("ERR Protocol version is not an integer or out of range"));
            }
        };
        let (mut options, mut login) = (args.skip(1), None);
        while let Some(option) = options.get(0) {
            if option.eq_ignore_ascii_case(b"auth") && options.len() >= 3 {
                login = options.get(1).zip(options.get(2));
                options = options.skip(3);
            } else if option.eq_ignore_ascii_case(b"setname") && options.len() >= 2 {
                settings.set_name(&options[1])?;
                options = options.skip(2);
            } else {
                return Err(format!(
                    "ERR Syntax error in HELLO option '{}'",
                    Refusal::excerpt(option)
                )
                .into());
            }
        }
        if let Some((user, password)) = login {
            self.log_in(Some(user), password).await?;
        }
        if self.user.is_none() {
            return Err(Refusal::new(
                "NOAUTH log in first, or send HELLO <proto> AUTH <user> <password>",
            ));
        }
        if self.tracker.is_some() && settings.protocol == Protocol::Resp2 {
            return Err(Refusal::new("ERR turn CLIENT TRACKING off first: it needs RESP3"));
        }
        settings.greet(&mut Reply::new(&mut self.out, settings.protocol));
        self.settings = settings;
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.server.counters.connected.fetch_sub(1, Relaxed);
    }
}
