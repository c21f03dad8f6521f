//! Folded stacks, as flamegraph.pl, inferno and speedscope read them.

use std::io::{self, Write};

use super::frames;
use super::text::printable;
use crate::summary::Summary;

/// Each event is a root of its own. Its width is latency cycles if it has any, and else accesses.
pub fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    for source in &summary.sources {
        let is_timed = summary.total(&source.event).cycles(summary.latency) > 0;
        for row in summary.rows_of(&source.event) {
            let stats = row.stats.displayed(summary.unweighted);
            let width = match is_timed {
                true => stats.cycles(summary.latency),
                false => stats.events.into(),
            };
            if width == 0 {
                continue;
            }
            // The format has no escape for its separator.
            write!(out, "{}", printable(&source.event).replace(';', ":"))?;
            for frame in frames::of(summary, row) {
                write!(out, ";{}", frame.replace(';', ":"))?;
            }
            writeln!(out, " {width}")?;
        }
    }
    Ok(())
}
