//! The numbers behind the pictures that `top` and the HTML report draw.

use std::ops::RangeInclusive;

use memlens_common::latency::bucket_range;

use super::{Cell, Measure, Statistic};
use crate::summary::{Facet, Key, Source, Stats, Summary};

/// Latency bins are a quarter of a power of two wide, so that each is a whole number of buckets.
pub const BINS_PER_OCTAVE: usize = 4;

pub fn bin_of(cycles: u32) -> usize {
    let octave = cycles.max(1).ilog2();
    let quarter = (u64::from(cycles.max(1)) * BINS_PER_OCTAVE as u64) >> octave;
    octave as usize * BINS_PER_OCTAVE + quarter as usize % BINS_PER_OCTAVE
}

/// The least latency of a bin.
pub fn bin_start(bin: usize) -> u64 {
    let quarters = (BINS_PER_OCTAVE + bin % BINS_PER_OCTAVE) as u64;
    (quarters << (bin / BINS_PER_OCTAVE)).div_ceil(BINS_PER_OCTAVE as u64)
}

/// A power of two in at most four characters: 512, 1K, 2M.
pub fn axis_label(cycles: u64) -> String {
    let thousands = cycles.max(1).ilog2() / 10;
    let prefix = ["", "K", "M", "G"][thousands as usize];
    format!("{}{prefix}", cycles >> (10 * thousands))
}

/// Events by latency bin.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram(Vec<f64>);

impl Histogram {
    pub fn of(stats: &Stats) -> Self {
        let mut histogram = Self::default();
        for bucket in &stats.buckets {
            histogram.add(bin_of(bucket_range(bucket.index).0), bucket.events as f64);
        }
        histogram
    }

    fn add(&mut self, bin: usize, events: f64) {
        self.0.resize(self.0.len().max(bin + 1), 0.0);
        self.0[bin] += events;
    }

    pub fn merge(&mut self, other: &Self) {
        (other.0.iter().enumerate()).for_each(|(bin, &events)| self.add(bin, events));
    }

    pub fn events(&self, bin: usize) -> f64 {
        self.0.get(bin).copied().unwrap_or(0.0)
    }

    /// The whole octaves that hold everything; `None` if no latency was measured.
    pub fn span(&self) -> Option<RangeInclusive<usize>> {
        let octave = |bin| bin / BINS_PER_OCTAVE;
        let first = octave(self.0.iter().position(|&events| events > 0.0)?);
        Some(first * BINS_PER_OCTAVE..=(octave(self.0.len() - 1) + 1) * BINS_PER_OCTAVE - 1)
    }

    /// For each of `bins`, its share of all events and its height beside the tallest.
    pub fn bars(&self, bins: RangeInclusive<usize>) -> impl Iterator<Item = (usize, f64, f64)> {
        let total = self.0.iter().sum::<f64>().max(1.0);
        let tallest = self.0.iter().copied().fold(1.0, f64::max);
        bins.map(move |bin| (bin, self.events(bin) / total, self.events(bin) / tallest))
    }
}

/// One level's part of an event.
#[derive(Clone, Debug)]
pub struct LevelBar {
    /// The level, and how far away it was if that is not this core's own.
    pub name: String,
    /// The same for someone who does not know the abbreviations.
    pub meaning: &'static str,
    /// Of latency, or of accesses for an event without latency.
    pub share: Cell,
    pub accesses: Cell,
    pub mean: Cell,
    pub histogram: Histogram,
}

#[derive(Clone, Debug, Default)]
pub struct Charts {
    /// The heaviest first. Empty if the event has no levels.
    pub levels: Vec<LevelBar>,
    pub histogram: Histogram,
    /// The mean and the percentiles, by name.
    pub statistics: Vec<(String, Cell)>,
}

impl Charts {
    pub fn new(summary: &Summary, source: &Source) -> Self {
        use Statistic::{Mean, Percentile};
        let total = summary.total(&source.event);
        let latency = |statistic| Measure::Latency(summary.latency, statistic);
        let share = match total.latency(summary.latency) {
            Some(_) => Measure::LatencyShare,
            None => Measure::AccessShare,
        };
        let grouped = (summary.regroup(&[Key::Level, Key::Locality]))
            .or_else(|_| summary.regroup(&[Key::Level]));
        let grouped = grouped.ok().filter(|_| source.reports(Facet::Level));
        let rows = grouped.iter().flat_map(|it| it.rows_of(&source.event));
        let levels = rows.map(|row| {
            let stats = row.stats.displayed(summary.unweighted);
            let locality = row.key.get(2).and_then(|it| it.as_str());
            let (name, meaning) = describe(&row.key[1].to_string(), locality);
            LevelBar {
                name,
                meaning,
                share: share.cell(summary, &stats, &total),
                accesses: Measure::AccessShare.cell(summary, &stats, &total),
                mean: latency(Mean).cell(summary, &stats, &total),
                histogram: Histogram::of(&stats),
            }
        });
        let statistics = [Mean, Percentile(50), Percentile(99)].map(|it| {
            let name = latency(it).column(summary, None).heading;
            (name, latency(it).cell(summary, &total, &total))
        });
        Self {
            levels: levels.collect(),
            histogram: Histogram::of(&total),
            statistics: statistics.into(),
        }
    }
}

fn describe(level: &str, locality: Option<&str>) -> (String, &'static str) {
    let meaning = match (level, locality) {
        (_, Some("peer")) => return (format!("{level} peer"), "other core"),
        (_, Some("remote-node")) => return (format!("{level} remote"), "other node"),
        ("L0" | "L1" | "L2", _) => "own cache",
        ("L3" | "L4" | "Memory-side Cache", _) => "shared cache",
        ("LFB/MAB" | "L2 MHB", _) => "in flight",
        ("RAM", _) => "main memory",
        ("CXL" | "PMEM", _) => "far memory",
        ("I/O" | "Uncached", _) => "device",
        _ => "source unknown",
    };
    (level.to_owned(), meaning)
}

#[cfg(test)]
mod tests {
    use memlens_common::latency::bucket_of;

    use super::*;

    #[test]
    fn no_bucket_straddles_two_bins() {
        for cycles in (1..5000).chain([1 << 31, u32::MAX]) {
            let (low, high) = bucket_range(bucket_of(cycles));
            let bin = bin_of(cycles);
            assert_eq!((bin_of(low), bin_of(high)), (bin, bin));
            assert!((bin_start(bin)..bin_start(bin + 1)).contains(&cycles.into()));
        }
    }
}
