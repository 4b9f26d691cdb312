//! Errors as RFC 9457 problem details.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use trilease_cluster::{LedgerError, Unavailable};
use trilease_ledger::{Code, Refusal};

pub(super) struct Problem {
    pub status: StatusCode,
    pub code: String,
    pub detail: String,
}

impl From<Refusal> for Problem {
    fn from(Refusal { code, detail }: Refusal) -> Self {
        let status = match code {
            Code::Invalid | Code::Cursor => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::StreamSequence | Code::StaleEpoch | Code::Equivocation => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::NotAdmitted
            | Code::ProofTargetMismatch
            | Code::ProofAlgorithmConfusion
            | Code::ProofInvalid => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, code: code.to_string(), detail }
    }
}

impl From<LedgerError> for Problem {
    fn from(error: LedgerError) -> Self {
        let (status, code) = match error {
            LedgerError::Refused(refusal) => return refusal.into(),
            LedgerError::Unavailable(Unavailable::ClusterDown | Unavailable::DiskFull) => {
                (StatusCode::SERVICE_UNAVAILABLE, "TRL-CLUSTERDOWN")
            }
            LedgerError::Unavailable(Unavailable::Unknown) => {
                (StatusCode::GATEWAY_TIMEOUT, "TRL-UNKNOWN")
            }
            LedgerError::Storage(_) => (StatusCode::INTERNAL_SERVER_ERROR, "TRL-STORAGE"),
        };
        Self { status, code: code.into(), detail: error.to_string() }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = serde_json::json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "code": self.code,
            "detail": self.detail,
        });
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (self.status, content_type, body.to_string()).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
