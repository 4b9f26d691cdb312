//! `trilease ledger token`, `tenant` and `rotate-key`.

use serde_json::Value;
use trilease_cluster::IssuedToken;
use trilease_ledger::{DEFAULT_TENANT, Grant, Role, TenantSettings};
use ureq::http::Method;

use super::client::{Client, named};
use super::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Issue, list and revoke bearer tokens.
    #[command(subcommand)]
    Token(Token),
    /// Show and set tenants.
    #[command(subcommand)]
    Tenant(Tenant),
    /// Move to the store's next key. Every chain gets a bridge to its next epoch.
    RotateKey,
}

#[derive(clap::Subcommand)]
pub enum Token {
    /// Make a token, and print it. It is never shown again.
    Issue {
        /// Whom it stands for.
        principal: String,
        /// The principal's tenant.
        #[arg(long, default_value = DEFAULT_TENANT)]
        tenant: String,
        /// What it may do.
        #[arg(long, default_value = "writer")]
        role: RoleChoice,
    },
    /// List the live tokens, without their secrets.
    List,
    /// End a token on all three silos.
    Revoke {
        /// Its `tokenId`.
        id: String,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RoleChoice {
    Reader,
    Writer,
    Administrator,
}

#[derive(clap::Subcommand)]
pub enum Tenant {
    /// List the tenants, or show one with the heads of its shards.
    Show {
        /// The tenant.
        name: Option<String>,
    },
    /// Create a tenant, or replace all of its settings.
    Set {
        /// The tenant.
        name: String,
        /// How many shards it has. They can only grow.
        #[arg(long, default_value_t = 1)]
        shards: u16,
        /// Admit only this content type. Repeat it for more.
        #[arg(long = "content-type", value_name = "TYPE")]
        content_types: Vec<String>,
        /// Admit only this purpose. Repeat it for more.
        #[arg(long = "purpose", value_name = "PURPOSE")]
        purposes: Vec<String>,
        /// Admit only records that their writer signed.
        #[arg(long)]
        require_proof: bool,
    },
}

pub fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    let answer: Value = match command {
        Command::Token(Token::Issue { principal, tenant, role }) => {
            let role = match role {
                RoleChoice::Reader => Role::Reader,
                RoleChoice::Writer => Role::Writer,
                RoleChoice::Administrator => Role::Administrator,
            };
            let grant = Grant { tenant_id: tenant, principal_id: principal, role };
            return print(&client.send::<IssuedToken>(Method::POST, "/tokens", &grant)?);
        }
        Command::Token(Token::List) => client.get("/tokens"),
        Command::Token(Token::Revoke { id }) => client.ask(Method::DELETE, &named("/tokens", &id)),
        Command::Tenant(Tenant::Show { name: None }) => client.get("/tenants"),
        Command::Tenant(Tenant::Show { name: Some(name) }) => client.get(&named("/tenants", &name)),
        Command::Tenant(Tenant::Set { name, shards, content_types, purposes, require_proof }) => {
            let settings = TenantSettings { shards, content_types, purposes, require_proof };
            client.send(Method::PUT, &named("/tenants", &name), &settings)
        }
        Command::RotateKey => client.ask(Method::POST, "/store-key:rotate"),
    }?;
    print(&answer)
}
