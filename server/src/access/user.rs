//! A user, and what each role may do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trilease_keyspace::{Args, Command, Kind, Local, Refusal};

/// How soon a connection that only listens notices that its user is gone.
const REVOCATION_POLL: Duration = Duration::from_secs(1);

/// What a user may do. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Reads keys, the status and the metrics.
    ReadOnly,
    /// Also writes keys and attaches caches.
    ReadWrite,
    /// Also changes the policy and takes backups.
    Administrator,
}

/// Whom a connection acts for.
#[derive(Debug)]
pub(crate) struct User {
    pub name: String,
    pub role: Role,
    /// If there are any, each key that the user names must start with one.
    pub prefixes: Vec<String>,
    /// Set when the user is removed or given other rights, which ends its connections.
    pub(super) revoked: AtomicBool,
}

impl User {
    pub fn administrator(name: &str) -> Arc<Self> {
        Self::new(name, Role::Administrator, Vec::new())
    }

    pub(super) fn new(name: &str, role: Role, prefixes: Vec<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), role, prefixes, revoked: false.into() })
    }

    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Relaxed)
    }

    /// Ends once the user is revoked.
    pub async fn revocation(&self) {
        while !self.is_revoked() {
            tokio::time::sleep(REVOCATION_POLL).await;
        }
    }

    /// Whether [`User::check`] can refuse anything.
    #[inline]
    pub fn is_restricted(&self) -> bool {
        self.role < Role::Administrator || !self.prefixes.is_empty()
    }

    /// Whether the user may run a command, whose arguments are known to be valid.
    pub fn check(&self, command: &Command, args: Args<'_>) -> Result<(), Refusal> {
        let (name, verb) = (&self.name, command.name);
        if self.role < least_role(command, args) {
            let refusal =
                format!("NOPERM User {name} has no permissions to run the '{verb}' command");
            return Err(refusal.into());
        }
        if !self.prefixes.is_empty() && !self.stays_within(command, args) {
            let refusal = format!(
                "NOPERM User {name} may use only keys with its prefixes, and this '{verb}' reaches others"
            );
            return Err(refusal.into());
        }
        Ok(())
    }

    fn stays_within(&self, command: &Command, args: Args<'_>) -> bool {
        let owns = |key: &[u8]| self.prefixes.iter().any(|it| key.starts_with(it.as_bytes()));
        let owns_matches =
            |pattern: &[u8]| pattern.split(|byte| b"*?[\\".contains(byte)).next().is_some_and(owns);
        match command.kind() {
            _ if command.key_positions().0 != 0 => command.keys(args).all(owns),
            Kind::Read if command.name == "keys" => owns_matches(&args[0]),
            Kind::Read if command.name == "scan" => {
                let values = args.skip(2).iter().step_by(2);
                let options = args.skip(1).iter().step_by(2).zip(values);
                let patterns = options.filter(|(option, _)| option.eq_ignore_ascii_case(b"match"));
                some_and_all(patterns.map(|(_, pattern)| owns_matches(pattern)))
            }
            Kind::Read | Kind::Write => false,
            Kind::Local(Local::Client) if is(args, 0, "tracking") => {
                let (mut words, mut broadcast, mut owned) =
                    (args.skip(2).iter(), false, Vec::new());
                while let Some(word) = words.next() {
                    broadcast |= word.eq_ignore_ascii_case(b"bcast");
                    if word.eq_ignore_ascii_case(b"prefix") {
                        owned.push(words.next().is_some_and(owns));
                    }
                }
                !broadcast || some_and_all(owned.into_iter())
            }
            Kind::Local(Local::Trilease) => least_role(command, args) == Role::ReadOnly,
            Kind::Local(_) => true,
        }
    }
}

fn least_role(command: &Command, args: Args<'_>) -> Role {
    match command.kind() {
        // `CACHE.GET` takes the turn to load a key, which others then wait for.
        Kind::Read if command.issues_tickets() => Role::ReadWrite,
        Kind::Write => Role::ReadWrite,
        Kind::Local(Local::Trilease) => {
            if is(args, 0, "status") || is(args, 0, "permit") {
                Role::ReadOnly
            } else if is(args, 0, "attach") {
                Role::ReadWrite
            } else if (is(args, 0, "policy") || is(args, 0, "arbiter")) && is(args, 1, "get") {
                Role::ReadOnly
            } else {
                Role::Administrator
            }
        }
        Kind::Read | Kind::Local(_) => Role::ReadOnly,
    }
}

fn is(args: Args<'_>, position: usize, word: &str) -> bool {
    args.get(position).is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
}

fn some_and_all(verdicts: impl Iterator<Item = bool>) -> bool {
    verdicts.reduce(|all, next| all && next).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use trilease_keyspace::{COMMANDS, Request};

    use super::*;

    fn may(role: Role, prefixes: &[&str], line: &str) -> bool {
        let prefixes = prefixes.iter().map(ToString::to_string).collect();
        let user = User::new("u", role, prefixes);
        let request = Request::from_iter(line.split(' ').map(str::as_bytes));
        let words = request.args();
        user.check(Command::named(&words[0]).unwrap(), words.skip(1)).is_ok()
    }

    #[test]
    fn a_reader_can_run_no_write() {
        for command in COMMANDS.iter().filter(|command| command.kind() == Kind::Write) {
            assert!(!may(Role::ReadOnly, &[], &format!("{} a b", command.name)), "{command:?}");
        }
        assert!(!may(Role::ReadOnly, &[], "cache.get a"));
        assert!(may(Role::ReadOnly, &[], "mget a b"));
    }

    #[test]
    fn only_an_administrator_changes_the_policy_or_takes_a_backup() {
        for line in [
            "trilease policy set {}",
            "trilease BACKUP",
            "trilease arbiter arm",
            "trilease arbiter lease {}",
            "trilease arbiter submit {} {}",
            "trilease later-addition",
        ] {
            assert!(!may(Role::ReadWrite, &[], line) && may(Role::Administrator, &[], line));
        }
        assert!(may(Role::ReadOnly, &["a:"], "trilease policy get"));
    }

    #[test]
    fn prefixes_bind_every_way_to_reach_a_key() {
        let may = |line| may(Role::ReadWrite, &["a:", "b*"], line);
        for line in [
            "mset a:1 x b*2 y",
            "keys a:*",
            "scan 0 count 5 MATCH a:x*",
            "client tracking on",
            "client tracking on bcast prefix a:",
            "ping",
        ] {
            assert!(may(line), "{line}");
        }
        for line in [
            "mset a:1 x c y",
            "rename a:1 c",
            "watch a:1 c",
            "keys *",
            "keys b*",
            "scan 0",
            "scan 0 match a:* match *",
            "scan 0 type match a:* x",
            "dbsize",
            "flushall",
            "client tracking on bcast",
            "client tracking on bcast prefix a: prefix a",
            "trilease attach 1",
        ] {
            assert!(!may(line), "{line}");
        }
    }
}
