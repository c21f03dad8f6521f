//! Whether sampling alone would explain a difference.
//!
//! Samples arrive at random, and each adds a quantum to a total: its period, or period x latency.
//! A total is then a count of quanta, and two totals can be compared as counts whatever their
//! durations and sampling rates were. The likelihood ratio is used rather than a normal
//! approximation because it stays valid when one side has few samples or none.

/// The chance that a whole comparison of two like runs shows any finding.
const FALSE_ALARM: f64 = 0.001;

/// A total made of random samples, and what it is measured against.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub total: f64,
    /// What a typical sample adds to the total: the sum of squares over the sum.
    pub quantum: f64,
    /// Seconds for a rate; the whole for a share.
    pub base: f64,
}

impl Estimate {
    fn count(self) -> f64 {
        self.total / self.quantum
    }

    fn exposure(self) -> f64 {
        self.base / self.quantum
    }
}

/// The evidence that a difference needs. It rises with the number of comparisons, since among
/// many rows some always look odd.
#[derive(Clone, Copy, Debug)]
pub struct Bar(f64);

impl Bar {
    pub fn for_comparisons(comparisons: usize) -> Self {
        // By Chernoff's bound, chance gives evidence above x less often than 2 exp(-x).
        Self((2.0 * comparisons.max(1) as f64 / FALSE_ALARM).ln())
    }

    /// Whether `total / base` differs by more than chance.
    pub fn ratios_differ(self, before: Estimate, after: Estimate) -> bool {
        let pooled = (before.count() + after.count()) / (before.exposure() + after.exposure());
        let surprise = |side: Estimate| match side.count() {
            0.0 => 0.0,
            count => count * (count / (pooled * side.exposure())).ln(),
        };
        surprise(before) + surprise(after) > self.0
    }

    /// Whether two means, each with the variance of that mean, differ by more than chance.
    pub fn means_differ(self, before: (f64, f64), after: (f64, f64)) -> bool {
        (after.0 - before.0).powi(2) > 2.0 * self.0 * (before.1 + after.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples `rate` events a second, one in `period` at random.
    fn observe(random: &mut fastrand::Rng, rate: f64, period: f64, seconds: f64) -> Estimate {
        let (mut time, mut total) = (0.0, -period);
        while time < seconds {
            time -= (1.0 - random.f64()).ln() * period / rate;
            total += period;
        }
        Estimate {
            total,
            quantum: period,
            base: seconds,
        }
    }

    #[test]
    fn like_runs_pass_at_any_length_and_period() {
        let mut random = fastrand::Rng::with_seed(1);
        let bar = Bar::for_comparisons(4000);
        for rate in [1.0, 30.0, 1000.0, 10_000.0] {
            for _ in 0..1000 {
                let before = observe(&mut random, rate, 100.0, 10.0);
                let after = observe(&mut random, rate, 1000.0, 0.5);
                assert!(!bar.ratios_differ(before, after), "{before:?} {after:?}");
            }
        }
    }

    #[test]
    fn a_change_needs_enough_samples() {
        let mut random = fastrand::Rng::with_seed(2);
        let bar = Bar::for_comparisons(10);
        let mut doubled = |seconds| {
            let before = observe(&mut random, 1000.0, 100.0, seconds);
            bar.ratios_differ(before, observe(&mut random, 2000.0, 50.0, seconds))
        };
        assert!(doubled(30.0));
        assert!(!doubled(0.3));
    }

    #[test]
    fn absence_counts_only_where_samples_were_due() {
        let side = |total, base| Estimate {
            total,
            quantum: 1.0,
            base,
        };
        let bar = Bar::for_comparisons(1);
        assert!(bar.ratios_differ(side(100.0, 10.0), side(0.0, 10.0)));
        assert!(!bar.ratios_differ(side(100.0, 10.0), side(0.0, 0.1)));
        assert!(!bar.ratios_differ(side(0.0, 10.0), side(0.0, 10.0)));
    }
}
