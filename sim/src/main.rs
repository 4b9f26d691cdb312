//! `trilease-sim`: plays one scenario, or sweeps a range of seeds.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, Parser};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tracing_subscriber::filter::Targets;
use trilease_sim::{Coverage, Report, Scenario, Timeline, run, shrink};

// A run is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs three real Trilease silos on a simulated network, disk and clock, under faults.
///
/// Exits with 0 if every check held, 1 if one did not, and 2 if it could not run.
#[derive(Parser)]
#[command(version, group(ArgGroup::new("what").required(true)))]
struct Options {
    /// Play the scenario drawn from this seed. The last word printed is the digest of its trace
    #[arg(long, group = "what")]
    seed: Option<u64>,
    /// Play a saved scenario
    #[arg(long, group = "what", value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Play each seed from START up to but not including END, on all cores
    #[arg(long, group = "what", value_name = "START..END", value_parser = parse_range)]
    seeds: Option<Range<u64>>,
    /// Threads for --seeds [default: one a core]
    #[arg(long, conflicts_with_all = ["seed", "scenario"])]
    jobs: Option<NonZeroUsize>,
    /// Fail if the seeds together miss a coverage goal
    #[arg(long, conflicts_with_all = ["seed", "scenario"])]
    coverage: bool,
    /// Play everything twice, and fail if the traces differ
    #[arg(long)]
    twice: bool,
    /// Drop the faults that a failure does not need before saving it
    #[arg(long)]
    shrink: bool,
    /// Save the timeline and the scenario even if every check holds
    #[arg(long)]
    save: bool,
    /// Where timelines and scenarios are saved
    #[arg(long, value_name = "DIR", default_value = "sim-runs")]
    out: PathBuf,
    /// Print the silos' events, and also those that TARGETS names, such as openraft=info
    #[arg(long, value_name = "TARGETS", num_args = 0..=1, default_missing_value = "off", conflicts_with = "seeds")]
    log: Option<Targets>,
}

fn parse_range(text: &str) -> Result<Range<u64>> {
    let (start, end) = text.split_once("..").context("expected START..END, such as 0..1000")?;
    let range = start.parse()?..end.parse()?;
    ensure!(!range.is_empty(), "the range holds no seed");
    Ok(range)
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(targets) = &options.log {
        trilease_sim::print_events(targets.clone());
    }
    let passed = match (&options.seeds, &options.scenario) {
        (Some(seeds), _) => sweep(&options, seeds.clone()),
        (_, Some(path)) => load(path).and_then(|scenario| single(&options, &scenario)),
        _ => single(&options, &Scenario::draw(options.seed.unwrap_or_default())),
    };
    match passed {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn load(path: &Path) -> Result<Scenario> {
    let read = || {
        let text = std::fs::read_to_string(path)?;
        let scenario: Scenario = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        scenario.validate().map(|()| scenario).map_err(|fault| anyhow!(fault))
    };
    read().with_context(|| format!("cannot use the scenario {}", path.display()))
}

fn single(options: &Options, scenario: &Scenario) -> Result<bool> {
    let (report, passed) = play(options, scenario, &ProgressBar::hidden())?;
    let Report { duration, operations, datagrams, digest, .. } = report;
    println!(
        "seed {} {}: {duration:.1?} simulated, {operations} operations, {datagrams} datagrams, trace {digest:016x}",
        scenario.seed,
        if passed { "passed" } else { "failed" },
    );
    Ok(passed)
}

/// Plays a scenario, and tells of it if it fails.
fn play(options: &Options, scenario: &Scenario, bar: &ProgressBar) -> Result<(Report, bool)> {
    let (report, seed) = (run(scenario), scenario.seed);
    let repeats = !options.twice || run(scenario).digest == report.digest;
    let mut news = Vec::new();
    if !repeats {
        news.push(format!("seed {seed} gave two different traces"));
    }
    if let Some(failure) = &report.failure {
        let source = options.scenario.as_ref().map(|path| format!("--scenario {}", path.display()));
        let source = source.unwrap_or(format!("--seed {seed}"));
        news.push(format!("seed {seed} failed {failure}\n  replay:   trilease-sim {source}"));
    }
    if report.failure.is_some() || options.save {
        let shrunk = options.shrink.then(|| shrink(run(scenario)));
        news.push(save(&options.out, shrunk.as_ref().unwrap_or(&report))?);
    }
    if !news.is_empty() {
        bar.suspend(|| eprintln!("{}", news.join("\n")));
    }
    let passed = repeats && report.failure.is_none();
    Ok((report, passed))
}

fn save(directory: &Path, report: &Report) -> Result<String> {
    let name = directory.join(format!("seed-{}", report.scenario.seed));
    let [page, scenario] = ["html", "json"].map(|extension| name.with_extension(extension));
    std::fs::create_dir_all(directory)
        .and_then(|()| std::fs::write(&page, Timeline(report).to_string()))
        .and_then(|()| std::fs::write(&scenario, report.scenario.to_json()))
        .with_context(|| format!("cannot save the run in {}", directory.display()))?;
    Ok(format!("  timeline: {}\n  scenario: {}", page.display(), scenario.display()))
}

#[derive(Default)]
struct Tally {
    coverage: Coverage,
    failed: Vec<u64>,
    simulated: Duration,
    operations: usize,
}

fn sweep(options: &Options, seeds: Range<u64>) -> Result<bool> {
    let (count, started) = (seeds.end - seeds.start, Instant::now());
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {eta} left{msg}")?;
    let bar = ProgressBar::new(count).with_style(style);
    let (queue, tally) = (Mutex::new(seeds.clone()), Mutex::new(Tally::default()));
    let next = || queue.lock().next();
    let work = || {
        while let Some(seed) = next() {
            let (report, passed) = play(options, &Scenario::draw(seed), &bar)?;
            let mut tally = tally.lock();
            tally.coverage.add(&report);
            tally.simulated += report.duration;
            tally.operations += report.operations;
            if !passed {
                tally.failed.push(seed);
                bar.set_message(format!(", {} failed", tally.failed.len()));
            }
            bar.inc(1);
        }
        Ok(())
    };
    let jobs = options.jobs.map_or_else(std::thread::available_parallelism, Ok)?;
    std::thread::scope(|scope| -> Result<()> {
        let workers: Vec<_> =
            (0..count.min(jobs.get() as u64)).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|it| it.join().map_err(|_| anyhow!("a thread panicked"))?)
    })?;
    bar.finish_and_clear();

    let Tally { coverage, mut failed, simulated, operations } = tally.into_inner();
    failed.sort_unstable();
    println!("{coverage}");
    println!(
        "seeds {seeds:?}: {} passed, {} failed; {} s simulated and {operations} operations in {:.1?}",
        count - failed.len() as u64,
        failed.len(),
        simulated.as_secs(),
        started.elapsed(),
    );
    if !failed.is_empty() {
        println!("failed: {failed:?}");
    }
    let missing = if options.coverage { coverage.missing() } else { Vec::new() };
    if !missing.is_empty() {
        println!("never reached: {}", missing.join("; "));
    }
    Ok(failed.is_empty() && missing.is_empty())
}
