//! Whether what was sampled fits what each workload is known to do. The bounds are loose, since
//! they must hold on every CPU; they catch a field that is misread, not one that is a little off.

use memlens_common::{DataSrc, Level, Part};

use crate::summary::{Stats, Summary};

const LEAST_SAMPLES: u64 = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed(String),
    Failed(String),
    NotRun(String),
}

/// One workload's samples, by data source.
#[derive(Default)]
pub struct Loads(Vec<(DataSrc, Stats)>);

impl Loads {
    pub fn of(summary: &Summary) -> Self {
        let rows = summary.rows.iter();
        let known = rows.filter_map(|it| Some((DataSrc(it.key[1].as_u64()?), it.stats.clone())));
        Self(known.collect())
    }

    fn such_that(&self, holds: impl Fn(DataSrc) -> bool) -> Stats {
        let mut stats = Stats::default();
        let groups = self.0.iter().filter(|(source, _)| holds(*source));
        groups.for_each(|(_, group)| stats.merge(group));
        stats
    }

    fn all(&self) -> Stats {
        self.such_that(|_| true)
    }

    fn percent(&self, holds: impl Fn(DataSrc) -> bool) -> f64 {
        100.0 * self.such_that(holds).samples as f64 / self.all().samples.max(1) as f64
    }

    /// A failure lists the commonest raw words, which is what a bug report needs.
    fn outcome(&self, passed: bool, seen: String, expected: &str) -> Outcome {
        let samples = self.all().samples;
        if samples < LEAST_SAMPLES {
            return Outcome::Failed(format!(
                "only {samples} samples, where a busy CPU should give hundreds. Is another \
                 profiler holding the PMU?"
            ));
        } else if passed {
            return Outcome::Passed(format!("{seen} ({samples} samples)"));
        }
        let mut groups: Vec<_> = self.0.iter().collect();
        groups.sort_by_key(|(_, stats)| std::cmp::Reverse(stats.samples));
        let words = groups.iter().take(4);
        let words: Vec<_> = words
            .map(|(it, stats)| format!("{:#x}={}", it.0, stats.samples))
            .collect();
        Outcome::Failed(format!(
            "{seen}; expected {expected}. Of {samples} samples, by data_src: {}",
            words.join(", ")
        ))
    }
}

pub fn faults(counted: u64, taken: u64) -> Outcome {
    let seen = format!("counted {counted} of {taken}");
    if counted == taken {
        Outcome::Passed(seen)
    } else {
        Outcome::Failed(seen)
    }
}

/// The median latency, if most loads have one. AMD does not time an L1 hit.
fn median(stats: &Stats) -> Option<f64> {
    let timed = stats.latency(Part::Weight)?.count;
    stats
        .percentile(Part::Weight, 0.5)
        .filter(|_| 2 * timed > stats.samples)
}

fn in_cycles(median: Option<f64>) -> String {
    median.map_or("no latency".to_owned(), |it| {
        format!("median {it:.0} cycles")
    })
}

pub fn near(loads: &Loads) -> Outcome {
    let in_l1 = loads.percent(|it| matches!(it.level(), Level::L0 | Level::L1) && !it.missed());
    let median = median(&loads.all());
    let seen = format!("{in_l1:.0}% of loads hit L1, {}", in_cycles(median));
    let passed = in_l1 >= 80.0 && median.is_none_or(|it| it <= 200.0);
    loads.outcome(passed, seen, "at least 80%, and at most 200 cycles")
}

pub fn far(loads: &Loads, near: &Loads, bytes: usize) -> Outcome {
    let beyond = loads.such_that(|it| match it.level() {
        Level::Ram | Level::Cxl | Level::Pmem | Level::MemorySideCache => true,
        Level::L2 | Level::L3 | Level::L4 => it.missed(),
        _ => false,
    });
    let cycles = |stats: &Stats| stats.cycles(Part::Weight) as f64;
    let share = 100.0 * cycles(&beyond) / cycles(&loads.all()).max(1.0);
    let least = median(&near.all()).map_or(0.0, |it| 2.0 * it).max(60.0);
    let median = median(&beyond);
    let seen = format!(
        "{share:.0}% of latency in {} MiB came from beyond the caches, {}",
        bytes >> 20,
        in_cycles(median)
    );
    let passed = share >= 50.0 && median.is_some_and(|it| (least..=10_000.0).contains(&it));
    loads.outcome(
        passed,
        seen,
        &format!("at least 50%, and {least:.0} to 10000 cycles"),
    )
}

pub fn shared(loads: &Loads, alone: [&Loads; 2]) -> Outcome {
    let contended = loads.percent(DataSrc::contended);
    let [near, far] = alone.map(|it| it.percent(DataSrc::contended));
    let alone = near.max(far);
    let seen = format!("{contended:.1}% of loads were contended, and {alone:.1}% with one thread");
    let passed = contended >= 1.0 && contended >= 3.0 * alone;
    loads.outcome(
        passed,
        seen,
        "at least 1%, and three times that of one thread",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::summary::fixture::{HITM, L1, L3, RAM, loads, summary};

    fn sampled(groups: &[(u64, u64, u64)]) -> Loads {
        let groups = groups
            .iter()
            .map(|&(source, samples, weight)| loads(source, samples, weight));
        Loads::of(&summary(1, &groups.collect::<Vec<_>>()))
    }

    fn passes(outcome: Outcome) -> bool {
        matches!(outcome, Outcome::Passed(_))
    }

    #[test]
    fn the_small_chase_must_hit_l1_quickly() {
        assert!(passes(near(&sampled(&[(L1, 900, 5), (L3, 20, 60)]))));
        assert!(passes(near(&sampled(&[(L1, 900, 0), (RAM, 20, 300)]))));
        for wrong in [(L3, 900, 5), (L1, 900, 4000), (L1, 10, 5)] {
            assert!(!passes(near(&sampled(&[wrong]))), "{wrong:?}");
        }
    }

    #[test]
    fn the_large_chase_must_wait_for_memory() {
        let judge =
            |groups: &[_]| passes(far(&sampled(groups), &sampled(&[(L1, 99, 40)]), 1 << 30));
        assert!(judge(&[(RAM, 500, 300), (L1, 900, 5), (L3, 90, 70)]));
        for wrong in [
            (L3, 900, 300),
            (RAM, 900, 70),
            (RAM, 900, 0),
            (RAM, 900, 1 << 30),
        ] {
            assert!(!judge(&[wrong]), "{wrong:?}");
        }
    }

    #[test]
    fn only_the_shared_line_may_be_contended() {
        let (quiet, busy) = (
            sampled(&[(L1, 900, 5)]),
            sampled(&[(L1, 800, 40), (HITM, 99, 200)]),
        );
        assert!(passes(shared(&busy, [&quiet, &quiet])));
        assert!(!passes(shared(&quiet, [&quiet, &quiet])));
        assert!(!passes(shared(&busy, [&quiet, &busy])));
    }
}
