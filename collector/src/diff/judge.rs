//! How one row's numbers moved, and whether sampling noise would explain it.

use memlens_common::Part;
use memlens_common::latency::{bucket_of, bucket_range};

use super::noise::{Bar, Estimate};
use crate::summary::{Amount, Flow, Stats, Summary};
use crate::view::{Cell, Measure, Statistic};

/// A mean or a spread is not trusted on fewer effective samples than this.
const LEAST_SAMPLES: f64 = 30.0;

#[derive(Clone, Debug)]
pub struct Shift {
    pub before: Cell,
    pub after: Cell,
    /// After over before: infinite for something new, and `None` if either is unknown.
    pub ratio: Option<f64>,
    pub beyond_noise: bool,
}

/// One event on one side.
pub struct Side<'a> {
    pub summary: &'a Summary,
    pub total: Stats,
}

pub struct Judge<'a> {
    pub sides: [Side<'a>; 2],
    pub bar: Bar,
    /// Runs differ for other reasons than sampling, so a smaller change is no finding.
    pub least_change: f64,
    /// Each side is a command from start to end. Its run time varies with the machine's load, so
    /// a rate has not changed unless its total has too.
    pub whole_runs: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// What changed, in a word or two.
    Finding(String),
    /// Beyond noise, but less than the least change.
    Small,
    Noise,
    /// "(other)" holds different keys on the two sides, or may hold this one.
    Unknown,
}

