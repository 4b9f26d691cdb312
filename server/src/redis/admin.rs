//! The `TRILEASE` command, which the command line uses. Every reply is JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use trilease_cluster::{OperatorError, Policy, Silo, Unavailable};
use trilease_keyspace::{Args, Refusal};

use super::catalog::subcommand;

pub async fn run(silo: &Silo, who: &str, args: Args<'_>) -> Result<String, Refusal> {
    match (subcommand(args).as_str(), subcommand(args.skip(1)).as_str(), args.len()) {
        ("status", _, 1) => json(&silo.status()),
        ("policy", "get", 2) => answer(policy(silo).await),
        ("policy", "set", 3) => {
            answer(silo.set_policy(parse("policy change", &args[2])?, who).await)
        }
        ("arbiter", "get", 2) => answer(silo.arbiter().await),
        ("arbiter", "arm", 2) => answer(silo.arm(who).await),
        ("arbiter", "lease", 3) => answer(silo.lease(&parse("command", &args[2])?).await),
        ("arbiter", "submit", 4) => {
            answer(silo.submit(parse("lease", &args[2])?, &parse("action", &args[3])?, who).await)
        }
        _ => Err(Refusal::new(
            "ERR try TRILEASE STATUS, TRILEASE PERMIT, TRILEASE POLICY GET, TRILEASE POLICY SET json or TRILEASE ARBITER GET",
        )),
    }
}

fn parse<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(json)
        .map_err(|error| format!("ERR the {what} is not valid: {error}").into())
}

fn answer(result: Result<impl Serialize, impl Into<OperatorError>>) -> Result<String, Refusal> {
    match result.map_err(Into::into) {
        Ok(value) => json(&value),
        Err(OperatorError::Unavailable(cause)) => Err(cause.to_string().into()),
        Err(refusal) => Err(format!("ERR {refusal}").into()),
    }
}

async fn policy(silo: &Silo) -> Result<Policy, Unavailable> {
    let pass = silo.admit().await?;
    let (policy, index) = {
        let view = silo.view(&pass);
        (view.policy().clone(), view.applied())
    };
    silo.reveal(index).await.map(|()| policy)
}

fn json(value: &impl Serialize) -> Result<String, Refusal> {
    serde_json::to_string(value).map_err(|error| format!("ERR {error}").into())
}
