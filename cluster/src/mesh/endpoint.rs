//! The QUIC endpoint: mutual TLS under the cluster's own authority, with no resumption or 0-RTT.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig, TransportConfig};
use ring::{hkdf, hmac};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, version};
use trilease_wire::Slot;

use crate::host::Host;
use crate::{Fault, SiloConfig};

/// Names the version of everything that travels between silos.
const PROTOCOL: &[u8] = b"trilease/1";

/// Peers speak several times a second, so a link that is silent this long is dead. Redialling
/// recovers sooner than QUIC's own backoff would.
const IDLE_TIMEOUT_MS: u32 = 2_000;

/// Streams that one peer may have open. A healthy link uses about ten.
const MAX_STREAMS: u32 = 256;

/// What one stream may have in flight. The connection has room for all streams at once, so a
/// stalled bulk stream cannot use up the room of a control stream.
const STREAM_WINDOW: u32 = 4 << 20;

/// Handshakes waiting to be accepted. There are only two peers.
const MAX_INCOMING: usize = 64;

/// The largest datagram tried. Discovery finds what the path really carries.
const MAX_DATAGRAM: u16 = 6_500;

/// The name in a slot's certificate.
pub(crate) fn slot_name(slot: Slot) -> &'static str {
    ["silo0.trilease", "silo1.trilease", "silo2.trilease"][slot.index()]
}

/// The slot that a peer's verified certificate names.
pub(super) fn peer_slot(connection: &quinn::Connection) -> Option<Slot> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    let certificate = ParsedCertificate::try_from(chain.first()?).ok()?;
    Slot::ALL.into_iter().find(|slot| {
        ServerName::try_from(slot_name(*slot))
            .is_ok_and(|name| rustls::client::verify_server_name(&certificate, &name).is_ok())
    })
}

pub(super) fn bind(host: &Host, config: &SiloConfig) -> Result<Endpoint, Fault> {
    let (server, client) = configure(host, config).map_err(|error| {
        Fault::Config(format!("cannot use the silo's certificate and key: {error}"))
    })?;

    // The same key after a restart lets this silo reset its peers' stale connections at once.
    let reset_key =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &config.private_key), b"stateless reset");
    let mut settings =
        EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset_key.as_ref())));
    let machine = Machine(host.clone());
    settings.rng_seed(Some(host.random())).cid_generator(move || Box::new(machine.clone()));
    settings
        .max_udp_payload_size(MAX_DATAGRAM)
        .map_err(|error| Fault::Config(error.to_string()))?;

    let listen = || {
        let socket = host.network.bind(config.listen)?;
        Endpoint::new_with_abstract_socket(settings, Some(server), socket, host.network.runtime())
    };
    let mut endpoint = listen().map_err(|error| Fault::Listen(config.listen, Arc::new(error)))?;
    endpoint.set_default_client_config(client);
    Ok(endpoint)
}

fn configure(
    host: &Host,
    config: &SiloConfig,
) -> Result<(quinn::ServerConfig, quinn::ClientConfig), Box<dyn std::error::Error>> {
    let machine = Arc::new(Machine(host.clone()));
    let mut roots = RootCertStore::empty();
    roots.add(config.authority.clone())?;
    let roots = Arc::new(roots);
    let chain = vec![config.certificate.clone()];

    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.clone(), host.crypto.clone()).build()?;
    let mut server =
        rustls::ServerConfig::builder_with_details(host.crypto.clone(), machine.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), config.key().into())?;
    server.alpn_protocols = vec![PROTOCOL.to_vec()];
    server.send_tls13_tickets = 0;

    let mut client =
        rustls::ClientConfig::builder_with_details(host.crypto.clone(), machine.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, config.key().into())?;
    client.alpn_protocols = vec![PROTOCOL.to_vec()];
    client.resumption = rustls::client::Resumption::disabled();

    let mut discovery = quinn::MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_DATAGRAM);
    // Nearly every packet gets an answer that can carry its acknowledgement.
    let mut acknowledgements = quinn::AckFrequencyConfig::default();
    acknowledgements.ack_eliciting_threshold(8_u8.into());
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(Some(quinn::VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .initial_rtt(Duration::from_millis(20))
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .send_window(u64::from(STREAM_WINDOW) * u64::from(MAX_STREAMS))
        .ack_frequency_config(Some(acknowledgements))
        .mtu_discovery_config(Some(discovery));
    let transport = Arc::new(transport);

    let token_key = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(&host.random::<32>());
    let mut server = quinn::ServerConfig::new(
        Arc::new(QuicServerConfig::try_from(server)?),
        Arc::new(token_key),
    );
    server
        .transport_config(transport.clone())
        .time_source(machine.clone())
        .max_incoming(MAX_INCOMING);
    let mut client = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(client)?));
    client
        .transport_config(transport)
        .initial_dst_cid_provider(Arc::new(move || ConnectionId::new(&machine.0.random::<20>())));
    Ok((server, client))
}

/// The host's clock and entropy, in the shapes that quinn and rustls ask for.
#[derive(Clone)]
struct Machine(Host);

impl std::fmt::Debug for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Machine")
    }
}

impl rustls::time_provider::TimeProvider for Machine {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(self.0.clock.wall()))
    }
}

impl quinn::TimeSource for Machine {
    fn now(&self) -> SystemTime {
        UNIX_EPOCH + self.0.clock.wall()
    }
}

/// It takes any id for one of its own, so one from before a restart gets its reset.
impl ConnectionIdGenerator for Machine {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&self.0.random::<8>())
    }

    fn cid_len(&self) -> usize {
        8
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
