//! `secrets/password`, which holds the default user's passwords, and `secrets/users.toml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trilease_cluster::Fault;
use trilease_cluster::host::Host;
use trilease_server::{Account, DEFAULT_USER, Role};
use zeroize::Zeroizing;

use super::text::{read_optional, write};
use super::{PASSWORD, SetupError, SiloDirectory, USERS, at};

/// A user's name goes into each audit record, and each of its prefixes is compared with each key.
const MAX_NAME: usize = 64;
const MAX_PREFIXES: usize = 64;

const HEADER: &str =
    "# Written by `trilease user`. A running silo takes up changes within a second.\n\n";

/// All who may log in to a silo.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Users {
    /// The newest first. They are kept as text, since the command line logs in with them.
    default_passwords: Vec<Zeroizing<String>>,
    named: BTreeMap<Name, User>,
}

/// A user other than `default`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    /// What it may do.
    pub role: Role,
    /// If there are any, it may name only keys that start with one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<String>,
    /// The newest first.
    password_sha256: Vec<Digest>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Digest(#[serde(with = "hex")] [u8; 32]);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = Fault;

    fn try_from(name: String) -> Result<Self, Fault> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if name == DEFAULT_USER {
            refuse(format!("the user `{name}` is always an administrator, and lives in {PASSWORD}"))
        } else if plain && (1..=MAX_NAME).contains(&name.len()) {
            Ok(Self(name))
        } else {
            refuse(format!(
                "a name is 1 to {MAX_NAME} letters, digits, `-`, `_` or `.`, not {name:?}"
            ))
        }
    }
}

fn refuse<T>(cause: impl Into<String>) -> Result<T, Fault> {
    Err(Fault::Config(cause.into()))
}

impl User {
    fn check(&self) -> Result<(), Fault> {
        if self.role == Role::Administrator && !self.prefixes.is_empty() {
            refuse("an administrator can back up every key, so it cannot be limited to prefixes")
        } else if self.prefixes.len() > MAX_PREFIXES || self.prefixes.iter().any(String::is_empty) {
            refuse(format!("a user has at most {MAX_PREFIXES} prefixes, and none is empty"))
        } else {
            Ok(())
        }
    }
}

impl Users {
    /// Adds a user, and gives its password.
    pub fn add(
        &mut self,
        name: &str,
        role: Role,
        prefixes: Vec<String>,
    ) -> Result<Zeroizing<String>, Fault> {
        let user = User { role, prefixes, password_sha256: Vec::new() };
        user.check()?;
        let key = Name::try_from(name.to_owned())?;
        if self.named.contains_key(&key) {
            return refuse(format!("the user `{name}` exists already"));
        }
        self.named.insert(key, user);
        self.add_password(name)
    }

    /// Removes a user.
    pub fn remove(&mut self, name: &str) -> Result<(), Fault> {
        self.find(name)?;
        self.named.retain(|other, _| other.0 != name);
        Ok(())
    }

    /// Gives a user a new password. Its others stay valid.
    pub fn add_password(&mut self, name: &str) -> Result<Zeroizing<String>, Fault> {
        let password = Zeroizing::new(hex::encode(Host::system("").random::<24>()));
        if name == DEFAULT_USER {
            self.default_passwords.insert(0, password.clone());
        } else {
            self.find(name)?.password_sha256.insert(0, Digest(Account::digest(&password)));
        }
        Ok(password)
    }

    /// Ends all but a user's newest password.
    pub fn retire_passwords(&mut self, name: &str) -> Result<(), Fault> {
        if name == DEFAULT_USER {
            self.default_passwords.truncate(1);
        } else {
            self.find(name)?.password_sha256.truncate(1);
        }
        Ok(())
    }

    /// The default user's newest password, if it has one.
    pub fn default_password(&self) -> Option<&str> {
        self.default_passwords.first().map(|password| password.as_str())
    }

    /// Every user, by name.
    pub fn accounts(&self) -> BTreeMap<String, Account> {
        let default = self.default_password().map(|_| {
            let passwords = self.default_passwords.iter().map(|password| password.as_str());
            (DEFAULT_USER.to_owned(), Account::administrator(passwords))
        });
        let named = self.named.iter().map(|(Name(name), user)| {
            let passwords = Zeroizing::new(user.password_sha256.iter().map(|it| it.0).collect());
            (name.clone(), Account { role: user.role, prefixes: user.prefixes.clone(), passwords })
        });
        named.chain(default).collect()
    }

    fn find(&mut self, name: &str) -> Result<&mut User, Fault> {
        let user = self.named.get_mut(&Name::try_from(name.to_owned())?);
        user.map_or_else(|| refuse(format!("there is no user `{name}`")), Ok)
    }
}

impl SiloDirectory {
    /// Reads its users.
    pub fn users(&self) -> Result<Users, SetupError> {
        let (passwords, named) = (self.path.join(PASSWORD), self.path.join(USERS));
        let mut users = Users::default();
        if let Some(text) = read_optional(&passwords)? {
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
            users.default_passwords = lines.map(|line| Zeroizing::new(line.to_owned())).collect();
            users.default_password().ok_or_else(|| at(&passwords)("it is empty"))?;
        }
        if let Some(text) = read_optional(&named)? {
            // The parser's own message would quote the line, which may hold a password by mistake.
            users.named = toml::from_str(&text).map_err(|error| {
                let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or("");
                at(&named)(format!("line {}: {}", before.split('\n').count(), error.message()))
            })?;
        }
        for (Name(name), user) in &users.named {
            user.check().map_err(|fault| at(&named)(format!("the user `{name}`: {fault}")))?;
        }
        Ok(users)
    }

    /// Replaces its users.
    pub fn set_users(&self, users: &Users) -> Result<(), SetupError> {
        if users.default_password().is_some() {
            let lines = users.default_passwords.iter().flat_map(|line| [line.as_str(), "\n"]);
            let text = Zeroizing::new(lines.collect::<Vec<_>>().concat());
            write(&self.path.join(PASSWORD), &text)?;
        }
        let file = self.path.join(USERS);
        write(&file, &[HEADER, &toml::to_string(&users.named).map_err(at(&file))?].concat())
    }
}
