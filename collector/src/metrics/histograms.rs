//! The host's latency histograms, one for each source and level.

use std::collections::BTreeMap;

use memlens_common::latency::bucket_range;
use prometheus_client::metrics::MetricType;

use super::family::Family;
use super::labels::{self, Labels};
use crate::summary::{Key, Source, Stats, Summary, Value};

/// Each is the last value of one of a summary's buckets, so the counts are exact. They are closest
/// between L3 and remote memory, where the high percentiles fall.
const BOUNDS: [u32; 34] = [
    7, 11, 15, 23, 31, 39, 47, 55, 63, 79, 95, 111, 127, 159, 191, 223, 255, 319, 383, 447, 511,
    639, 767, 895, 1023, 1279, 1535, 1791, 2047, 3071, 4095, 6143, 8191, 16383,
];
/// With `+Inf`, the sum and the count.
const SERIES_EACH: usize = BOUNDS.len() + 3;

#[derive(Clone)]
struct Histogram {
    cycles: f64,
    events: [u64; BOUNDS.len() + 1],
}

#[derive(Clone, Default)]
pub struct Histograms(BTreeMap<Labels, Histogram>);

impl Histograms {
    pub fn series(&self) -> usize {
        self.0.len() * SERIES_EACH
    }

    /// Levels that do not fit in `budget` series share their source's "(other)".
    pub fn add(&mut self, summary: &Summary, budget: usize) {
        let keys: &[Key] = if summary.holds(Key::Level) {
            &[Key::Level]
        } else {
            &[]
        };
        let Ok(levels) = summary.regroup(keys) else {
            return;
        };
        let room = budget / SERIES_EACH;
        let measured = |source: &&Source| source.measures(summary.latency);
        let reserved = summary.sources.iter().filter(measured).count();
        for row in levels.rows.iter().filter(|it| !it.stats.buckets.is_empty()) {
            let Some(source) = summary.source(row.event()) else {
                continue;
            };
            let with_level = |level: &Value| {
                let mut labels = labels::of_source(source, summary.latency);
                labels.push(("level", labels::value(level)));
                labels
            };
            let own = with_level(row.key.get(1).unwrap_or(&Value::Unknown));
            let choices = [(own, reserved), (with_level(&Value::Other), 0)];
            let fits = |(labels, spare): &(Labels, usize)| {
                self.0.contains_key(labels) || self.0.len() + spare < room
            };
            if let Some((labels, _)) = choices.into_iter().find(fits) {
                let stats = row.stats.displayed(summary.unweighted);
                let histogram = self.0.entry(labels).or_insert(Histogram::EMPTY);
                histogram.add(&stats, stats.cycles(summary.latency));
            }
        }
    }

    pub fn family(&self) -> Family {
        let help = "Latency of the sampled accesses in core cycles, each weighted by its period.";
        let mut family = Family::new("access_latency_cycles", help, MetricType::Histogram);
        for (labels, histogram) in &self.0 {
            let bounds = BOUNDS.into_iter().map(f64::from).chain([f64::INFINITY]);
            let buckets = bounds.zip(histogram.events).collect();
            family.push_histogram(labels.clone(), histogram.cycles, buckets);
        }
        family
    }
}

impl Histogram {
    const EMPTY: Self = Self {
        cycles: 0.0,
        events: [0; _],
    };

    fn add(&mut self, stats: &Stats, cycles: u128) {
        // A large host fills 64 bits within a year. Prometheus takes a new start in its stride.
        const FULL: u64 = u64::MAX / 64;
        if self.events.contains(&FULL) {
            *self = Self::EMPTY;
        }
        self.cycles += cycles as f64;
        for bucket in &stats.buckets {
            let (_, high) = bucket_range(bucket.index);
            let events = &mut self.events[BOUNDS.partition_point(|&bound| bound < high)];
            *events = events.saturating_add(bucket.events).min(FULL);
        }
    }
}

#[cfg(test)]
mod tests {
    use memlens_common::latency::bucket_of;

    #[test]
    fn no_bound_splits_a_bucket() {
        for bound in super::BOUNDS {
            assert_ne!(bucket_of(bound), bucket_of(bound + 1), "{bound}");
        }
    }
}
