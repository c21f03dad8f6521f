//! Samples that wait to be added to their groups' statistics.
//!
//! Adding one sample means a search of its group's histogram, in memory that is rarely in the
//! cache. Sorted by group, a batch visits each group once and sums its samples in registers.

use memlens_common::latency::{BUCKETS, bucket_of};
use memlens_common::{Field, Part, PartSet, Sample};

use super::{Bucket, Latency, Stats};

#[derive(Clone, Copy)]
pub struct Measurement {
    group: u32,
    measured: PartSet,
    cycles: [u32; Part::ALL.len()],
    period: u64,
    pub time: u64,
}

#[derive(Default)]
pub struct Batch {
    waiting: Vec<Measurement>,
    /// Indexes into `waiting`, in order of group.
    order: Vec<u32>,
    ends: Vec<u32>,
    histogram: Histogram,
}

/// One group's samples in a batch.
pub struct Run<'a> {
    waiting: &'a [Measurement],
    indexes: &'a [u32],
    histogram: &'a mut Histogram,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, group: usize, sample: &Sample, valid: PartSet) {
        self.waiting.push(Measurement {
            group: group as u32,
            measured: valid.measured_in(sample),
            cycles: Part::ALL.map(|part| u32::try_from(sample[part.field()]).unwrap_or(u32::MAX)),
            period: sample[Field::Period],
            time: sample[Field::Time],
        });
    }

    /// With few groups a batch stays within the cache; with many it has several samples of each.
    #[inline]
    pub fn is_due(&self, groups: usize) -> bool {
        self.waiting.len() >= (32 * groups).clamp(1 << 14, 1 << 18)
    }

    /// Empties the batch, visiting each of the `groups` that has samples in it.
    pub fn drain(&mut self, groups: usize, mut visit: impl FnMut(usize, Run<'_>)) {
        let (waiting, order) = (&self.waiting, &mut self.order);
        let group_of = |index: &u32| waiting[*index as usize].group;
        order.clear();
        order.extend(0..waiting.len() as u32);
        if waiting.len() * 8 > groups {
            self.ends.clear();
            self.ends.resize(groups + 1, 0);
            waiting
                .iter()
                .for_each(|it| self.ends[it.group as usize + 1] += 1);
            (1..groups).for_each(|group| self.ends[group] += self.ends[group - 1]);
            for (index, measurement) in (0..).zip(waiting) {
                let end = &mut self.ends[measurement.group as usize];
                order[*end as usize] = index;
                *end += 1;
            }
        }
        for indexes in order.chunk_by(|a, b| group_of(a) == group_of(b)) {
            let histogram = &mut self.histogram;
            visit(
                group_of(&indexes[0]) as usize,
                Run {
                    waiting,
                    indexes,
                    histogram,
                },
            );
        }
        self.waiting.clear();
    }
}

