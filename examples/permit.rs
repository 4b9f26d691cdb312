//! An application with a cache of its own uses it only while the cluster is whole.
//!
//! The permit says that all three silos are up under one policy. It does not make values fresh:
//! the application must bring its own invalidation, which this example leaves out.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use tokio::time::timeout;
use trilease::{Permit, PermitChange, Revision, Silo};

/// Each value is kept with the revision that was in force before its load began.
struct OwnCache {
    permit: Permit,
    squares: HashMap<u64, (Revision, u64)>,
    loads: u32,
}

impl OwnCache {
    fn square(&mut self, number: u64) -> u64 {
        if let Some(&(revision, square)) = self.squares.get(&number)
            && self.permit.is_current(revision)
        {
            return square;
        }
        let revision = self.permit.capture();
        self.loads += 1;
        let square = number * number;
        self.squares.extend(revision.map(|revision| (number, (revision, square))));
        square
    }

    /// How many loads two lookups of one number take.
    fn loads_for_two_lookups(&mut self) -> u32 {
        let before = self.loads;
        assert_eq!([self.square(12), self.square(12)], [144, 144]);
        self.loads - before
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [silo, second, third] = Silo::start_local(&directory).await?;
    let mut cache = OwnCache { permit: silo.permit(), squares: HashMap::new(), loads: 0 };
    let mut changes = silo.permit().changes();
    let mut next_change = async || {
        timeout(Duration::from_secs(16), changes.next()).await?.context("the changes ended")
    };

    let PermitChange::Held { revision, .. } = next_change().await? else { bail!("no permit") };
    ensure!(cache.loads_for_two_lookups() == 1);
    println!("permit {revision} is held: two lookups took one load");

    ensure!(next_change().await? == PermitChange::Held { revision, continuous: true });
    ensure!(cache.loads_for_two_lookups() == 0);
    println!("it was renewed without a break: the cached value stayed");

    third.stop().await;
    while next_change().await? != PermitChange::Lost {}
    ensure!(!silo.permit().is_current(revision) && cache.loads_for_two_lookups() == 2);
    println!("a silo left and the permit was lost: every lookup loads");

    tokio::join!(silo.stop(), second.stop());
    Ok(())
}
