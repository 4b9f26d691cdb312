//! `trilease user`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use trilease::directory::{DEFAULT_USER, Role, SiloDirectory};

/// Manage who may log in. A running silo takes up its changed files within a second.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a user, and print its password.
    Add {
        #[command(flatten)]
        user: Named,
        /// What it may do.
        #[arg(long)]
        role: RoleChoice,
        /// Limit it to keys that start with this. Repeat it.
        #[arg(long = "prefix", value_name = "PREFIX")]
        prefixes: Vec<String>,
    },
    /// Print a new password for a user. The old one works until `retire`.
    Rotate(Named),
    /// End all but a user's newest password.
    Retire(Named),
    /// Remove a user, and close its connections.
    Remove(Named),
    /// List the users.
    List {
        /// A cluster's or a silo's directory.
        dir: PathBuf,
    },
}

#[derive(clap::Args)]
struct Named {
    /// A cluster's directory, to change all silos in it, or one silo's.
    dir: PathBuf,
    /// The user. `default` is the administrator that `init` made.
    name: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleChoice {
    ReadOnly,
    ReadWrite,
    Administrator,
}

pub fn run(Args { command }: Args) -> anyhow::Result<ExitCode> {
    let (Command::Add { user: Named { dir, .. }, .. }
    | Command::Rotate(Named { dir, .. })
    | Command::Retire(Named { dir, .. })
    | Command::Remove(Named { dir, .. })
    | Command::List { dir }) = &command;
    let silos = SiloDirectory::open_all(dir)?;
    let mut users = silos[0].users()?;
    for silo in &silos[1..] {
        let (first, other) = (silos[0].path().display(), silo.path().display());
        ensure!(
            silo.users()? == users,
            "{first} and {other} have different users: copy secrets/password and \
             secrets/users.toml from the right one to the other"
        );
    }
    let password = match command {
        Command::Add { user, role, prefixes } => {
            ensure!(
                !users.accounts().is_empty(),
                "anyone may use this cluster; first close it with `trilease user rotate {} {DEFAULT_USER}`",
                user.dir.display()
            );
            let role = match role {
                RoleChoice::ReadOnly => Role::ReadOnly,
                RoleChoice::ReadWrite => Role::ReadWrite,
                RoleChoice::Administrator => Role::Administrator,
            };
            Some(users.add(&user.name, role, prefixes)?)
        }
        Command::Rotate(user) => Some(users.add_password(&user.name)?),
        Command::Retire(user) => users.retire_passwords(&user.name).map(|()| None)?,
        Command::Remove(user) => users.remove(&user.name).map(|()| None)?,
        Command::List { .. } => {
            for (name, account) in users.accounts() {
                let role = serde_json::to_value(account.role)?;
                let (role, passwords) = (role.as_str().unwrap_or(""), account.passwords.len());
                let keys = match account.prefixes.as_slice() {
                    [] => "all keys".to_owned(),
                    prefixes => format!("prefixes {prefixes:?}"),
                };
                println!("{name:<20} {role:<14} passwords: {passwords}  {keys}");
            }
            return Ok(ExitCode::SUCCESS);
        }
    };
    silos.iter().try_for_each(|silo| silo.set_users(&users))?;
    if let Some(password) = password {
        println!("{}", *password);
    }
    eprintln!("Copy secrets/users.toml and secrets/password to each silo that runs elsewhere.");
    Ok(ExitCode::SUCCESS)
}
