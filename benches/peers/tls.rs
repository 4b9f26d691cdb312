//! Clients that use TLS 1.3, beside Valkey's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use trilease_cluster::host::Host;

use crate::Method;
use crate::load::{Load, Pairs};
use crate::report::{Report, Unit};
use crate::resp::TLS;
use crate::system::System;

pub async fn time(method: &Method, report: &mut Report) -> anyhow::Result<()> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let client = ClientConfig::builder_with_provider(Host::system("").crypto)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let install = |directory: &Path| {
        let key = directory.join("secrets/server.key");
        fs::create_dir_all(directory.join("secrets"))?;
        fs::write(directory.join("server.pem"), made.cert.pem())?;
        fs::write(&key, made.signing_key.serialize_pem())?;
        fs::set_permissions(key, fs::Permissions::from_mode(0o600))
    };
    let rows = TLS.scope(TlsConnector::from(Arc::new(client)), async {
        let ours = System::trilease_with(method, |root| {
            for silo in [0, 1, 2].map(|slot| root.join(format!("silo{slot}"))) {
                let file = silo.join("trilease.toml");
                let mut settings: toml::Table = fs::read_to_string(&file)?.parse()?;
                settings["clients"]["tls"] = true.into();
                fs::write(file, settings.to_string())?;
                install(&silo)?;
            }
            Ok(())
        })
        .await?;
        let files = tempfile::tempdir()?;
        install(files.path())?;
        compare(method, &ours, &System::durable_valkey_with_tls(files.path()).await?).await
    });
    let header = ["work", "Trilease", "Valkey, synced, 2 replicas", "ratio"];
    report.table("tls", &header, &rows.await?);
    Ok(())
}

async fn compare(
    method: &Method,
    ours: &System,
    valkey: &System,
) -> anyhow::Result<Vec<Vec<String>>> {
    Load::GET.fill(ours).await?;
    Load::GET.fill(valkey).await?;
    let (mut rows, leader) = (Vec::new(), [ours.addresses[ours.leader().await?]]);
    for (work, clients, depth, reads) in [
        ("GET, 16 connections 64 deep", 16, 64, 1.0),
        ("GET, 50 connections, unpipelined", 50, 1, 1.0),
        ("durable SET, 16 connections 64 deep", 16, 64, 0.0),
    ] {
        let load = Load { clients, depth, reads, ..Load::GET };
        let pairs = Pairs::of(method, load, (ours, &leader), (valkey, &valkey.addresses[..1]));
        let (unit, [us, them]) = match pairs.await? {
            pairs if reads > 0.0 => (Unit::PerCpuSecond, pairs.medians(|it| it.per_cpu_second)),
            pairs => (Unit::PerSecond, pairs.medians(|it| it.per_second)),
        };
        rows.push(vec![work.into(), unit.show(us), unit.show(them), format!("{:.2}×", us / them)]);
    }
    Ok(rows)
}
