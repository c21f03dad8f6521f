//! What is known about a group of samples, in sums that merge without loss.

use std::borrow::Cow;

use memlens_common::latency::{bucket_of, bucket_range};
use memlens_common::{Field, Part, PartSet, Sample};
use smallvec::SmallVec;

use super::{Portion, Portions};

/// One part's latency over the samples that had it measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    pub count: u64,
    pub sum: u64,
    /// The sum of those samples' periods.
    pub events: u64,
    /// The sum of period times latency.
    pub weighted_sum: u128,
    pub min: u32,
    pub max: u32,
}

impl Latency {
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        self.min = match self.count {
            0 => other.min,
            _ => self.min.min(other.min),
        };
        self.max = self.max.max(other.max);
        self.count = self.count.saturating_add(other.count);
        self.sum = self.sum.saturating_add(other.sum);
        self.events = self.events.saturating_add(other.events);
        self.weighted_sum = self.weighted_sum.saturating_add(other.weighted_sum);
    }

    pub fn mean(&self) -> f64 {
        self.weighted_sum as f64 / self.events.max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// See [`bucket_range`].
    pub index: u32,
    pub count: u64,
    pub events: u64,
}

/// Sums saturate, since recordings and saved summaries can hold any number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub samples: u64,
    /// The sum of the periods.
    pub events: u64,
    pub squared_periods: u128,
    /// Indexed by part, and no longer than the last measured one needs.
    latencies: SmallVec<[Latency; 1]>,
    /// The chosen part's occupied buckets, in order. Samples that met a full kernel table have none.
    pub buckets: SmallVec<[Bucket; 1]>,
    /// Only in a summary that has stints.
    pub portions: Portions,
}

impl Stats {
    /// Below this many effective samples a result says that it rests on few.
    pub const FEW_SAMPLES: f64 = 100.0;

    /// Samples with no latency so far.
    pub fn new(samples: u64, events: u64, squared_periods: u128) -> Self {
        Self {
            samples,
            events,
            squared_periods,
            ..Self::default()
        }
    }

    /// Adds one sample that has the `measured` parts.
    #[inline]
    pub fn record(&mut self, sample: &Sample, measured: PartSet, chosen: Part) {
        let period = sample[Field::Period];
        self.add_counts(1, period, u128::from(period).pow(2));
        for part in measured.iter() {
            let cycles = u32::try_from(sample[part.field()]).unwrap_or(u32::MAX);
            let latency = Latency {
                count: 1,
                sum: cycles.into(),
                events: period,
                weighted_sum: u128::from(period) * u128::from(cycles),
                min: cycles,
                max: cycles,
            };
            self.add_latency(part, &latency);
            if part == chosen {
                self.add_bucket(Bucket {
                    index: bucket_of(cycles),
                    count: 1,
                    events: period,
                });
            }
        }
    }

    #[inline]
    pub fn add_counts(&mut self, samples: u64, events: u64, squared_periods: u128) {
        self.samples = self.samples.saturating_add(samples);
        self.events = self.events.saturating_add(events);
        self.squared_periods = self.squared_periods.saturating_add(squared_periods);
    }

    #[inline]
    pub fn add_latency(&mut self, part: Part, latency: &Latency) {
        if self.latencies.len() <= part as usize {
            self.latencies.resize(part as usize + 1, Latency::default());
        }
        self.latencies[part as usize].merge(latency);
    }

    #[inline]
    pub fn add_bucket(&mut self, new: Bucket) {
        self.add_bucket_from(self.place_of(new), new);
    }

    #[inline]
    fn place_of(&self, bucket: Bucket) -> usize {
        self.buckets.partition_point(|it| it.index < bucket.index)
    }

    /// Adds a bucket that belongs at `position` or later, and gives its position.
    #[inline]
    pub(super) fn add_bucket_from(&mut self, position: usize, new: Bucket) -> usize {
        let earlier = self.buckets[position..]
            .iter()
            .take_while(|it| it.index < new.index);
        let position = position + earlier.count();
        match self.buckets.get_mut(position) {
            Some(bucket) if bucket.index == new.index => {
                bucket.count = bucket.count.saturating_add(new.count);
                bucket.events = bucket.events.saturating_add(new.events);
            }
            _ => self.buckets.insert(position, new),
        }
        position
    }

    pub fn merge(&mut self, other: &Self) {
        self.add_counts(other.samples, other.events, other.squared_periods);
        for (part, latency) in Part::ALL.into_iter().zip(&other.latencies) {
            self.add_latency(part, latency);
        }
        self.portions.merge(&other.portions);
        if self.buckets.is_empty() {
            return self.buckets.extend_from_slice(&other.buckets);
        }
        let mut last = 0;
        for &bucket in &other.buckets {
            // A large histogram has few gaps, so the distance from the last bucket usually finds it.
            let guess = last + bucket.index.saturating_sub(self.buckets[last].index) as usize;
            last = match self.buckets.get(guess) {
                Some(found) if found.index == bucket.index => self.add_bucket_from(guess, bucket),
                _ => self.add_bucket_from(self.place_of(bucket), bucket),
            };
        }
    }

