//! Erased content leaves every file of every silo.

use std::fs;

use trilease_ledger::{Append, verify};

use crate::ledger::answered;
use crate::{Cluster, eventually};

const SECRET: &[u8] = b"Ann lives at 7 Quince Lane";

impl Cluster {
    /// The files of a silo that hold the secret. One that vanishes meanwhile counts as holding it.
    fn holders(&self, slot: usize) -> Vec<String> {
        let files = fs::read_dir(self.directories[slot].path()).unwrap().map(Result::unwrap);
        let holds = |bytes: Vec<u8>| bytes.windows(SECRET.len()).any(|part| part == SECRET);
        let holders = files.filter(|file| fs::read(file.path()).map_or(true, holds));
        holders.map(|file| file.file_name().into_string().unwrap()).collect()
    }
}

#[tokio::test]
async fn erased_bytes_leave_the_files_of_running_restarted_and_absent_silos() {
    // Nothing but the erasure may cause a snapshot.
    let mut cluster = Cluster::found(|config| config.snapshot_after = u64::MAX);
    cluster.create_all().await;
    cluster.run_all().await;
    let secret = Append::new("secret", "people", 0, SECRET.to_vec());
    let appended = answered(async || cluster.ledger(0).append(secret.clone()).await).await;
    let id = appended.signed.receipt.record_id.parse().unwrap();
    cluster.append(1, 0).await;
    cluster.settle().await;
    for slot in 0..3 {
        cluster.silos[slot].stop().await;
        assert_eq!(cluster.holders(slot).len(), 2, "the log and the contents");
        if slot < 2 {
            cluster.silos[slot] = cluster.run(slot).await.unwrap();
        }
    }

    answered(async || cluster.ledger(1).erase(id, "asked".into()).await).await;
    cluster.silos[1].stop().await;
    cluster.silos[1] = cluster.run(1).await.unwrap();
    eventually("gone from two silos", || (0..2).all(|slot| cluster.holders(slot).is_empty())).await;
    cluster.silos[2] = cluster.run(2).await.unwrap();
    eventually("gone from the third", || cluster.holders(2).is_empty()).await;

    let key = answered(async || cluster.ledger(0).info().await).await.store_keys[0];
    for slot in 0..3 {
        let verified = verify(&cluster.export(slot).await[..], key, None).unwrap();
        assert_eq!((verified.entries, verified.erased), (2, 1));
    }
    cluster.stop().await;
}
