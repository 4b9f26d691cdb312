//! What a request must show: a fitting `Host` and `Origin`, and for some pages a login.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use zeroize::Zeroizing;

use super::Shared;
use crate::access::LoginError;

/// The names that a request's `Host` may have.
#[derive(Clone, Debug)]
pub enum Hosts {
    /// Any, since the port has TLS and a browser checks the name against the certificate.
    Certified,
    /// An IP address, `localhost`, or one of these. A web page whose own name was pointed at this
    /// silo has none of them.
    Named(Vec<String>),
}

impl Hosts {
    fn admits(&self, host: &HeaderValue) -> bool {
        let Self::Named(names) = self else { return true };
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name.eq_ignore_ascii_case("localhost")
                || names.iter().any(|known| known.eq_ignore_ascii_case(name))
        })
    }
}

/// Turns away what a web page of another site has made a browser send.
pub(super) fn screen(hosts: &Hosts, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
    // Browsers always send a host. Health checks often do not.
    let host = headers.get(header::HOST);
    if host.is_some_and(|host| !hosts.admits(host)) {
        let refusal = "this silo does not go by that Host; add it to `names` in trilease.toml\n";
        return Err((StatusCode::FORBIDDEN, refusal));
    }
    let is_own = |origin: &HeaderValue| {
        let site = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        site.zip(host).is_some_and(|((_, site), host)| host.as_bytes() == site.as_bytes())
    };
    if !headers.get_all(header::ORIGIN).iter().all(is_own) {
        return Err((StatusCode::FORBIDDEN, "requests from another Origin are refused\n"));
    }
    Ok(())
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(rest.trim())
}

pub(super) fn shows_token(headers: &HeaderMap) -> bool {
    credentials(headers, "Bearer").is_some()
}

/// Lets any user in, by HTTP's Basic scheme.
pub(super) async fn log_in(
    State(shared): State<Arc<Shared>>,
    Extension(from): Extension<IpAddr>,
    request: Request,
    next: Next,
) -> Response {
    let access = shared.redis.access();
    let pair = credentials(request.headers(), "Basic")
        .and_then(|encoded| BASE64_STANDARD.decode(encoded).ok().map(Zeroizing::new));
    let outcome = match pair {
        _ if access.first_user().is_some() => Ok(()),
        None => Err(LoginError::Wrong),
        Some(pair) => {
            let mut parts = pair.splitn(2, |byte| *byte == b':');
            let name = parts.next().filter(|name| !name.is_empty());
            access.log_in(from, name, parts.next().unwrap_or_default()).await.map(drop)
        }
    };
    match outcome {
        Ok(()) => next.run(request).await,
        Err(LoginError::Throttled) => {
            (StatusCode::TOO_MANY_REQUESTS, "too many failed logins\n").into_response()
        }
        Err(_) => {
            let challenge =
                [(header::WWW_AUTHENTICATE, r#"Basic realm="Trilease", charset="UTF-8""#)];
            (StatusCode::UNAUTHORIZED, challenge, "log in as any user\n").into_response()
        }
    }
}
