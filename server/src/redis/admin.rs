//! The `TRILEASE` command, which the command line uses. Every reply is JSON.

use serde::Serialize;
use trilease_cluster::{Policy, Silo, Unavailable};
use trilease_keyspace::{Args, Refusal};

use super::catalog::subcommand;

pub async fn run(silo: &Silo, who: &str, args: Args<'_>) -> Result<String, Refusal> {
    match (subcommand(args).as_str(), subcommand(args.skip(1)).as_str(), args.len()) {
        ("status", _, 1) => json(&silo.status()),
        ("policy", "get", 2) => json(&policy(silo).await.map_err(|cause| cause.to_string())?),
        ("policy", "set", 3) => {
            let change = serde_json::from_slice(&args[2]);
            let change =
                change.map_err(|error| format!("ERR the policy change is not valid: {error}"))?;
            json(&silo.set_policy(change, who).await.map_err(|cause| cause.to_string())?)
        }
        _ => Err(Refusal::new(
            "ERR try TRILEASE STATUS, TRILEASE PERMIT, TRILEASE POLICY GET or TRILEASE POLICY SET json",
        )),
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
