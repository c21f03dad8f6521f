//! Folded stacks, as flamegraph.pl, inferno and speedscope read them.

use std::io::{self, Write};

use super::frames;
use super::text::printable;
use crate::summary::Summary;
use crate::view;

/// Each event is a root of its own. Its width is latency cycles if it has any, and else accesses.
pub fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    for source in &summary.sources {
        let is_timed = summary.total(&source.event).cycles(summary.latency) > 0;
        let root = frame(printable(&source.event).into_owned());
        for row in summary.rows_of(&source.event) {
            let (cycles, events) = row.stats.rank(summary.latency, summary.unweighted);
            let width = if is_timed { cycles } else { events.into() };
            if width == 0 {
                continue;
            }
            write!(out, "{root}")?;
            for name in frames::of(summary, row) {
                write!(out, ";{}", frame(name))?;
            }
            writeln!(out, " {width}")?;
        }
    }
    // The readers have no comment in common, but all of them accept a stack without width.
    view::loss_counters(summary)
        .try_for_each(|(name, count)| writeln!(out, "(losses);{name}={count} 0"))
}

/// The format has no escapes, either for its separator or for a name that ends in a number,
/// which readers take for the first count of a differential graph.
fn frame(name: String) -> String {
    let name = name.trim().replace(';', ":");
    match name.rsplit_once(char::is_whitespace) {
        Some((head, tail)) if tail.parse::<f64>().is_ok() => format!("{head}_{tail}"),
        _ => name,
    }
}
