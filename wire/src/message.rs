use serde::{Serialize, Serializer};

use crate::codec::{MAX_MESSAGE_BYTES, Object, Source, require};
use crate::layout::{FLAT_GRANT, FLAT_PREPARE, FLAT_REFRESH, FLAT_REVOKE};
use crate::signed::{Domain, Shape};
use crate::{
    Authenticator, Digest, GrantReply, GrantRequest, Malformed, Operation, PrepareReply,
    PrepareRequest, ReadyProof, RefreshHint, RefreshReceipt, RevokeReply, RevokeRequest, Signed,
};

/// Evaluates `$then` with `$flat` as the layout of an operation's flat rejection.
macro_rules! with_flat {
    ($operation:expr, |$flat:ident| $then:expr) => {
        with_flat!($operation, $flat, $then,
            Prepare FLAT_PREPARE, Grant FLAT_GRANT, Revoke FLAT_REVOKE, Refresh FLAT_REFRESH)
    };
    ($operation:expr, $flat:ident, $then:expr, $($variant:ident $layout:ident),+) => {
        match $operation {
            $(Operation::$variant => { let $flat = &$layout; $then })+
        }
    };
}

fn name_of<T: Object>(_: &T) -> &'static str {
    T::NAME
}

fn has_alias_of<T: Shape>(bytes: &[u8]) -> bool {
    Source(bytes).delimited() == Ok(T::Layout::ALIAS.as_bytes())
}

macro_rules! messages {
    ($($body:ident),+) => {
        /// Any valid message. It serializes as its wire fields.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(clippy::large_enum_variant, reason = "it is matched at once, never stored")]
        pub enum Message {
            $(
                #[doc = concat!("A [`", stringify!($body), "`].")]
                $body(Signed<$body>),
            )+
            /// The unsigned refusal of a request that was not authentic. It is never a success.
            Flat(Operation),
        }

        impl Message {
            /// Accepts exactly the bytes that [`Message::encode`] can produce.
            pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
                require(bytes.len() <= MAX_MESSAGE_BYTES, "larger than 64 KiB")?;
                $(if has_alias_of::<$body>(bytes) {
                    return match $body::DOMAIN {
                        Domain::Reply(operation) if Self::Flat(operation).encode() == bytes => {
                            Ok(Self::Flat(operation))
                        }
                        _ => Signed::decode(bytes).map(Self::$body),
                    };
                })+
                Err(Malformed::new("does not start with the alias of a request, reply or proof"))
            }

            /// The flat rejection that answers `request`, if its alias is a request's.
            pub fn flat_rejection(request: &[u8]) -> Option<Self> {
                $(if let Domain::Request(operation) = $body::DOMAIN && has_alias_of::<$body>(request) {
                    return Some(Self::Flat(operation));
                })+
                None
            }

            /// The canonical bytes.
            pub fn encode(&self) -> Vec<u8> {
                match self {
                    $(Self::$body(signed) => signed.encode(),)+
                    Self::Flat(operation) => with_flat!(operation, |flat| flat.encode()),
                }
            }

            /// The middle of its alias, such as `grant-request`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$body(_) => <$body as Shape>::Layout::NAME,)+
                    Self::Flat(operation) => with_flat!(operation, |flat| name_of(flat)),
                }
            }

            /// See [`Signed::signing_bytes`]. A flat rejection has none.
            pub fn signing_bytes(&self) -> Option<Vec<u8>> {
                match self {
                    $(Self::$body(signed) => Some(signed.signing_bytes()),)+
                    Self::Flat(_) => None,
                }
            }

            /// Whether [`Authenticator::authenticate`] accepts it.
            pub fn is_authentic(&self, authenticator: &Authenticator) -> bool {
                match self {
                    $(Self::$body(signed) => authenticator.authenticate(*signed).is_some(),)+
                    Self::Flat(_) => false,
                }
            }
        }

        impl Serialize for Message {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$body(signed) => signed.serialize(serializer),)+
                    Self::Flat(operation) => with_flat!(operation, |flat| flat.serialize(serializer)),
                }
            }
        }
    };
}

messages!(
    ReadyProof,
    PrepareRequest,
    GrantRequest,
    RevokeRequest,
    RefreshHint,
    PrepareReply,
    GrantReply,
    RevokeReply,
    RefreshReceipt
);

impl Message {
    /// See [`Signed::digest`]. Only a request has one.
    pub fn request_digest(&self) -> Option<Digest> {
        match self {
            Self::PrepareRequest(request) => request.digest(),
            Self::GrantRequest(request) => request.digest(),
            Self::RevokeRequest(request) => request.digest(),
            Self::RefreshHint(request) => request.digest(),
            _ => None,
        }
    }

    /// Whether this is a request and `reply` answers it. See [`Signed::matches`].
    pub fn is_answered_by(&self, reply: &Self) -> bool {
        match (self, reply) {
            (Self::PrepareRequest(sent), Self::PrepareReply(got)) => sent.matches(got).is_some(),
            (Self::GrantRequest(sent), Self::GrantReply(got)) => sent.matches(got).is_some(),
            (Self::RevokeRequest(sent), Self::RevokeReply(got)) => sent.matches(got).is_some(),
            (Self::RefreshHint(sent), Self::RefreshReceipt(got)) => sent.matches(got).is_some(),
            _ => false,
        }
    }
}
