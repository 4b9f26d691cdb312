//! The ledger across silos, snapshots and restarts.

use futures_util::TryStreamExt;
use trilease_cluster::{Appended, LedgerError, LedgerSession, Silo};
use trilease_ledger::{Append, ShardName, verify};

use crate::{Cluster, PATIENCE};

impl Cluster {
    pub fn ledger(&self, slot: usize) -> LedgerSession {
        self.silos[slot].ledger(&self.configs[slot].administrator_token())
    }

    pub async fn append(&self, slot: usize, number: u64) -> Appended {
        let record = Append::new(number.to_string(), "s", number, vec![7; 1000]);
        answered(async || self.ledger(slot).append(record.clone()).await).await
    }

    pub async fn export(&self, slot: usize) -> Vec<u8> {
        answered(async || {
            self.ledger(slot).checkpoint(ShardName::default()).await?;
            self.ledger(slot).export(ShardName::default()).await?.try_concat().await
        })
        .await
    }
}

/// Retries while the cluster is unavailable.
pub async fn answered<T>(operation: impl AsyncFn() -> Result<T, LedgerError>) -> T {
    let retry = async {
        loop {
            match operation().await {
                Err(LedgerError::Unavailable(_)) => {}
                answer => return answer.unwrap(),
            }
        }
    };
    tokio::time::timeout(PATIENCE, retry).await.unwrap()
}

#[tokio::test]
async fn appends_that_race_through_three_silos_form_one_chain() {
    let cluster = Cluster::start().await;
    let append = async |number: usize| {
        let record = Append::new(number.to_string(), number.to_string(), 0, "race");
        let appended = answered(async || cluster.ledger(number % 3).append(record.clone()).await);
        appended.await.signed.receipt
    };
    let mut receipts = futures_util::future::join_all((0..30).map(append)).await;
    receipts.sort_by_key(|receipt| receipt.commit_sequence);
    assert!(receipts.iter().map(|receipt| receipt.commit_sequence.0).eq(1..=30));
    assert!(receipts.is_sorted_by(|a, b| b.previous_receipt_digest == a.receipt_digest));
    cluster.stop().await;
}

#[tokio::test]
async fn a_silo_that_missed_the_log_is_sent_the_ledger_which_no_snapshot_holds() {
    let mut cluster = Cluster::start().await;
    let first = cluster.append(2, 0).await.signed;
    cluster.silos[2].stop().await;
    for number in 1..200 {
        cluster.append(number as usize % 2, number).await;
    }
    cluster.silos[2] = cluster.run(2).await.unwrap();
    cluster.settle().await;
    let export = cluster.export(2).await;
    let key = answered(async || cluster.ledger(0).info().await).await.store_keys[0];
    assert_eq!(verify(&export[..], key, None).unwrap().entries, 200);

    futures_util::future::join_all(cluster.silos.iter().map(Silo::stop)).await;
    for slot in 0..3 {
        let snapshot = cluster.directories[slot].path().join("snapshot");
        assert!(std::fs::metadata(snapshot).unwrap().len() < 20_000, "200 kB were appended");
        cluster.silos[slot] = cluster.run(slot).await.unwrap();
    }
    for slot in 0..3 {
        assert_eq!(
            cluster.append(slot, 0).await,
            Appended { signed: first.clone(), replayed: true }
        );
        assert!(cluster.export(slot).await == export, "silo {slot} differs");
    }

    cluster.silos[1].stop().await;
    std::fs::remove_file(cluster.directories[1].path().join("ledger")).unwrap();
    let fault = cluster.run(1).await.err().unwrap().to_string();
    assert!(fault.contains("data file `ledger` ends at entry 0"), "{fault}");
    cluster.stop().await;
}

#[tokio::test]
async fn a_shard_that_grew_is_checkpointed_without_a_request() {
    let cluster = Cluster::start().await;
    let receipt = cluster.append(0, 0).await.signed.receipt;
    let scheduled = async {
        loop {
            match cluster.ledger(1).latest_checkpoint(ShardName::default()).await {
                Ok(signed) => return signed.checkpoint,
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    };
    let checkpoint = tokio::time::timeout(PATIENCE, scheduled).await.unwrap();
    assert_eq!(checkpoint.terminal_receipt_digest, receipt.receipt_digest);
    cluster.stop().await;
}
