//! `trilease ledger verify`.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};
use trilease_ledger::{PublicKey, SignedCheckpoint, Verified, verify};

/// A checkpoint takes about two kilobytes.
const MAX_CHECKPOINT_BYTES: u64 = 1 << 20;

/// Check an export offline. Exits with 0, or with 1 and the first fault.
#[derive(clap::Args)]
pub struct Args {
    /// The export, or `-` for standard input.
    file: PathBuf,
    /// The store's public key in its first epoch.
    #[arg(long, value_name = "PUBLIC_KEY_HEX")]
    key: PublicKey,
    /// A checkpoint saved earlier, which the export must contain.
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let saved = args.checkpoint.as_deref().map(read_checkpoint).transpose()?;
    let (input, progress): (Box<dyn Read>, _) = if args.file == Path::new("-") {
        (Box::new(io::stdin()), ProgressBar::hidden())
    } else {
        let file = File::open(&args.file)
            .with_context(|| format!("cannot open {}", args.file.display()))?;
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let progress = ProgressBar::new(file.metadata()?.len()).with_style(style);
        (Box::new(file), progress)
    };
    let verdict =
        verify(BufReader::new(as_text(progress.wrap_read(input))), args.key, saved.as_ref());
    progress.finish_and_clear();
    let Verified { chain, last_commit_sequence, entries, erased, checkpoints } =
        verdict.with_context(|| format!("{} is not a sound export", args.file.display()))?;
    super::say(format_args!(
        "ok: tenant {:?}, shard {:?}, epoch {}: {entries} records ({erased} erased), {checkpoints} checkpoints, \
         last sequence {last_commit_sequence}",
        chain.tenant_id, chain.logical_shard_id, chain.chain_epoch
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// Bytes that are not text pass through as they are, so that the parser refuses them.
fn as_text(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub fn read_checkpoint(path: &Path) -> anyhow::Result<SignedCheckpoint> {
    let read = || {
        anyhow::Ok(serde_json::from_reader(BufReader::new(
            as_text(File::open(path)?).take(MAX_CHECKPOINT_BYTES),
        ))?)
    };
    read().with_context(|| format!("cannot read a signed checkpoint from {}", path.display()))
}
