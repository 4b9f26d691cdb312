//! A run as one self-contained HTML page, with no script.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::time::Duration;

use crate::Report;
use crate::journal::{Bar, Row, Tone};
use crate::time::ms;

/// The close-up shows this much before a failure: a promise and its margin, twice.
const BEFORE: Duration = ms(1250);
const AFTER: Duration = ms(300);

/// Displays a [`Report`] as HTML.
pub struct Timeline<'a>(pub &'a Report);

impl Display for Timeline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Report { scenario, failure, journal, duration, .. } = self.0;
        let verdict = if failure.is_some() { "failed" } else { "passed" };
        let title = format!("Seed {} {verdict}", scenario.seed);
        writeln!(f, "<!doctype html><html lang=en><meta charset=utf-8><title>{title}</title>")?;
        writeln!(f, "<style>{}</style><h1>{title}</h1>", include_str!("style.css"))?;
        if let Some(failure) = failure {
            writeln!(f, "<pre class=failure>{}</pre>", Escaped(&failure.to_string()))?;
        }
        for (tone, meaning) in [
            (Tone::Good, "hot, or answered"),
            (Tone::Cold, "cold"),
            (Tone::Notable, "leader, or a write"),
            (Tone::Fault, "fault, or an error"),
            (Tone::Wrong, "offending"),
        ] {
            write!(f, "<span class='key {}'>{meaning}</span>", class(tone))?;
        }
        writeln!(f, " Point at a bar for its details.")?;

        let whole = Duration::ZERO..*duration;
        let focus = failure.as_ref().map(|f| f.time.saturating_sub(BEFORE)..f.time + AFTER);
        if let Some(focus) = &focus {
            writeln!(f, "<h2>Around the failure</h2>")?;
            chart(f, journal.bars.iter(), focus, ms(250))?;
        }
        writeln!(f, "<h2>The whole run</h2>")?;
        let coarse = |bar: &&Bar| bar.row.group().is_some() || bar.tone == Tone::Wrong;
        chart(f, journal.bars.iter().filter(coarse), &whole, ms(5000))?;

        writeln!(f, "<h2>Events</h2><pre>")?;
        let shown = focus.unwrap_or(whole);
        for event in journal.events.iter().filter(|event| shown.contains(&event.time)) {
            writeln!(f, "{}", Escaped(&event.to_string()))?;
        }
        writeln!(f, "</pre><h2>Scenario</h2><pre>{}</pre></html>", Escaped(&scenario.to_json()))
    }
}

fn chart<'a>(
    f: &mut Formatter<'_>,
    bars: impl Iterator<Item = &'a Bar>,
    shown: &Range<Duration>,
    tick: Duration,
) -> fmt::Result {
    let percent = |time: Duration| {
        let inside = time.clamp(shown.start, shown.end) - shown.start;
        100.0 * inside.div_duration_f64((shown.end - shown.start).max(ms(1)))
    };
    write!(f, "<div class=row><div class=name></div><div class=track>")?;
    let ticks = (0..).map(|count| tick * count).take_while(|time| *time + tick / 4 < shown.end);
    for time in ticks.filter(|time| *time >= shown.start) {
        let (left, seconds) = (percent(time), time.as_secs_f64());
        write!(f, "<span class=tick style='left:{left:.3}%'>{seconds} s</span>")?;
    }
    writeln!(f, "</div></div>")?;

    // A row gets as many lines as it has bars that overlap.
    let mut visible: Vec<_> =
        bars.filter(|bar| bar.time.end >= shown.start && bar.time.start <= shown.end).collect();
    visible.sort_by_key(|bar| bar.time.start);
    let mut rows = BTreeMap::<Row, Vec<Vec<&Bar>>>::new();
    for bar in visible {
        let lines = rows.entry(bar.row).or_default();
        match lines
            .iter_mut()
            .find(|line| line.last().is_some_and(|b| b.time.end <= bar.time.start))
        {
            Some(line) => line.push(bar),
            None => lines.push(vec![bar]),
        }
    }
    let mut group = None;
    for (row, lines) in rows {
        for (number, line) in lines.into_iter().enumerate() {
            let first = if group.replace(row.group()) == Some(row.group()) { "" } else { " first" };
            let name = if number == 0 { row.to_string() } else { String::new() };
            write!(f, "<div class='row{first}'><div class=name>{name}</div><div class=track>")?;
            for Bar { time: Range { start, end }, tone, text, .. } in line {
                let (left, width) = (percent(*start), percent(*end) - percent(*start));
                let (class, text) = (class(*tone), Escaped(text));
                write!(f, "<span class={class} style='left:{left:.3}%;width:{width:.3}%' ")?;
                write!(f, "title='{start:.3?} to {end:.3?}: {text}'>")?;
                if width > 2.0 {
                    text.fmt(f)?;
                }
                write!(f, "</span>")?;
            }
            writeln!(f, "</div></div>")?;
        }
    }
    Ok(())
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Cold => "cold",
        Tone::Plain => "plain",
        Tone::Notable => "notable",
        Tone::Fault => "fault",
        Tone::Wrong => "wrong",
    }
}

/// Text that stays text, in an element or a quoted attribute.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '\'' | '"' => write!(f, "&#{};", u32::from(letter)),
            _ => fmt::Write::write_char(f, letter),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_an_event_stays_text() {
        assert_eq!(Escaped("<b a='1'>&\"").to_string(), "&#60;b a=&#39;1&#39;&#62;&#38;&#34;");
    }
}
