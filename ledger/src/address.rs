//! The addresses that an administrator gives for a broker or a provider.

use http::Uri;

use crate::limits::MAX_ADDRESS;
use crate::refusal::require;
use crate::{Code, Refusal};

/// No refusal quotes the address, which may hold a password by mistake.
pub(crate) fn parse(field: &str, text: &str, schemes: [&str; 2]) -> Result<Uri, Refusal> {
    require!(text.len() <= MAX_ADDRESS, TooLarge, "{field} is over {MAX_ADDRESS} bytes");
    let [plain, secure] = schemes;
    let malformed =
        || Code::Invalid.because(format!("{field} is not like {secure}://HOST or {plain}://HOST"));
    let uri: Uri = text.parse().map_err(|_| malformed())?;
    let known = uri.scheme_str().is_some_and(|scheme| schemes.contains(&scheme));
    let authority = uri.authority().filter(|_| known).ok_or_else(malformed)?;
    require!(
        !authority.as_str().contains('@'),
        Invalid,
        "{field} goes into the ledger, so it must hold no user or password"
    );
    require!(
        !authority.host().is_empty()
            && (authority == authority.host() || authority.port_u16().is_some_and(|port| port > 0)),
        Invalid,
        "{field} has no valid host and port"
    );
    require!(text.is_ascii() && !text.contains('#'), Invalid, "{field} must be ASCII, with no `#`");
    Ok(uri)
}
