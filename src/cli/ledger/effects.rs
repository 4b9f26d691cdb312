//! `trilease ledger broker`, `connector` and `actions`.

use serde::Deserialize;
use serde_json::Value;
use trilease_ledger::dispatch::{self, Action, ActionState, Settlement, Verdict};
use trilease_ledger::events::BrokerAddress;
use ureq::http::Method;

use super::client::Client;
use super::{print, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish every event to NATS JetStream.
    #[command(subcommand)]
    Broker(Broker),
    /// Purge a CDN when an audited key changes.
    #[command(subcommand)]
    Connector(Connector),
    /// List and settle the purges that are unresolved.
    #[command(subcommand)]
    Actions(Actions),
}

#[derive(clap::Subcommand)]
pub enum Broker {
    /// Print the broker, its last trouble, and how far each shard is published.
    Show,
    /// Publish each shard from its first event on. A credential goes in secrets/nats.credential.
    Set {
        /// `nats://HOST:PORT` or `tls://HOST:PORT`.
        // `url` is the id of the option that names the silo.
        #[arg(value_name = "URL")]
        address: String,
        /// The stream, which is made if it does not exist.
        #[arg(long, default_value = BrokerAddress::DEFAULT_STREAM)]
        stream: String,
    },
    /// Stop publishing.
    Remove,
}

#[derive(clap::Subcommand)]
pub enum Connector {
    /// Print the connector, and how its work stands.
    Show,
    /// Set the connector, with all of its settings. A credential goes in secrets/cdn.credential.
    Set(Settings),
    /// Stop purging. Unresolved actions stay.
    Remove,
}

#[derive(clap::Args)]
pub struct Settings {
    /// Where a purge goes, such as `https://cdn.example/purge/{key}`.
    purge_url: String,
    /// The method of a purge.
    #[arg(long, default_value = "post", ignore_case = true)]
    method: MethodChoice,
    /// Where to ask what became of a purge, such as `https://cdn.example/purges/{nonce}`.
    #[arg(long, value_name = "URL")]
    status_url: Option<String>,
    /// The header that carries the credential.
    #[arg(long, value_name = "NAME", default_value_t = defaults().credential_header)]
    credential_header: String,
    /// How long the CDN has to answer. After that the effect is unknown.
    #[arg(long, default_value_t = defaults().timeout_ms)]
    timeout_ms: u32,
    /// Purge only keys of this database.
    #[arg(long = "db", default_value_t = 0)]
    database: u8,
    /// Purge only keys that start with this [default: every audited key].
    #[arg(long)]
    prefix: Option<String>,
    /// The most purges in a minute. Further ones wait.
    #[arg(long, default_value_t = defaults().per_minute)]
    per_minute: u32,
}

fn defaults() -> dispatch::Connector {
    dispatch::Connector::default()
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodChoice {
    Post,
    Purge,
    Delete,
}

#[derive(clap::Subcommand)]
pub enum Actions {
    /// List the unresolved actions: id, state, since when, key and reason.
    List {
        /// Print each as a line of JSON.
        #[arg(long)]
        json: bool,
    },
    /// Decide what became of actions.
    Settle {
        /// Their ids.
        #[arg(required_unless_present = "all")]
        ids: Vec<u64>,
        /// Every action that is UNKNOWN_EFFECT or OPERATOR_REQUIRED.
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        /// What you decide.
        #[arg(long = "as")]
        verdict: VerdictChoice,
        /// Why, for the record.
        #[arg(long)]
        note: Option<String>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum VerdictChoice {
    /// The key has been purged.
    Effected,
    /// It has not, and nothing more is to be sent.
    NotEffected,
    /// Purge it with a new action.
    Compensate,
}

impl From<Settings> for dispatch::Connector {
    fn from(settings: Settings) -> Self {
        Self {
            purge_url: settings.purge_url,
            method: match settings.method {
                MethodChoice::Post => dispatch::Method::Post,
                MethodChoice::Purge => dispatch::Method::Purge,
                MethodChoice::Delete => dispatch::Method::Delete,
            },
            status_url: settings.status_url.unwrap_or_default(),
            credential_header: settings.credential_header,
            timeout_ms: settings.timeout_ms,
            database: settings.database,
            prefix: settings.prefix.unwrap_or_default(),
            per_minute: settings.per_minute,
        }
    }
}

pub fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    let answer: Value = match command {
        Command::Broker(Broker::Show) => client.get("/broker"),
        Command::Broker(Broker::Set { address: url, stream }) => {
            client.send(Method::PUT, "/broker", &BrokerAddress { url, stream })
        }
        Command::Broker(Broker::Remove) => client.ask(Method::DELETE, "/broker"),
        Command::Connector(Connector::Show) => client.get("/connector"),
        Command::Connector(Connector::Set(settings)) => {
            client.send(Method::PUT, "/connector", &dispatch::Connector::from(settings))
        }
        Command::Connector(Connector::Remove) => client.ask(Method::DELETE, "/connector"),
        Command::Actions(command) => return actions(client, command),
    }?;
    print(&answer)
}

fn actions(client: &Client, command: Actions) -> anyhow::Result<()> {
    match command {
        Actions::List { json: false } => unresolved(client)?.iter().try_for_each(line),
        Actions::List { json: true } => {
            unresolved(client)?.iter().try_for_each(|action| say(serde_json::to_string(action)?))
        }
        Actions::Settle { mut ids, all, verdict, note } => {
            if all {
                let stuck = [ActionState::UnknownEffect, ActionState::OperatorRequired];
                let actions =
                    unresolved(client)?.into_iter().filter(|it| stuck.contains(&it.state));
                ids.extend(actions.map(|action| action.action_id.0));
            }
            let verdict = match verdict {
                VerdictChoice::Effected => Verdict::Effected,
                VerdictChoice::NotEffected => Verdict::NotEffected,
                VerdictChoice::Compensate => Verdict::Compensate,
            };
            let settlement = Settlement { verdict, note };
            ids.into_iter().try_for_each(|id| {
                line(&client.send(
                    Method::POST,
                    &format!("/actions/{id}/settlement"),
                    &settlement,
                )?)
            })
        }
    }
}

fn unresolved(client: &Client) -> anyhow::Result<Vec<Action>> {
    #[derive(Deserialize)]
    struct Listing {
        items: Vec<Action>,
    }
    Ok(client.get::<Listing>("/actions")?.items)
}

fn line(Action { action_id, state, since, stream_id, reason, .. }: &Action) -> anyhow::Result<()> {
    let [stream, reason] = [stream_id, reason].map(|text| text.escape_debug());
    say(format_args!("{action_id}\t{state}\t{since}\t{stream}\t{reason}"))
}
