use trilease_wire::{
    Authenticated, Authenticator, GrantRequest, Message, PrepareRequest, RefreshHint, Request,
    RevokeRequest, Signed, Slot, Terms,
};

/// An authentic request from the silo that it claims to be from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "a few exist at a time, and `Copy` keeps them simple")]
pub enum Inbound {
    /// For [`Receiver::handle_prepare`](super::Receiver::handle_prepare).
    Prepare(Authenticated<PrepareRequest>),
    /// For [`Receiver::handle_grant`](super::Receiver::handle_grant).
    Grant(Authenticated<GrantRequest>),
    /// For [`Receiver::handle_revoke`](super::Receiver::handle_revoke).
    Revoke(Authenticated<RevokeRequest>),
    /// For [`Receiver::screen_hint`](super::Receiver::screen_hint), then the coordinator.
    Refresh(Authenticated<RefreshHint>),
}

impl Inbound {
    /// Decodes and verifies what `origin` sent. Nothing else can reach a state machine, so all
    /// other input changes nothing. Answer it with [`Message::flat_rejection`].
    pub fn open(authenticator: &Authenticator, origin: Slot, bytes: &[u8]) -> Option<Self> {
        fn verify<Q: Request>(
            authenticator: &Authenticator,
            origin: Slot,
            request: Signed<Q>,
        ) -> Option<Authenticated<Q>> {
            authenticator.authenticate(request).filter(|request| request.origin() == origin)
        }
        match Message::decode(bytes).ok()? {
            Message::PrepareRequest(it) => verify(authenticator, origin, it).map(Self::Prepare),
            Message::GrantRequest(it) => verify(authenticator, origin, it).map(Self::Grant),
            Message::RevokeRequest(it) => verify(authenticator, origin, it).map(Self::Revoke),
            Message::RefreshHint(it) => verify(authenticator, origin, it).map(Self::Refresh),
            _ => None,
        }
    }

    /// The terms of a prepare or a grant, which a silo can take only once it has caught up.
    pub fn round_terms(&self) -> Option<Terms> {
        match self {
            Self::Prepare(request) => Some(request.terms()),
            Self::Grant(request) => Some(request.terms()),
            Self::Revoke(_) | Self::Refresh(_) => None,
        }
    }
}
