//! What is sent to a provider, and what its answers prove.

use serde::{Deserialize, Serialize};

use crate::{Canonical, Count};

/// A request with no body, complete but for its credential. Fields stand in JCS order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProviderRequest {
    /// The header that is to carry the credential.
    pub credential_header: String,
    /// The action's nonce, for the `Idempotency-Key` header.
    pub idempotency_key: String,
    /// The HTTP method.
    pub method: &'static str,
    /// How long to wait for the whole answer.
    pub timeout_ms: Count,
    /// Where it goes.
    pub url: String,
}

impl Canonical for ProviderRequest {
    const DOMAIN: &'static str = "PROVIDER-REQUEST";
}

/// What came of sending a request. Texts go into the ledger, so they never quote the provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Not one byte of the request left, for this reason.
    NotSent(String),
    /// It may have arrived, and no answer came, for this reason.
    Lost(String),
    /// The provider's status code, and the start of its body.
    Replied(u16, Vec<u8>),
}

/// What is known of an action's effect, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The action.
    pub action_id: Count,
    /// What is known.
    pub finding: Finding,
    /// How it is known.
    pub reason: String,
}

/// What an answer proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    /// The key was purged.
    Effected,
    /// The request never left.
    NotSent,
    /// The provider did not act and never will, though it may on another request.
    Declined,
    /// The provider acted in part.
    Partial,
    /// The provider has taken the request, and will say later what became of it.
    Accepted,
    /// Nothing.
    Unknown,
    /// The provider said something that another request would not change.
    Rejected,
}

/// An action whose nonce is consumed and whose `DISPATCHING` record is committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cleared {
    pub(crate) action_id: Count,
    pub(crate) request: ProviderRequest,
    pub(crate) can_look_up: bool,
}

impl Cleared {
    /// Hands the request to `send`, once, and says what the answer proves.
    pub async fn send<F: Future<Output = Answer>>(
        self,
        send: impl FnOnce(ProviderRequest) -> F,
    ) -> Report {
        let (finding, reason) = match send(self.request).await {
            Answer::NotSent(reason) => (Finding::NotSent, reason),
            Answer::Lost(reason) => (Finding::Unknown, reason),
            Answer::Replied(status, _) => {
                let finding = match status {
                    202 if self.can_look_up => Finding::Accepted,
                    200..300 => Finding::Effected,
                    401 | 403 | 408 | 429 => Finding::Declined,
                    300..500 => Finding::Rejected,
                    _ => Finding::Unknown,
                };
                (finding, format!("the provider answered {status}"))
            }
        };
        Report { action_id: self.action_id, finding, reason }
    }
}

/// A question about an action of unknown effect. Asking it changes nothing at the provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub(crate) action_id: Count,
    pub(crate) request: ProviderRequest,
}

impl Lookup {
    /// Hands the question to `send`, and says what the answer proves, if it could be asked.
    pub async fn send<F: Future<Output = Answer>>(
        self,
        send: impl FnOnce(ProviderRequest) -> F,
    ) -> Option<Report> {
        let said: serde_json::Value = match send(self.request).await {
            Answer::NotSent(_) => return None,
            Answer::Replied(200, body) => serde_json::from_slice(&body).unwrap_or_default(),
            // Even a 404 proves nothing: the purge may still be on its way.
            Answer::Replied(..) | Answer::Lost(_) => serde_json::Value::Null,
        };
        let (finding, reason) = match said["state"].as_str() {
            Some("done") => (Finding::Effected, "the provider says that it is done"),
            Some("failed") => (Finding::Declined, "the provider says that it failed for good"),
            Some("partial") => (Finding::Partial, "the provider says that it was done in part"),
            _ => (Finding::Unknown, "the provider does not say what became of it"),
        };
        Some(Report { action_id: self.action_id, finding, reason: reason.into() })
    }
}