    /// Empties it, but keeps its allocations.
    pub fn clear(&mut self) {
        (self.samples, self.events, self.squared_periods) = (0, 0, 0);
        self.latencies.clear();
        self.portions = Portions::default();
        self.buckets.clear();
    }

    /// `None` if no sample had this part measured.
    pub fn latency(&self, part: Part) -> Option<&Latency> {
        self.latencies.get(part as usize).filter(|it| it.count > 0)
    }

    /// Treats a part as never measured.
    pub fn forget(&mut self, part: Part, chosen: Part) {
        if let Some(latency) = self.latencies.get_mut(part as usize) {
            *latency = Latency::default();
        }
        while self.latencies.last().is_some_and(|last| last.count == 0) {
            self.latencies.pop();
        }
        if part == chosen {
            self.buckets.clear();
        }
    }

    /// Makes every sample stand for `factor` times as many events.
    pub fn scale(&mut self, factor: f64) {
        let scaled = |events: u64| (events as f64 * factor).round() as u64;
        self.events = scaled(self.events);
        self.squared_periods = (self.squared_periods as f64 * factor * factor) as u128;
        for latency in &mut self.latencies {
            let mean = latency.mean();
            latency.events = scaled(latency.events);
            latency.weighted_sum = (mean * latency.events as f64).round() as u128;
        }
        for bucket in &mut self.buckets {
            bucket.events = scaled(bucket.events);
        }
    }

    /// Itself, or with every period set to 1.
    pub fn displayed(&self, unweighted: bool) -> Cow<'_, Self> {
        if !unweighted {
            return Cow::Borrowed(self);
        }
        let mut stats = self.clone();
        (stats.events, stats.squared_periods) = (stats.samples, stats.samples.into());
        for latency in &mut stats.latencies {
            (latency.events, latency.weighted_sum) = (latency.count, latency.sum.into());
        }
        for bucket in &mut stats.buckets {
            bucket.events = bucket.count;
        }
        stats.portions = self.portions.map(|it| Portion {
            events: it.samples,
            weighted_sum: it.sum.into(),
            ..it
        });
        Cow::Owned(stats)
    }

    /// The sum of period times latency; 0 where the part was not measured.
    pub fn cycles(&self, part: Part) -> u128 {
        self.latency(part).map_or(0, |it| it.weighted_sum)
    }

    /// What rows sort by: latency, then accesses.
    pub fn rank(&self, part: Part, unweighted: bool) -> (u128, u64) {
        if unweighted {
            let sum = self.latency(part).map_or(0, |it| it.sum);
            (sum.into(), self.samples)
        } else {
            (self.cycles(part), self.events)
        }
    }

    /// How many samples of equal period would be as precise as these.
    pub fn effective_samples(&self) -> f64 {
        (self.events as f64).powi(2) / self.squared_periods.max(1) as f64
    }

    /// The latency that `fraction` of the events did not exceed. `chosen` has the histogram.
    pub fn percentile(&self, chosen: Part, fraction: f64) -> Option<f64> {
        let latency = self.latency(chosen)?;
        let total: f64 = self.buckets.iter().map(|it| it.events as f64).sum();
        let mut below = 0.0;
        let bucket = self.buckets.iter().find(|bucket| {
            below += bucket.events as f64;
            below >= fraction * total
        })?;
        let (low, high) = bucket_range(bucket.index);
        let middle = f64::from(low).midpoint(f64::from(high));
        Some(middle.max(latency.min.into()).min(latency.max.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_percentiles_are_within_four_percent_of_the_exact_ones() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut halves, mut events) = ([Stats::default(), Stats::default()], Vec::new());
        let valid = PartSet::EMPTY.with(Part::Weight);
        for index in 0..5000 {
            let mut sample = Sample::default();
            let magnitude = random.u32(1..24);
            sample[Field::Weight] = random.u64(..1 << magnitude);
            sample[Field::Period] = random.u64(1..9);
            halves[index % 2].record(&sample, valid.measured_in(&sample), Part::Weight);
            events.extend((0..sample[Field::Period]).map(|_| sample[Field::Weight] as f64));
        }
        // A weight of 0 was not measured.
        events.retain(|&weight| weight > 0.0);
        events.sort_by(f64::total_cmp);
        let [mut stats, other] = halves;
        stats.merge(&other);
        for percent in 1..=100 {
            let exact = events[(events.len() * percent).div_ceil(100) - 1];
            let found = stats
                .percentile(Part::Weight, percent as f64 / 100.0)
                .unwrap();
            assert!(
                (found - exact).abs() <= 0.04 * exact,
                "p{percent}: {found}, not {exact}"
            );
        }
        let mean = events.iter().sum::<f64>() / events.len() as f64;
        assert_eq!(stats.latency(Part::Weight).unwrap().mean(), mean);
    }
}
