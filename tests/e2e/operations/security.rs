use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use base64::prelude::*;
use redis::Commands;
use trilease::Attach;
use trilease_wire::Slot;
use ureq::tls::{Certificate, TlsConfig};

use super::{FIRST, at, exchange, manage, refusal, series};
use crate::harness::{Cluster, Load, PATIENCE, connect, fails, succeeds, trilease};
use crate::harness::{wait_for, wait_until};

fn log_in(cluster: &Cluster, user: &str, password: &str) -> Option<redis::Connection> {
    connect(&cluster.url_as(FIRST, user, password), PATIENCE).ok()
}

/// The status and the body, for `login` as `user:password`.
fn https(cluster: &Cluster, path: &str, login: Option<&str>) -> (u16, String) {
    drop((*trilease_cluster::host::Host::system("").crypto).clone().install_default());
    let authority = Certificate::from_pem(&fs::read(cluster.authority()).unwrap()).unwrap();
    let tls = TlsConfig::builder().root_certs([authority].into()).build();
    let agent = ureq::config::Config::builder().proxy(None).http_status_as_error(false);
    let url = format!("https://localhost:{}{path}", cluster.port(FIRST) + 10);
    let mut request = agent.tls_config(tls).build().new_agent().get(url);
    if let Some(login) = login {
        let login = BASE64_STANDARD.encode(login.trim());
        request = request.header("Authorization", format!("Basic {login}"));
    }
    let mut response = request.call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[test]
fn beyond_loopback_a_silo_runs_only_with_tls_and_a_password() {
    let root = tempfile::tempdir().unwrap();
    let hosts = ["--host=db1.example", "--host=192.0.2.1", "--host=[2001:db8::1]"];
    succeeds(trilease(["init"]).arg(root.path()).args(hosts));
    let silo = root.path().join("silo1");
    let authorities =
        ["ca.key", "client-ca.key"].map(|name| fs::read(root.path().join(name)).unwrap());
    for file in silo.join("secrets").read_dir().unwrap().chain(silo.read_dir().unwrap()) {
        let file = file.unwrap().path();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
        assert!(!authorities.contains(&fs::read(&file).unwrap_or_default()), "{file:?}");
    }
    fails(trilease(["run"]).arg(&silo).env("TRILEASE_CLIENTS_TLS", "false"), "without TLS");
    fs::remove_file(silo.join("secrets/password")).unwrap();
    fails(trilease(["run"]).arg(&silo), "without a password");
}

#[test]
fn a_secure_cluster_serves_its_own_commands_and_no_stranger() {
    let cluster = Cluster::secure().running();
    assert_eq!(succeeds(&mut at(&cluster, FIRST, "call INCR n")), "1\n");
    succeeds(&mut at(&cluster, Slot::ALL[1], "ledger append orders coffee"));
    assert!(succeeds(&mut at(&cluster, FIRST, "ledger show --stream orders")).contains("coffee"));

    assert!(!exchange(cluster.port(FIRST), "PING\r\n").contains("PONG"));
    assert!(log_in(&cluster, "", "guess").is_none());
    assert!(refusal(&mut log_in(&cluster, "", "").unwrap(), "GET n").starts_with("NOAUTH"));
    let other = Cluster::secure();
    fails(at(&cluster, FIRST, "status --ca").arg(other.authority()), "certificate");

    let password = fs::read_to_string(cluster.dir(FIRST).join("secrets/password")).unwrap();
    assert_eq!(https(&cluster, "/readyz", None).0, 200);
    for path in ["/", "/status.json", "/metrics"] {
        let logins = [None, Some("default:guess"), Some(&*format!("default:{password}"))]
            .map(|login| https(&cluster, path, login).0);
        assert_eq!(logins, [401, 401, 200], "{path}");
    }
    let (_, metrics) = https(&cluster, "/metrics", Some(&format!(":{password}")));
    assert_eq!(series(&metrics, "trilease_failed_logins_total"), 4.0);
}

#[tokio::test]
async fn a_cache_attaches_over_tls_as_a_user_who_may_write() {
    let cluster = Cluster::secure();
    let writer = manage(&cluster, "user add app --role read-write");
    let reader = manage(&cluster, "user add viewer --role read-only");
    let cluster = cluster.running();
    let attach = |user: &str, password: &str| {
        let attach = Attach::to(Slot::ALL.map(|slot| format!("localhost:{}", cluster.port(slot))));
        let attach = attach.tls(fs::read(cluster.authority()).unwrap()).unwrap();
        attach.user(user).password(password.trim()).connect()
    };
    assert!(attach("viewer", &reader).await.unwrap_err().to_string().contains("NOPERM"));
    let cache = attach("app", &writer).await.unwrap().cache::<u64, u64>("prices").build();
    let load = |price| move || async move { Ok::<_, std::convert::Infallible>(price) };
    assert_eq!(cache.get_or_load(&1, load(5)).await.unwrap(), 5);
    cache.invalidate(&1).await.unwrap();
    assert_eq!(cache.get_or_load(&1, load(6)).await.unwrap(), 6);
}

#[test]
fn a_user_is_held_to_its_role_and_prefixes_until_it_is_removed() {
    let cluster = Cluster::secure().running();
    let shop = manage(&cluster, "user add shop --role read-write --prefix shop:");
    let viewer = manage(&cluster, "user add viewer --role read-only");
    let mut reader = wait_for("a new user", || log_in(&cluster, "viewer", &viewer));
    let mut writer = log_in(&cluster, "shop", &shop).unwrap();
    let users = fs::read_to_string(cluster.dir(FIRST).join("secrets/users.toml")).unwrap();
    assert!(!users.contains(shop.trim()));

    assert_eq!(writer.incr("shop:n", 1), Ok(1));
    for line in ["GET other", "FLUSHALL", "KEYS *", "TRILEASE BACKUP", "TRILEASE POLICY SET {}"] {
        assert!(refusal(&mut writer, line).starts_with("NOPERM"), "{line}");
    }
    let replies = ["MULTI", "INCR shop:n", "INCR other", "EXEC"].map(|it| refusal(&mut writer, it));
    assert!(replies[2].starts_with("NOPERM") && replies[3].starts_with("EXECABORT"), "{replies:?}");
    assert!(refusal(&mut reader, "DEL shop:n").starts_with("NOPERM"));

    // A login in the middle of a pipeline binds what follows it.
    let mut pipeline = redis::pipe();
    pipeline.incr("shop:n", 1).cmd("AUTH").arg("viewer").arg(viewer.trim()).incr("shop:n", 1);
    assert!(pipeline.exec(&mut cluster.connect(FIRST)).is_err());
    assert_eq!(reader.get("shop:n"), Ok(2));

    manage(&cluster, "user remove shop");
    wait_until("its connection to close", || refusal(&mut writer, "PING").starts_with("closed"));
    assert!(log_in(&cluster, "shop", &shop).is_none());
    assert_eq!(reader.get("shop:n"), Ok(2));
}

#[test]
fn passwords_and_certificates_rotate_under_open_connections() {
    let cluster = Cluster::secure().running();
    let old = fs::read_to_string(cluster.dir(FIRST).join("secrets/password")).unwrap();
    let mut open = cluster.connect(FIRST);
    let new = manage(&cluster, "user rotate default");
    wait_for("the new password", || log_in(&cluster, "", &new));
    assert!(log_in(&cluster, "", &old).is_some());
    manage(&cluster, "user retire default");
    wait_until("the old password to end", || log_in(&cluster, "", &old).is_none());

    let logged = |text: &str| wait_until(text, || cluster.process(FIRST).output().contains(text));
    let expiry = || {
        let (_, metrics) = https(&cluster, "/metrics", Some(&format!(":{new}")));
        series(&metrics, "trilease_certificate_expiry_timestamp_seconds")
    };
    let before = expiry();
    fs::write(cluster.dir(FIRST).join("server.pem"), "half copied").unwrap();
    logged("keeping the credentials");
    assert_eq!(expiry(), before);
    manage(&cluster, "cert renew --days 10");
    logged("runs out soon");
    assert_eq!(((before - expiry()) / 86_400.0).round(), 720.0);
    assert!(manage(&cluster, "cert show").contains("9 days left"));
    assert_eq!(open.incr("n", 1), Ok(1));

    let other = Cluster::secure();
    let mut renew = trilease(["cert", "renew", "--keys"]);
    fails(renew.args([other.root(), cluster.root()]), "not the key of this cluster");
}

#[test]
fn the_peer_key_and_peer_certificates_rotate_by_a_rolling_restart() {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster);
    manage(&cluster, "cert renew --peers");
    for slot in Slot::ALL {
        fs::write(cluster.dir(slot).join("secrets/peer.key"), "5a".repeat(32)).unwrap();
        cluster.stop(slot);
        cluster.run(slot);
        load.await_progress(&Slot::ALL);
    }
    load.finish(&cluster);
}