impl Run<'_> {
    pub fn measurements(&self) -> impl ExactSizeIterator<Item = &Measurement> {
        self.indexes
            .iter()
            .map(|&index| &self.waiting[index as usize])
    }

    /// The same as [`Stats::record`] for each sample.
    pub fn add_to(self, stats: &mut Stats, chosen: Part) {
        let first = &self.waiting[self.indexes[0] as usize];
        let alike = |it: &Measurement| (it.period, it.measured) == (first.period, first.measured);
        let parts = match self.measurements().all(alike) {
            true => self.add_alike(first, stats),
            false => self.add_varied(stats),
        };
        if parts.contains(chosen) {
            let measurements = self
                .indexes
                .iter()
                .map(|&index| &self.waiting[index as usize]);
            let timed = measurements.filter(|it| it.measured.contains(chosen));
            self.histogram.add_to(
                stats,
                timed.map(|it| (it.cycles[chosen as usize], it.period)),
            );
        }
    }

    /// With a fixed period, as on Arm SPE, one multiplication serves the whole run.
    fn add_alike(&self, first: &Measurement, stats: &mut Stats) -> PartSet {
        let (count, period) = (self.indexes.len() as u64, u128::from(first.period));
        let events = count.saturating_mul(first.period);
        stats.add_counts(
            count,
            events,
            (period * period).saturating_mul(count.into()),
        );
        for part in first.measured.iter() {
            let (mut sum, mut min, mut max) = (0, u32::MAX, 0);
            for cycles in self.measurements().map(|it| it.cycles[part as usize]) {
                (sum, min, max) = (sum + u64::from(cycles), min.min(cycles), max.max(cycles));
            }
            let weighted_sum = period * u128::from(sum);
            stats.add_latency(
                part,
                &Latency {
                    count,
                    sum,
                    events,
                    weighted_sum,
                    min,
                    max,
                },
            );
        }
        first.measured
    }

    fn add_varied(&self, stats: &mut Stats) -> PartSet {
        let (mut events, mut squares, mut parts) = (0_u64, 0_u128, PartSet::EMPTY);
        for it in self.measurements() {
            events = events.saturating_add(it.period);
            squares = squares.saturating_add(u128::from(it.period) * u128::from(it.period));
            parts.0 |= it.measured.0;
        }
        stats.add_counts(self.indexes.len() as u64, events, squares);
        for part in parts.iter() {
            // A batch is too short for the plain additions to overflow.
            let mut sum = Latency {
                min: u32::MAX,
                ..Latency::default()
            };
            for it in self.measurements().filter(|it| it.measured.contains(part)) {
                let cycles = it.cycles[part as usize];
                sum.count += 1;
                sum.sum += u64::from(cycles);
                sum.events = sum.events.saturating_add(it.period);
                sum.weighted_sum += u128::from(it.period) * u128::from(cycles);
                (sum.min, sum.max) = (sum.min.min(cycles), sum.max.max(cycles));
            }
            stats.add_latency(part, &sum);
        }
        parts
    }
}

/// Scratch space with every bucket, all zero between uses.
#[derive(Default)]
struct Histogram(Vec<(u64, u64)>);

impl Histogram {
    fn add_to(&mut self, stats: &mut Stats, cycles_and_periods: impl Iterator<Item = (u32, u64)>) {
        self.0.resize(BUCKETS as usize, (0, 0));
        let mut occupied = [0_u64; BUCKETS.div_ceil(64) as usize];
        for (cycles, period) in cycles_and_periods {
            let index = bucket_of(cycles) as usize;
            let (count, events) = &mut self.0[index];
            (*count, *events) = (*count + 1, events.saturating_add(period));
            occupied[index / 64] |= 1 << (index % 64);
        }
        let mut position = 0;
        for (first, mut bits) in (0..).step_by(64).zip(occupied) {
            while bits != 0 {
                let index = first + bits.trailing_zeros();
                bits &= bits - 1;
                let (count, events) = std::mem::take(&mut self.0[index as usize]);
                position = stats.add_bucket_from(
                    position,
                    Bucket {
                        index,
                        count,
                        events,
                    },
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_gives_what_its_samples_give_one_by_one() {
        let mut random = fastrand::Rng::with_seed(6);
        let (mut batch, mut batched) = (Batch::default(), vec![Stats::default(); 40]);
        let mut single = batched.clone();
        for (length, alike) in [
            (0, false),
            (3, false),
            (5000, false),
            (1, false),
            (70, false),
            (900, true),
        ] {
            for _ in 0..length {
                let mut sample = Sample::default();
                sample
                    .words
                    .fill_with(|| random.u64(..) >> random.u32(20..64));
                sample[Field::Period] = random.u64(..) >> random.u32(..64);
                let (group, valid) = (random.usize(..40), PartSet(random.u32(..32)));
                let valid = if alike {
                    PartSet(group as u32 % 32)
                } else {
                    valid
                };
                if alike {
                    sample[Field::Period] = u64::MAX >> group;
                }
                batch.push(group, &sample, valid);
                single[group].record(&sample, valid.measured_in(&sample), Part::Instruction);
            }
            batch.drain(40, |group, run| {
                run.add_to(&mut batched[group], Part::Instruction)
            });
            assert_eq!(batched, single);
        }
    }
}
