//! Four instances of an application cache prices in front of one SQLite file.
//!
//! Each has its own attachment, cache and database connection, as if it were a process of its own.
//! One raises prices while all read, and no read may see a price from before an update that ended.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::{Connection, OptionalExtension};
use trilease::{Attach, Cache, Silo};

const PRODUCTS: u32 = 8;
const RAISES: u32 = 80;

#[derive(Clone)]
struct Instance {
    /// An absent product is cached too, as `None`.
    prices: Cache<u32, Option<u32>>,
    database: Arc<Mutex<Connection>>,
}

impl Instance {
    async fn start(silos: &[Silo; 3], file: &Path) -> Result<Self> {
        let cluster = Attach::to(silos.each_ref().map(Silo::address)).connect().await?;
        let prices = cluster
            .cache("prices")
            .max_entries(10_000)
            .tags(|product, _| vec![format!("aisle {}", product % 2)])
            .update_deadline(Duration::from_secs(2))
            .build();
        let database = Connection::open(file)?;
        // Shorter than the update deadline, so no write lands after its mark has gone.
        database.busy_timeout(Duration::from_secs(1))?;
        database.pragma_update(None, "synchronous", "off")?;
        Ok(Self { prices, database: Arc::new(Mutex::new(database)) })
    }

    /// Runs a statement away from the async threads, and gives the number that it returns, if any.
    async fn sql(&self, statement: &'static str, argument: u32) -> Result<Option<u32>> {
        let database = Arc::clone(&self.database);
        let query = move || {
            let database = database.lock().expect("no query panics");
            database.query_row(statement, [argument], |row| row.get(0)).optional()
        };
        Ok(tokio::task::spawn_blocking(query).await??)
    }

    async fn price(&self, product: u32) -> Result<Option<u32>> {
        let load = || self.sql("SELECT cents FROM prices WHERE product = ?", product);
        self.prices.get_or_load(&product, load).await
    }

    async fn write_raise(&self, product: u32) -> Result<Option<u32>> {
        let raise = "INSERT INTO prices VALUES (?, 1) ON CONFLICT DO UPDATE SET cents = cents + 1";
        self.sql(raise, product).await
    }

    async fn raise(&self, product: u32) -> Result<()> {
        self.prices.update(&product, || self.write_raise(product)).await??;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let silos = Silo::start_local(directory.path().join("cluster")).await?;
    let file = directory.path().join("shop.db");
    Connection::open(&file)?.execute_batch(
        "PRAGMA journal_mode = wal; CREATE TABLE prices (product INTEGER PRIMARY KEY, cents INTEGER)",
    )?;
    let mut instances = Vec::new();
    for _ in 0..4 {
        instances.push(Instance::start(&silos, &file).await?);
    }

    raise_while_reading(&instances).await?;
    invalidate_an_aisle(&instances).await?;
    die_in_an_update(&instances).await?;

    drop(instances);
    futures_util::future::join_all(silos.map(Silo::stop)).await;
    Ok(())
}

async fn raise_while_reading(instances: &[Instance]) -> Result<()> {
    let raised: [AtomicU32; PRODUCTS as usize] = Default::default();
    let done = AtomicBool::new(false);
    let write = async {
        for (instance, turn) in instances.iter().cycle().zip(0..RAISES) {
            instance.raise(turn % PRODUCTS).await?;
            raised[(turn % PRODUCTS) as usize].fetch_add(1, SeqCst);
        }
        done.store(true, SeqCst);
        Ok(())
    };
    let read = async |instance: &Instance| {
        while !done.load(SeqCst) {
            for (product, raised) in (0..).zip(&raised) {
                let at_least = raised.load(SeqCst);
                let price = instance.price(product).await?.unwrap_or(0);
                ensure!(price >= at_least, "stale: {price} after {at_least} raises");
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    };
    tokio::try_join!(write, futures_util::future::try_join_all(instances.iter().map(read)))?;
    let stats = instances.iter().map(|instance| instance.prices.stats());
    let (hits, loads) = stats.fold((0, 0), |sum, stats| (sum.0 + stats.hits, sum.1 + stats.loads));
    ensure!(hits > 0, "nothing was answered from memory");
    println!("{RAISES} updates beside {hits} hits and {loads} database reads: none was stale");
    Ok(())
}

async fn expect_everywhere(instances: &[Instance], product: u32, cents: u32) -> Result<()> {
    for instance in instances {
        let price = instance.price(product).await?;
        ensure!(price == Some(cents), "product {product} costs {price:?}, not {cents}");
    }
    Ok(())
}

async fn invalidate_an_aisle(instances: &[Instance]) -> Result<()> {
    expect_everywhere(instances, 1, RAISES / PRODUCTS).await?;
    instances[0].sql("UPDATE prices SET cents = ? WHERE product % 2 = 1", 999).await?;
    instances[0].prices.invalidate_tag("aisle 1").await?;
    expect_everywhere(instances, 1, 999).await?;
    println!("one tag invalidated a whole aisle in every instance");
    Ok(())
}

async fn die_in_an_update(instances: &[Instance]) -> Result<()> {
    let (victim, survivors) = (instances[0].clone(), &instances[1..]);
    let (committed, commit) = tokio::sync::oneshot::channel();
    let update = tokio::spawn(async move {
        let write = || async {
            drop(committed.send(victim.write_raise(1).await));
            std::future::pending::<()>().await;
        };
        victim.prices.update(&1, write).await
    });
    commit.await??;
    update.abort();
    expect_everywhere(survivors, 1, 1000).await?;
    while survivors[0].prices.get(&1).await?.is_none() {
        tokio::time::sleep(Duration::from_millis(50)).await;
        expect_everywhere(survivors, 1, 1000).await?;
    }
    println!(
        "an update was cut short after its commit: nothing stale, and the key is cached again"
    );
    Ok(())
}
