//! What a client has set on its connection, and the commands that need nothing but that.

use std::net::SocketAddr;

use trilease_keyspace::{Args, Db, Local, Protocol, Refusal, Reply, integer};

use super::{Shared, catalog, info};

/// The longest client name, library name or library version.
const MAX_LABEL: usize = 1024;

#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    pub id: u64,
    pub peer: SocketAddr,
    pub db: Db,
    pub protocol: Protocol,
    name: String,
    library: String,
    library_version: String,
}

impl Settings {
    pub fn new(id: u64, peer: SocketAddr) -> Self {
        let (db, protocol, name, library, library_version) = Default::default();
        Self { id, peer, db, protocol, name, library, library_version }
    }

    /// Runs a command that waits for nothing, and so can be part of a transaction.
    pub(super) fn run(
        &mut self,
        server: &Shared,
        command: Local,
        args: Args<'_>,
        reply: &mut Reply<'_>,
    ) {
        reply.answer(|reply| {
            match (command, args.len()) {
                (Local::Ping, 0) => reply.status("PONG"),
                (Local::Ping | Local::Echo, 1) => reply.bulk(&args[0]),
                (Local::Ping, _) => return Err(Refusal::arity("ping")),
                (Local::Select, _) => {
                    let number = integer(&args[0]).ok_or(Refusal::NOT_INTEGER)?;
                    let db = u8::try_from(number).ok().and_then(Db::new);
                    self.db = db.ok_or(Refusal::new("ERR DB index is out of range"))?;
                    reply.ok();
                }
                (Local::Client, _) => self.client(args, reply)?,
                (Local::Command, _) => catalog::command(args, reply)?,
                (Local::Config, _) => info::config(server, args, reply)?,
                (Local::Info, _) => reply.text(&info::info(server, args)),
                (Local::Time, _) => {
                    let now = server.silo.host().clock.wall();
                    reply.array(2);
                    reply.bulk(now.as_secs().to_string().as_bytes());
                    reply.bulk(now.subsec_micros().to_string().as_bytes());
                }
                (Local::Cluster, _) => {
                    return Err(Refusal::new("ERR This instance has cluster support disabled"));
                }
                _ => reply.ok(),
            }
            Ok(())
        });
    }

    fn client(&mut self, args: Args<'_>, reply: &mut Reply<'_>) -> Result<(), Refusal> {
        match catalog::subcommand(args).as_str() {
            "id" => reply.integer(self.id as i64),
            "getname" => reply.optional(Some(self.name.as_bytes()).filter(|name| !name.is_empty())),
            "setname" => {
                self.set_name(&args[1])?;
                reply.ok();
            }
            "setinfo" => {
                let attribute = Refusal::excerpt(&args[1]);
                let field = match attribute.to_ascii_lowercase().as_str() {
                    "lib-name" => &mut self.library,
                    "lib-ver" => &mut self.library_version,
                    _ => return Err(format!("ERR Unrecognized option '{attribute}'").into()),
                };
                *field = label(&args[2], &attribute)?;
                reply.ok();
            }
            // `INFO`
            _ => {
                let Self { id, peer, db, protocol, name, library, library_version } = self;
                let (db, resp) = (db.number(), *protocol as u8);
                reply.text(&format!(
                    "id={id} addr={peer} name={name} db={db} resp={resp} lib-name={library} lib-ver={library_version}\n"
                ));
            }
        }
        Ok(())
    }

    pub fn set_name(&mut self, name: &[u8]) -> Result<(), Refusal> {
        self.name = label(name, "Client names")?;
        Ok(())
    }

    /// The reply to `HELLO`.
    pub fn greet(&self, reply: &mut Reply<'_>) {
        let text = |reply: &mut Reply<'_>, words: &[&str]| {
            words.iter().for_each(|word| reply.bulk(word.as_bytes()))
        };
        reply.map(8);
        text(reply, &["server", "redis", "version", info::REDIS_VERSION, "proto"]);
        reply.integer(self.protocol as i64);
        text(reply, &["id"]);
        reply.integer(self.id as i64);
        text(reply, &["mode", "standalone", "role", "master", "modules"]);
        reply.array(0);
        text(reply, &["trilease_version", info::VERSION]);
    }
}

fn label(text: &[u8], what: &str) -> Result<String, Refusal> {
    if text.len() > MAX_LABEL {
        Err(format!("ERR {what} cannot be longer than {MAX_LABEL} bytes.").into())
    } else if text.iter().all(u8::is_ascii_graphic) {
        Ok(String::from_utf8_lossy(text).into_owned())
    } else {
        Err(format!("ERR {what} cannot contain spaces, newlines or special characters.").into())
    }
}
