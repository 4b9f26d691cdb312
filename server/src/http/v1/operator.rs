//! Operator commands and their arbiter, for administrators' tokens.

use axum::Router;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
use trilease_cluster::{LedgerError, OperatorError, Order, Silo};
use trilease_ledger::arbiter::ExecutionState;
use trilease_ledger::{Code, Role};

use super::extract::{Caller, Payload};
use super::problem::Problem;
use super::{Reply, json, ok};

const REJECTED: &str = "TRL-REJECTED";

pub(super) fn routes() -> Router<Silo> {
    Router::new()
        .route("/v1/commands", post(command))
        .route("/v1/arbiter", get(show))
        .route("/v1/arbiter:arm", post(arm))
}

/// The principal of an administrator's token.
struct Administrator(String);

impl FromRequestParts<Silo> for Administrator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, silo: &Silo) -> Result<Self, Problem> {
        let Caller(ledger) = Caller::from_request_parts(parts, silo).await?;
        let caller = ledger.info().await?.caller;
        if caller.role != Role::Administrator {
            return Err(Code::Forbidden.because("only an administrator may operate").into());
        }
        Ok(Self(caller.principal_id))
    }
}

async fn command(
    State(silo): State<Silo>,
    Administrator(by): Administrator,
    Payload(order): Payload<Order>,
) -> Reply {
    let outcome = silo.operate(&order, &by).await?;
    match (outcome.fault(), outcome.state()) {
        (Some(fault), ExecutionState::NotExecuted) => Err(conflict(REJECTED, fault)),
        (Some(fault), _) => Err(conflict("TRL-NOT-CARRIED-OUT", fault)),
        (None, ExecutionState::Executing) => Ok(json(StatusCode::ACCEPTED, &outcome)),
        (None, _) => Ok(json(StatusCode::OK, &outcome)),
    }
}

fn conflict(code: &str, detail: String) -> Problem {
    Problem { status: StatusCode::CONFLICT, code: code.into(), detail }
}

async fn show(State(silo): State<Silo>, _: Administrator) -> Reply {
    ok(silo.arbiter().await.map_err(LedgerError::from))
}

async fn arm(State(silo): State<Silo>, Administrator(by): Administrator) -> Reply {
    ok(silo.arm(&by).await.map_err(LedgerError::from))
}

impl From<OperatorError> for Problem {
    fn from(error: OperatorError) -> Self {
        match error {
            OperatorError::Invalid(fault) => Code::Invalid.because(fault).into(),
            OperatorError::Refused(_) => conflict(REJECTED, error.to_string()),
            OperatorError::Unavailable(cause) => LedgerError::from(cause).into(),
        }
    }
}
