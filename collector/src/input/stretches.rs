//! `report --interval`: summaries in any order, merged into consecutive stretches of time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::saved::{Merger, TimeRange, Visit};
use crate::summary::Summary;

/// Holds the earliest stretches that fit, and notes which others will need another reading.
pub struct Stretches {
    length: Duration,
    max_rows: usize,
    rows: usize,
    /// By their number since the epoch.
    held: BTreeMap<u128, Merger>,
    deferred: BTreeSet<u128>,
}

impl Stretches {
    pub fn new(length: Duration, max_rows: usize) -> Self {
        Self {
            length,
            max_rows,
            rows: 0,
            held: BTreeMap::new(),
            deferred: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn add(&mut self, summary: Summary) -> Result<()> {
        let middle = TimeRange::middle(summary.start, summary.end);
        let since_epoch = middle.duration_since(SystemTime::UNIX_EPOCH);
        let number = since_epoch.unwrap_or_default().as_nanos() / self.length.as_nanos();
        if self.deferred.first().is_some_and(|&first| number >= first) {
            self.deferred.insert(number);
            return Ok(());
        }
        let merger = self.held.entry(number).or_default();
        self.rows -= merger.row_count();
        merger.add(summary)?;
        self.rows += merger.row_count();
        while self.rows > self.max_rows
            && self.held.len() > 1
            && let Some((number, merger)) = self.held.pop_last()
        {
            self.rows -= merger.row_count();
            self.deferred.insert(number);
        }
        Ok(())
    }

    /// Visits those that are held. Returns the rest of `range`, in pieces that should fit too.
    pub fn finish(self, range: TimeRange, visit: Visit<'_>) -> Result<Vec<TimeRange>> {
        let start = |number| {
            SystemTime::UNIX_EPOCH + Duration::from_nanos_u128(number * self.length.as_nanos())
        };
        let piece = |numbers: &[u128]| {
            let end = start(numbers[numbers.len() - 1] + 1);
            TimeRange {
                since: range.since.max(Some(start(numbers[0]))),
                until: Some(range.until.map_or(end, |until| until.min(end))),
            }
        };
        let deferred = Vec::from_iter(self.deferred);
        let pieces = deferred.chunks((self.held.len() * 3 / 4).max(1));
        let pieces = pieces.map(piece).collect();
        (self.held.into_values().filter_map(Merger::finish)).try_for_each(visit)?;
        Ok(pieces)
    }
}
