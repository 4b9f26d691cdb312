//! Data that a released version stored must open, whole, in every later one.
//!
//! `tests/formats/vN` holds the three data directories of a small cluster in format N, and its backup.
//! They are never rewritten: a new format gets a new folder, from the ignored test here.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use trilease_cluster::{Operation, PolicyChange, Silo, SiloConfig};
use trilease_keyspace::{Batch, Command, Origin, Request};
use trilease_ledger::verify;
use uuid::Uuid;

use crate::Cluster;
use crate::ledger::answered;

const CURRENT: &str = "v2";

/// What the files are bound to. The certificates are new in each run.
fn fix(config: &mut SiloConfig) {
    (config.cluster, config.incarnation) = (Uuid::from_u128(1), Uuid::from_u128(2));
    (*config.hash_seed, *config.ledger_secret) = (3, [4; 32]);
}

fn folder(version: &str, slot: usize) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{version}/silo{slot}"))
}

fn backup(version: &str) -> PathBuf {
    folder(version, 0).with_file_name("backup")
}

fn copy(from: &Path, to: &Path) {
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

/// Runs commands through the log, and gives their replies on one line.
async fn run(silo: &Silo, commands: &[String]) -> String {
    let mut batch = Batch::new(Origin::default());
    for command in commands {
        let mut words = command.split(' ').map(str::as_bytes);
        let name = words.next().and_then(Command::named).unwrap();
        batch.push(name, Request::from_iter(words).args());
    }
    let operation = Operation::Keys(batch.into_bytes().into());
    let reply = answered(async || Ok(silo.propose(operation.clone()).await?.await?.reply)).await;
    String::from_utf8(reply).unwrap().replace("\r\n", " ")
}

#[tokio::test]
async fn format_1_opens_with_its_keys_policy_and_ledger() {
    open_whole("v1").await;
}

#[tokio::test]
async fn format_2_opens_with_its_keys_policy_and_ledger() {
    open_whole("v2").await;
}

/// Opens the data directories, and then a cluster that is restored from the backup.
async fn open_whole(version: &str) {
    let mut cluster = Cluster::found(fix);
    for slot in 0..3 {
        copy(&folder(version, slot), cluster.directories[slot].path());
    }
    cluster.run_all().await;
    assert_whole(cluster).await;

    let mut cluster = Cluster::found(|config| {
        fix(config);
        config.incarnation = Uuid::from_u128(5);
    });
    for slot in 0..3 {
        let (host, backup) = (cluster.host(slot), File::open(backup(version)).unwrap());
        Silo::create_restored(&host, &cluster.configs[slot], backup, 0).await.unwrap();
    }
    cluster.run_all().await;
    assert_whole(cluster).await;
}

async fn assert_whole(cluster: Cluster) {
    for place in ["snapshot", "log"] {
        let reads =
            ["get string", "hget hash field", "get counter", "pexpiretime timed", "exists gone"];
        let reads = reads.map(|read| read.replacen(' ', &format!(" {place}:"), 1));
        assert_eq!(run(&cluster.silos[2], &reads).await, "$2 ab $1 v $1 7 :99999999999999 :0 ");
    }
    assert_eq!(cluster.keys(), [9; 3]);
    assert_eq!(cluster.silos[1].status().policy.memory_limit, 123_456_789);
    let key = answered(async || cluster.ledger(0).info().await).await.store_keys[0];
    assert_eq!(verify(&cluster.export(1).await[..], key, None).unwrap().entries, 2);
    assert!(cluster.append(0, 1).await.replayed);
    cluster.stop().await;
}

#[tokio::test]
#[ignore = "writes the folder of a new format"]
async fn write_the_current_format() {
    assert!(!folder(CURRENT, 0).exists(), "a released format's files must stay as they are");
    let mut cluster = Cluster::found(fix);
    cluster.create_all().await;
    cluster.run_all().await;
    let change = PolicyChange { memory_limit: Some(123_456_789), ..PolicyChange::default() };
    cluster.silos[0].set_policy(change, "test").await.unwrap();
    for (number, place) in (0..).zip(["snapshot", "log"]) {
        let writes = [
            "set string a",
            "append string b",
            "hset hash field v",
            "incrby counter 7",
            "set timed t pxat 99999999999999",
            "set gone g",
            "del gone",
        ];
        run(&cluster.silos[1], &writes.map(|write| write.replacen(' ', &format!(" {place}:"), 1)))
            .await;
        cluster.append(2, number).await;
        if place == "snapshot" {
            crate::set(&cluster.silos[0], "filler", &[0; 20_000]).await;
            let taken = |slot: usize| cluster.directories[slot].path().join("snapshot").exists();
            crate::eventually("a snapshot", || (0..3).all(taken)).await;
        }
    }
    cluster.settle().await;
    let saved = cluster.silos[0].backup().await.unwrap();
    fs::create_dir_all(folder(CURRENT, 0)).unwrap();
    saved.write(File::create(backup(CURRENT)).unwrap()).unwrap();
    futures_util::future::join_all(cluster.silos.iter().map(Silo::stop)).await;
    for slot in 0..3 {
        fs::create_dir_all(folder(CURRENT, slot)).unwrap();
        copy(cluster.directories[slot].path(), &folder(CURRENT, slot));
    }
}
