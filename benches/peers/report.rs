//! Prints results as they come, and puts them between their markers in docs/performance.md.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Context;

use crate::Method;

#[derive(Clone, Copy)]
pub enum Unit {
    PerSecond,
    PerCpuSecond,
    Milliseconds,
    Megabytes,
}

/// For the ratio of Trilease's figure to the peer's.
#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    headline: Vec<Vec<String>>,
    /// For the chart: the work, and how many times better than the peer Trilease is.
    bars: Vec<(String, f64)>,
    /// By marker.
    tables: Vec<(String, String)>,
}

/// A whole number, rounded to three figures, with its thousands marked.
pub fn count(number: f64) -> String {
    let step = 10_f64.powi((number.max(1.0).log10().floor() as i32 - 2).max(0));
    let digits = format!("{:.0}", (number / step).round() * step);
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

impl Unit {
    pub fn show(self, figure: f64) -> String {
        match self {
            Self::PerSecond => format!("{} /s", count(figure)),
            Self::PerCpuSecond => format!("{} /CPU s", count(figure)),
            Self::Milliseconds => format!("{figure:.1} ms"),
            Self::Megabytes => format!("{figure:.0} MB"),
        }
    }
}

fn line(cells: &[impl AsRef<str>]) -> String {
    cells.iter().fold("|".to_owned(), |line, cell| line + " " + cell.as_ref() + " |") + "\n"
}

fn markdown(header: &[&str], rows: &[Vec<String>]) -> String {
    line(header)
        + &line(&vec!["---"; header.len()])
        + &rows.iter().map(|row| line(row)).collect::<String>()
}

/// So many items in the time since then.
pub fn rate(items: u64, since: std::time::Instant) -> String {
    Unit::PerSecond.show(items as f64 / since.elapsed().as_secs_f64())
}

impl Report {
    /// Adds a row to the headline table. The figures are Trilease's, then the peer's.
    pub fn compare(
        &mut self,
        work: &str,
        peer: &str,
        [ours, theirs]: [f64; 2],
        unit: Unit,
        goal: Goal,
    ) {
        let ratio = ours / theirs;
        let (goal, met, better) = match goal {
            Goal::AtLeast(goal) => (format!("≥ {goal}"), ratio >= goal, ratio),
            Goal::AtMost(goal) => (format!("≤ {goal}"), ratio <= goal, 1.0 / ratio),
        };
        let goal = if met { goal } else { format!("**{goal}, missed**") };
        let row = vec![
            work.to_owned(),
            unit.show(ours),
            peer.to_owned(),
            unit.show(theirs),
            format!("{ratio:.2}"),
            goal,
        ];
        print!("{}", line(&row));
        self.headline.push(row);
        self.bars.push((format!("{work} ({peer})"), better));
    }

    /// Adds a table of its own, for the marker `name`.
    pub fn table(&mut self, name: &str, header: &[&str], rows: &[Vec<String>]) {
        let table = markdown(header, rows);
        println!("\n{table}");
        self.tables.push((name.to_owned(), table));
    }

    /// Replaces what stands between `<!-- name -->` and `<!-- end -->` for each table that was measured.
    pub fn write(mut self, method: &Method) -> anyhow::Result<()> {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
        if !self.headline.is_empty() {
            let header = ["work", "Trilease", "peer", "peer's figure", "ratio", "goal"];
            self.tables.push(("headline".to_owned(), markdown(&header, &self.headline)));
            self.tables.push(("machine".to_owned(), machine(method)?));
            fs::write(docs.join("performance.svg"), chart(&self.bars)?)?;
        }
        let mut page = fs::read_to_string(docs.join("performance.md"))?;
        for (name, table) in &self.tables {
            let marker = format!("<!-- {name} -->\n");
            let start = page.find(&marker).with_context(|| format!("the page has no {marker}"))?
                + marker.len();
            let length =
                page[start..].find("<!-- end -->").context("the page lacks an end marker")?;
            page.replace_range(start..start + length, table);
        }
        Ok(fs::write(docs.join("performance.md"), page)?)
    }
}

fn machine(method: &Method) -> anyhow::Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or("unknown", |(_, model)| model);
    let version = |program: &str, before: &str| {
        let text = String::from_utf8(Command::new(program).arg("--version").output()?.stdout)?;
        anyhow::Ok(
            text.split(before)
                .nth(1)
                .and_then(|rest| rest.split_whitespace().next())
                .context("no version")?
                .to_owned(),
        )
    };
    Ok(format!(
        "Measured on {} cores of an {model}, with Valkey {} and etcd {}. Each figure is the median of {} runs of {:?}.\n",
        std::thread::available_parallelism()?,
        version("valkey-server", "v=")?,
        version("etcd", "Version: ")?,
        method.rounds,
        method.length,
    ))
}

/// Bars on a logarithmic scale, left of the line where the peer is better.
fn chart(bars: &[(String, f64)]) -> anyhow::Result<String> {
    let (parity, height) = (540.0, 26 * bars.len() + 44);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='900' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='900' height='{height}' fill='white'/>\n\
         <text x='{parity}' y='20' font-weight='bold'>times better than the peer (logarithmic)</text>\n"
    );
    for (row, (work, better)) in bars.iter().enumerate() {
        let (y, end) = (34 + 26 * row, parity + 60.0 * better.log2());
        let (left, right, colour) =
            if end < parity { (end, parity, "#c2571a") } else { (parity, end, "#1f7a5c") };
        writeln!(svg, "<text x='460' y='{}' text-anchor='end'>{work}</text>", y + 14)?;
        writeln!(
            svg,
            "<rect x='{left:.0}' y='{y}' width='{:.0}' height='18' fill='{colour}'/>",
            right - left
        )?;
        writeln!(svg, "<text x='{:.0}' y='{}'>{better:.1}×</text>", right + 6.0, y + 14)?;
    }
    Ok(svg + &format!("<path d='M{parity} 28V{}' stroke='#333'/>\n</svg>\n", height - 8))
}
