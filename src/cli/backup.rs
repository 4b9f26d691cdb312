//! `trilease backup` and `trilease restore`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use trilease::directory::{self, read_hex};
use trilease_cluster::Manifest;

use super::target::{Target, describe};
use super::{init, process};

/// Save the keys, the policy and the ledger from a running silo.
#[derive(clap::Args)]
pub struct Backup {
    /// The file to write. It must not exist.
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

/// Write a new cluster that holds a backup's data.
#[derive(clap::Args)]
pub struct Restore {
    /// The backup.
    file: PathBuf,
    /// Where to write `silo0`, `silo1` and `silo2`.
    #[arg(required_unless_present = "check")]
    dir: Option<PathBuf>,
    /// The `secrets/ledger.key` of any of the old silos. A backup holds no secret.
    #[arg(long, value_name = "FILE", required_unless_present = "check")]
    ledger_key: Option<PathBuf>,
    /// Only verify the backup, and write nothing.
    #[arg(long, conflicts_with_all = ["dir", "ledger_key"])]
    check: bool,
    #[command(flatten)]
    place: init::Place,
}

pub fn backup(Backup { file, target }: Backup) -> anyhow::Result<ExitCode> {
    ensure!(!file.exists(), "{} already exists, and is never overwritten", file.display());
    let draft = file.with_added_extension("part");
    let mut connection = target.connect()?;
    let out = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft);
    let mut out = out.with_context(|| format!("cannot write {}", draft.display()))?;
    let mut save = || {
        let progress = progress("copying", None);
        let mut next = || redis::cmd("TRILEASE").arg("BACKUP").query(&mut connection);
        while let Some::<Vec<u8>>(chunk) = next().map_err(|error| anyhow!(describe(&error)))? {
            out.write_all(&chunk).with_context(|| format!("cannot write {}", draft.display()))?;
            progress.inc(chunk.len() as u64);
        }
        drop(progress);
        out.sync_all()?;
        let manifest = verify(&draft)?;
        fs::rename(&draft, &file)?;
        File::open(fs::canonicalize(&file)?.parent().unwrap_or(&file))?.sync_all()?;
        report(&file, &manifest)
    };
    save().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok(ExitCode::SUCCESS)
}

pub fn restore(
    Restore { file, dir, ledger_key, check, place }: Restore,
) -> anyhow::Result<ExitCode> {
    let (layout, manifest) = (place.layout()?, verify(&file)?);
    report(&file, &manifest)?;
    let Some((dir, key)) = dir.zip(ledger_key).filter(|_| !check) else {
        return Ok(ExitCode::SUCCESS);
    };
    let secret = read_hex(&key)?;
    ensure!(
        manifest.fits_ledger_secret(&secret),
        "{} is not the ledger key of the cluster that this backup is from",
        key.display()
    );
    let progress = progress("restoring three silos", Some(3 * file.metadata()?.len()));
    let open = || Ok(BufReader::new(progress.wrap_read(File::open(&file)?)));
    let restored = directory::restore(&dir, &layout, &manifest, &secret, open);
    let directories = process::runtime(1)?.block_on(restored)?;
    progress.finish_and_clear();
    init::explain(&dir, &directories);
    println!("It refuses operator commands until you run `trilease arbiter arm`.");
    Ok(ExitCode::SUCCESS)
}

fn verify(file: &Path) -> anyhow::Result<Manifest> {
    let read = || -> io::Result<_> {
        let opened = File::open(file)?;
        let progress = progress("verifying", Some(opened.metadata()?.len()));
        Manifest::verify(BufReader::new(progress.wrap_read(opened)))
    };
    read().with_context(|| file.display().to_string())
}

fn report(file: &Path, Manifest { keys, index, cluster, .. }: &Manifest) -> anyhow::Result<()> {
    let (name, size) = (file.display(), ByteSize(file.metadata()?.len()));
    println!("{name} is sound: {size}, {keys} keys, at entry {index} of cluster {cluster}");
    Ok(())
}

/// Drawn only on a terminal.
fn progress(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} {wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::no_length(), "{msg} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