#[test]
fn a_certificate_from_another_authority_is_served() {
    let mut cluster = Cluster::secure();
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for slot in Slot::ALL {
        let write = |name, text| fs::write(cluster.dir(slot).join(name), text).unwrap();
        write("client-ca.pem", own.cert.pem());
        write("server.pem", own.cert.pem());
        if slot == FIRST {
            fails(
                trilease(["run"]).arg(cluster.dir(slot)),
                "cannot be used with secrets/server.key",
            );
        }
        write("secrets/server.key", own.signing_key.serialize_pem());
        cluster.run(slot);
    }
    succeeds(&mut at(&cluster, FIRST, "status --wait 60"));
}

#[test]
fn a_web_page_cannot_drive_a_loopback_silo() {
    let cluster = Cluster::start();
    let port = cluster.port(FIRST);
    let body = "POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET planted 1\r\n";
    assert_eq!(exchange(port, body), "");
    assert_eq!(cluster.connect(FIRST).exists("planted"), Ok(false));
    for (headers, status) in [
        ("Host: localhost:1", "200"),
        ("Host: [::1]:1\r\nOrigin: http://[::1]:1", "200"),
        ("Host: other.example", "403"),
        ("Host: localhost.other.example", "403"),
        ("Host: localhost:1\r\nOrigin: http://localhost:2", "403"),
        ("Host: localhost:1\r\nOrigin: null", "403"),
    ] {
        let request =
            format!("GET /status.json HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
        assert_eq!(&exchange(port + 10, &request)[9..12], status, "{headers}");
    }
    let long = format!("GET / HTTP/1.1\r\nPadding: {}", "x".repeat(16 << 10));
    assert!(!exchange(port + 10, &long).contains("200 OK"));
}

#[test]
fn a_tls_handshake_is_cut_off_after_a_few_kilobytes() {
    let cluster = Cluster::secure().running();
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", cluster.port(FIRST))).unwrap();
    // Shorter than the handshake's own deadline, so that only the limit on bytes can end it.
    stream.set_read_timeout(Some(Duration::from_secs(9))).unwrap();
    let record = [&[22, 3, 1, 0x3f, 0, 1, 0, 0xff, 0][..], &[0; 9000]].concat();
    std::io::Write::write_all(&mut stream, &record).unwrap();
    let ended = std::io::Read::read_to_end(&mut stream, &mut Vec::new());
    assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
}
