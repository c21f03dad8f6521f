//! Contended cache lines: who reads and writes each part of them, and whether they need to.

mod counts;
mod detector;
mod intake;
pub mod json;
mod line;
#[cfg(test)]
mod tests;
mod verdict;

use std::cmp::Reverse;

use hashbrown::HashMap;

pub use counts::Counts;
pub use detector::Detector;
pub use line::{Line, Offset, Site, Thread};
pub use verdict::Sharing;

/// What `--contention` adds to a summary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contention {
    /// Whether any event reports snoops and addresses. If none does, no lines is not no contention.
    pub supported: bool,
    pub line_size: u64,
    /// Of all samples, on any line.
    pub totals: Counts,
    /// Those with a contended load, the most contended first.
    pub lines: Vec<Line>,
}

impl Contention {
    /// The most lines that a summary holds.
    pub const MAX_LINES: usize = 1024;

    /// The most threads and instructions, at all offsets of all lines, that a summary holds.
    const MAX_DETAILS: usize = 50_000;

    /// The part of all load latency that `counts` has, if any was measured.
    pub fn latency_share(&self, counts: &Counts, unweighted: bool) -> Option<f64> {
        let total = self.totals.cycles(unweighted);
        (total > 0).then(|| counts.cycles(unweighted) as f64 / total as f64)
    }

    /// With only the first `count` lines.
    pub fn top(&self, count: usize) -> Self {
        let lines = self.lines.iter().take(count).cloned().collect();
        Self { lines, ..*self }
    }

    /// Adds the lines of another interval or host.
    pub fn merge(&mut self, other: &Self) {
        self.supported |= other.supported;
        self.line_size = self.line_size.max(other.line_size);
        self.totals.merge(&other.totals);
        self.lines.extend(other.lines.iter().cloned());
        self.settle();
    }

    /// Joins the lines that are one, orders them, and drops the lightest to stay within bounds.
    fn settle(&mut self) {
        let mut index = HashMap::new();
        let mut lines: Vec<Line> = Vec::new();
        for line in self.lines.drain(..) {
            let ids = line.ids().map(|id| id.map(|id| (line.host.clone(), id)));
            let known = ids.iter().flatten().find_map(|id| index.get(id).copied());
            let at = known.unwrap_or(lines.len());
            index.extend(ids.into_iter().flatten().map(|id| (id, at)));
            match known {
                Some(at) => lines[at].merge(line),
                None => lines.push(line),
            }
        }
        lines.sort_by_key(|line| {
            (
                Reverse((line.counts.contended, line.counts.latency)),
                line.address,
                line.pid,
            )
        });
        let mut details = 0;
        let fits = |line: &Line| {
            details += line.details();
            details <= Self::MAX_DETAILS
        };
        self.lines = lines
            .into_iter()
            .take(Self::MAX_LINES)
            .take_while(fits)
            .collect();
        self.lines.iter_mut().for_each(Line::sort);
    }
}
