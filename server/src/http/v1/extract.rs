//! The parts of a request, each refused with a [`Problem`] that names the cause.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use trilease_cluster::{LedgerSession, Silo};
use trilease_ledger::{Code, Token};

use super::problem::Problem;

/// The largest append in base64, with room for its names and proofs.
const MAX_BODY_BYTES: usize = 6 << 20;

/// A client that stalls must not keep its part of a body in memory.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The ledger, under the request's bearer token. It comes first in every handler.
pub(super) struct Caller(pub LedgerSession);

impl FromRequestParts<Silo> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, silo: &Silo) -> Result<Self, Problem> {
        let credentials =
            parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        else {
            return Err(Code::Unauthenticated.because("send `Authorization: Bearer TOKEN`").into());
        };
        let session = silo.ledger(&Token::from(token));
        session.screen().await?;
        Ok(Self(session))
    }
}

/// The query string.
pub(super) struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Silo> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Silo) -> Result<Self, Problem> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|error| Code::Invalid.because(error.body_text()))?.0))
    }
}

/// The one variable segment of the path.
pub(super) struct Named<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Silo> for Named<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, silo: &Silo) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, silo).await;
        Ok(Self(path.map_err(|error| Code::Invalid.because(error.body_text()))?.0))
    }
}

/// The body, as JSON.
pub(super) struct Payload<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Silo> for Payload<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Silo) -> Result<Self, Problem> {
        let read = axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES);
        let body = match tokio::time::timeout(BODY_TIMEOUT, read).await {
            Ok(Ok(body)) => Ok(body),
            Ok(Err(error)) => Err(Code::TooLarge
                .because(format!("cannot read a body of at most {MAX_BODY_BYTES} bytes: {error}"))),
            Err(_) => {
                Err(Code::Invalid
                    .because(format!("the body did not arrive within {BODY_TIMEOUT:?}")))
            }
        }?;
        let json =
            axum::Json::from_bytes(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
        Ok(Self(json.map_err(|error| Code::Invalid.because(error.body_text()))?.0))
    }
}