impl Judge<'_> {
    pub fn has_latency(&self) -> bool {
        let measured = |side: &Side| side.total.latency(side.summary.latency).is_some();
        self.sides.iter().any(measured)
    }

    /// The rate, the share and the mean that a row is judged by, in that order.
    pub fn measures(&self) -> Vec<Measure> {
        let mean = Measure::Latency(self.sides[1].summary.latency, Statistic::Mean);
        match self.has_latency() {
            true => vec![Measure::CyclesPerSecond, Measure::LatencyShare, mean],
            false => vec![Measure::EventsPerSecond, Measure::AccessShare],
        }
    }

    pub fn cells(&self, measure: Measure, stats: [&Stats; 2]) -> [Cell; 2] {
        [0, 1].map(|index| {
            let Side { summary, total } = &self.sides[index];
            // No sample is a rate of zero, whereas samples without latency are unknown.
            match (measure, stats[index].samples) {
                (Measure::CyclesPerSecond, 0) => Cell::Rate(0.0),
                (Measure::LatencyShare, 0) if total.samples > 0 => Cell::Share(0.0),
                _ => measure.cell(summary, stats[index], total),
            }
        })
    }

    pub fn shift(&self, measure: Measure, stats: [&Stats; 2]) -> Shift {
        let [before, after] = self.cells(measure, stats);
        let numbers = before.number().zip(after.number());
        let ratio = numbers
            .map(|(old, new)| new / old)
            .filter(|it| !it.is_nan());
        Shift {
            beyond_noise: ratio.is_some() && self.differs(measure, stats),
            before,
            after,
            ratio,
        }
    }

    /// The ratio, if it is beyond noise and large enough to matter.
    pub fn change(&self, measure: Measure, stats: [&Stats; 2]) -> Option<f64> {
        self.weigh(&self.shift(measure, stats))
    }

    fn weigh(&self, shift: &Shift) -> Option<f64> {
        (shift.ratio).filter(|it| shift.beyond_noise && (it - 1.0).abs() >= self.least_change)
    }

    pub fn verdict(&self, stats: [&Stats; 2]) -> Verdict {
        let measures = self.measures();
        let shifts: Vec<_> = measures.iter().map(|&it| self.shift(it, stats)).collect();
        if !shifts.iter().any(|shift| shift.beyond_noise) {
            return Verdict::Noise;
        }
        let word = |index: usize, [lower, higher]: [&'static str; 2]| {
            Some(match self.weigh(shifts.get(index)?)? {
                0.0 => "gone",
                f64::INFINITY => "new",
                ..1.0 => lower,
                _ => higher,
            })
        };
        let amount = word(0, ["down", "up"]).or_else(|| word(1, ["share down", "share up"]));
        let words: Vec<_> = amount
            .into_iter()
            .chain(word(2, ["faster", "slower"]))
            .collect();
        match words.is_empty() {
            true => Verdict::Small,
            false => Verdict::Finding(words.join(", ")),
        }
    }

    fn differs(&self, measure: Measure, stats: [&Stats; 2]) -> bool {
        let cycles = |side: &Side, stats: &Stats| stats.cycles(side.summary.latency) as f64;
        let ratios_differ = |per_event: f64, of: &dyn Fn(&Side, &Stats) -> (f64, f64)| {
            let [before, after] = [0, 1].map(|index| {
                let (total, base) = of(&self.sides[index], stats[index]);
                Estimate {
                    total,
                    quantum: self.period(index, stats[index]) * per_event,
                    base,
                }
            });
            self.bar.ratios_differ(before, after)
        };
        let moments = || Moments::of(&stats, self.sides[1].summary.latency);
        let typical_latency = || moments().size_biased_mean();
        let rates_differ = |per_event: f64, of: Amount| {
            let flow = |side: &Side, stats: &Stats| {
                let Flow { amount, seconds } = side.summary.flow(stats, of);
                (amount, seconds)
            };
            ratios_differ(per_event, &flow)
                && (!self.whole_runs
                    || ratios_differ(per_event, &|side, it| (flow(side, it).0, 1.0)))
        };
        match measure {
            Measure::CyclesPerSecond => rates_differ(typical_latency(), Amount::Cycles),
            Measure::LatencyShare => ratios_differ(typical_latency(), &|side, stats| {
                (cycles(side, stats), cycles(side, &side.total))
            }),
            Measure::EventsPerSecond => rates_differ(1.0, Amount::Events),
            Measure::AccessShare => ratios_differ(1.0, &|side, stats| {
                (stats.events as f64, side.total.events as f64)
            }),
            Measure::Latency(part, Statistic::Mean) => {
                let variance = moments().variance();
                let [before, after] = stats.map(|stats| {
                    let latency = stats.latency(part)?;
                    let timed = latency.count as f64 / stats.samples.max(1) as f64;
                    let samples = stats.effective_samples() * timed;
                    (samples >= LEAST_SAMPLES).then(|| (latency.mean(), variance / samples))
                });
                before
                    .zip(after)
                    .is_some_and(|(a, b)| self.bar.means_differ(a, b))
            }
            // A percentile has moved if the share of events above the lower of the two has.
            Measure::Latency(part, Statistic::Percentile(percent)) => {
                let cuts = stats.map(|it| it.percentile(part, f64::from(percent) / 100.0));
                let cut = bucket_of(cuts.into_iter().flatten().fold(f64::MAX, f64::min) as u32);
                ratios_differ(1.0, &|_, stats| {
                    let from = |least| {
                        let buckets = stats.buckets.iter().filter(|it| it.index >= least);
                        buckets.map(|it| it.events as f64).sum::<f64>()
                    };
                    (from(cut + 1), from(0))
                })
            }
            _ => false,
        }
    }

    /// The period of a typical event. A row with few samples may have missed its large periods,
    /// so it takes that of its event; an event with none takes the other side's.
    fn period(&self, side: usize, stats: &Stats) -> f64 {
        let of = |stats: &Stats| stats.squared_periods as f64 / stats.events.max(1) as f64;
        let event = match &self.sides[side].total {
            total if total.samples > 0 => of(total),
            _ => of(&self.sides[1 - side].total),
        };
        let few = stats.effective_samples() < LEAST_SAMPLES;
        of(stats).max(if few { event } else { 1.0 })
    }
}

/// The latency histograms of both sides together, as they would be if nothing had changed.
struct Moments {
    events: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    fn of(stats: &[&Stats; 2], part: Part) -> Self {
        let (mut events, mut sum, mut squares) = (0.0, 0.0, 0.0);
        for stats in stats {
            // Each side counts by its samples, so that long periods do not drown the other.
            let scale = stats.samples as f64 / stats.events.max(1) as f64;
            // Without a histogram, the spread is taken to be as large as the mean.
            if let Some(latency) = stats.latency(part).filter(|_| stats.buckets.is_empty()) {
                events += latency.count as f64;
                sum += latency.count as f64 * latency.mean();
                squares += latency.count as f64 * 2.0 * latency.mean().powi(2);
            }
            for bucket in &stats.buckets {
                let (low, high) = bucket_range(bucket.index);
                let (cycles, width) = (f64::from(low).midpoint(high.into()), f64::from(high - low));
                let weight = bucket.events as f64 * scale;
                events += weight;
                sum += weight * cycles;
                squares += weight * (cycles.powi(2) + width.powi(2) / 4.0);
            }
        }
        Self {
            events,
            sum,
            squares,
        }
    }

    fn size_biased_mean(&self) -> f64 {
        self.squares / self.sum
    }

    fn variance(&self) -> f64 {
        (self.squares - self.sum.powi(2) / self.events) / self.events
    }
}
