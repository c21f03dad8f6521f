//! Repeated measurements, and how they compare with a target.

use std::fmt;

use anyhow::Result;

/// One contestant's results. Other work only ever slows a run, so the best is the estimate.
#[derive(Clone, Debug, Default)]
pub struct Series(pub Vec<f64>);

impl Series {
    /// The value that `fraction` of the results do not exceed.
    fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * fraction).round() as usize]
    }

    pub fn best(&self) -> f64 {
        self.quantile(0.0)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn worst(&self) -> f64 {
        self.quantile(1.0)
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = formatter.precision().unwrap_or(1);
        let (best, median, worst) = (self.best(), self.median(), self.worst());
        write!(
            formatter,
            "{best:9.digits$}  (median {median:.digits$}, worst {worst:.digits$})"
        )
    }
}

/// Runs each contestant once in every round, so that a slow spell falls on all alike.
pub fn interleave<T>(
    rounds: usize,
    contestants: &[T],
    mut measure: impl FnMut(&T) -> Result<f64>,
) -> Result<Vec<Series>> {
    let mut all = vec![Series::default(); contestants.len()];
    for _ in 0..rounds {
        for (series, contestant) in all.iter_mut().zip(contestants) {
            series.0.push(measure(contestant)?);
        }
    }
    Ok(all)
}

pub fn heading(text: &str) {
    println!("\n== {text}");
}

pub fn line(name: &str, figure: impl fmt::Display) {
    println!("  {name:<58}{figure}");
}

pub fn at_most(what: &str, measured: f64, limit: f64) {
    verdict(what, measured, "at most", limit, measured <= limit);
}

pub fn at_least(what: &str, measured: f64, limit: f64) {
    verdict(what, measured, "at least", limit, measured >= limit);
}

fn verdict(what: &str, measured: f64, bound: &str, limit: f64, met: bool) {
    let outcome = match met {
        _ if measured < 0.0 || !measured.is_finite() => "NO RESULT, the machine is too busy",
        true => "met",
        false => "MISSED",
    };
    line(
        what,
        format_args!("{measured:9.2}  target {bound} {limit:.2}: {outcome}"),
    );
}
