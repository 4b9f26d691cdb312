//! `trilease ledger checkpoint`, `prove`, `export` and `custody`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use trilease_ledger::{Chain, Consistency, Entry, Inclusion, LedgerInfo, PublicKey, ShardName};
use trilease_ledger::{SignedCheckpoint, SignedCustody};
use ureq::http::Method;

use super::client::{Client, named, with};
use super::{Shard, print};

/// Print a proof, after checking it: that a record is in the ledger, or that the ledger only grew.
#[derive(clap::Args)]
#[group(required = true)]
pub struct Prove {
    /// Prove that a checkpoint covers the record with this id.
    record: Option<String>,
    /// Prove that the latest checkpoint of its epoch extends the one saved in this file.
    #[arg(long, value_name = "FILE")]
    since: Option<PathBuf>,
}

/// Checkpoint a shard, and write all of it as JSON Lines for `verify`.
#[derive(clap::Args)]
pub struct Export {
    /// The file to write [default: standard output].
    file: Option<PathBuf>,
    #[command(flatten)]
    shard: Shard,
}

pub fn store_key(client: &Client, epoch: u64) -> anyhow::Result<PublicKey> {
    let info: LedgerInfo = client.get("/ledger")?;
    let key = (1..).zip(info.store_keys).find(|(at, _)| *at == epoch);
    Ok(key.with_context(|| format!("the ledger has no key of epoch {epoch}"))?.1)
}

pub fn checkpoint(client: &Client, shard: &ShardName) -> anyhow::Result<SignedCheckpoint> {
    client.ask(Method::POST, &with("/checkpoints", shard)?)
}

pub fn custody(client: &Client, shard: &ShardName) -> anyhow::Result<()> {
    print(&client.get::<SignedCustody>(&with("/custody", shard)?)?)
}

/// Brings a chain's checkpoint up to date, and returns its shard and its epoch's key.
fn cover(client: &Client, chain: Chain) -> anyhow::Result<(ShardName, PublicKey)> {
    let shard = chain.logical_shard_id.parse().context("the shard is not one of this ledger's")?;
    let shard = ShardName { tenant: Some(chain.tenant_id), shard };
    checkpoint(client, &shard)?;
    Ok((shard, store_key(client, chain.chain_epoch.0)?))
}

pub fn prove(client: &Client, args: Prove) -> anyhow::Result<()> {
    if let Some(path) = &args.since {
        return prove_growth(client, path);
    }
    let path = named("/records", &args.record.unwrap_or_default());
    let entry: Entry = client.get(&path)?;
    let (_, key) = cover(client, entry.receipt.chain())?;
    let proof: Inclusion = client.get(&format!("{path}/inclusion"))?;
    proof.verify(&key)?;
    ensure!(proof.receipt.receipt == entry.receipt, "the proof is of another receipt");
    print(&proof)
}

fn prove_growth(client: &Client, path: &Path) -> anyhow::Result<()> {
    let saved = super::verify::read_checkpoint(path)?.checkpoint;
    let (shard, key) = cover(client, saved.chain())?;
    let (epoch, from) = (saved.chain_epoch, saved.last_commit_sequence);
    let proof: Consistency =
        client.get(&format!("{}&epoch={epoch}&from={from}", with("/consistency", &shard)?))?;
    proof.verify(&key)?;
    ensure!(
        proof.from.checkpoint == saved,
        "the ledger's checkpoint at sequence {from} is not the saved one"
    );
    print(&proof)
}

pub fn export(client: &Client, args: Export) -> anyhow::Result<()> {
    let shard = args.shard.into();
    checkpoint(client, &shard)?;
    let mut lines = client.open(Method::GET, &with("/export", &shard)?, Vec::new())?.into_reader();
    let Some(path) = args.file.filter(|path| path != Path::new("-")) else {
        io::copy(&mut lines, &mut io::stdout().lock())?;
        return Ok(io::stdout().flush()?);
    };
    let mut write = || io::copy(&mut lines, &mut std::fs::File::create(&path)?);
    write().with_context(|| format!("the export to {} is incomplete", path.display()))?;
    eprintln!(
        "Anyone can check it with: trilease ledger verify {} --key {}",
        path.display(),
        store_key(client, 1)?
    );
    Ok(())
}
