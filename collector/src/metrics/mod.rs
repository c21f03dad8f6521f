//! Summaries as Prometheus metrics: running totals in a bounded number of series.

mod endpoint;
mod family;
mod histograms;
mod http;
mod labels;
mod server;
mod workloads;

use std::time::{Duration, SystemTime};

use prometheus_client::metrics::MetricType::{Counter, Gauge};

pub use self::endpoint::{Endpoint, parse_address};
use self::family::Family;
use self::histograms::Histograms;
use self::workloads::Workloads;
use crate::summary::{Counters, Summary};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limits {
    /// The most Prometheus series to export; the lightest workloads share an "(other)"
    #[arg(long, value_name = "N", default_value_t = Self::default().max_series,
          value_parser = clap::value_parser!(u32).range(200..))]
    pub max_series: u32,
    /// Stop exporting a workload that has had no sample for this long
    #[arg(long, value_name = "DURATION", default_value_t = Self::default().expire_after)]
    pub expire_after: humantime::Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_series: 1000,
            expire_after: Duration::from_mins(5).into(),
        }
    }
}

#[derive(Clone)]
pub struct Metrics {
    limits: Limits,
    workloads: Workloads,
    histograms: Histograms,
    counters: Counters,
    sampled: Duration,
    last_end: Option<SystemTime>,
    /// Why memory is not being sampled.
    pub down: Option<String>,
    /// Whether this process is the collector, so that its cost belongs with the rest.
    is_live: bool,
}

impl Metrics {
    pub fn new(limits: Limits, is_live: bool) -> Self {
        Self {
            limits,
            workloads: Workloads::default(),
            histograms: Histograms::default(),
            counters: Counters::default(),
            sampled: Duration::ZERO,
            last_end: None,
            down: None,
            is_live,
        }
    }

    pub fn add(&mut self, summary: &Summary) {
        self.counters.merge(&summary.samples);
        self.sampled = self.sampled.saturating_add(summary.duration);
        self.last_end = Some(summary.end);
        self.down.clone_from(&summary.down);

        let budget = self.limits.max_series as usize - self.about_collector().len();
        self.histograms.add(summary, budget * 3 / 5);
        let budget = budget - self.histograms.series();
        (self.workloads).add(summary, budget, *self.limits.expire_after);
    }

    /// The text exposition format.
    pub fn render(&self) -> String {
        let mut families = self.workloads.families();
        families.push(self.histograms.family());
        families.extend(self.about_collector());
        family::encode(families)
    }

    /// Families of one series each.
    fn about_collector(&self) -> Vec<Family> {
        let help = "1 while the source is sampled; otherwise 0, with the reason.";
        let mut up = Family::new("source_up", help, Gauge);
        let reason = self.down.iter().map(|it| ("reason", labels::reason(it)));
        up.push(reason.collect(), f64::from(self.down.is_none()));

        let mut build = Family::new("build_info", "The version of memlens.", Gauge);
        build.push(vec![("version", env!("CARGO_PKG_VERSION").into())], 1.0);

        let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        let help = "When the last interval ended.";
        let mut last = Family::new("last_interval_timestamp_seconds", help, Gauge);
        if let Some(end) = self.last_end.and_then(since_epoch) {
            last.push(Vec::new(), end.as_secs_f64());
        }
        let mut families = vec![
            up,
            build,
            last,
            Family::single(
                "collector_sampled_seconds",
                "Time for which the source was sampled.",
                Counter,
                self.sampled.as_secs_f64(),
            ),
        ];
        families.extend(self.counters.entries().map(counter_family));
        if self.is_live {
            families.extend(about_process().unwrap_or_default());
        }
        families
    }
}

/// Prometheus counts time in seconds.
fn counter_family((name, help, value): (&str, &str, u64)) -> Family {
    let (name, help, value) = match name.strip_suffix("_ns") {
        Some(stem) => {
            let help = help.replace("Nanos", "S").replace("nanos", "s");
            (format!("{stem}_seconds"), help, value as f64 / 1e9)
        }
        None => (name.to_owned(), help.to_owned(), value as f64),
    };
    Family::single(&format!("collector_{name}"), &help, Counter, value)
}

/// The usual `process_` names would clash with node_exporter's own in its textfile collector.
fn about_process() -> procfs::ProcResult<Vec<Family>> {
    let process = procfs::process::Process::myself()?;
    let memory = process.statm()?;
    let anonymous = memory.resident.saturating_sub(memory.shared) * procfs::page_size();
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    Ok(vec![
        Family::single(
            "process_cpu_seconds",
            "CPU time of the memlens process.",
            Counter,
            Duration::try_from(cpu).unwrap_or_default().as_secs_f64(),
        ),
        Family::single(
            "process_anonymous_memory_bytes",
            "Resident anonymous memory of the memlens process.",
            Gauge,
            anonymous as f64,
        ),
        Family::single(
            "process_open_fds",
            "Open file descriptors of the memlens process.",
            Gauge,
            process.fd_count()? as f64,
        ),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::summary::example;

    fn series(metrics: &Metrics) -> Vec<(String, f64)> {
        let text = metrics.render();
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let split = lines.map(|line| line.rsplit_once(' ').unwrap());
        (split.map(|(name, value)| (name.to_owned(), value.parse().unwrap()))).collect()
    }

    fn samples(metrics: &Metrics, label: &str) -> f64 {
        let wanted = |name: &str| name.starts_with("memlens_samples_total") && name.contains(label);
        let found = series(metrics).into_iter().filter(|(name, _)| wanted(name));
        found.map(|(_, value)| value).sum()
    }

    fn crowd(prefix: &str, samples: u64) -> impl Iterator<Item = (String, u64)> {
        (0..500).map(move |number| (format!("/{prefix}/{number}"), samples))
    }

    #[test]
    fn a_crowd_of_cgroups_keeps_within_the_limit_and_loses_no_samples() {
        let mut metrics = Metrics::new(Limits::default(), true);
        for interval in 0..5 {
            metrics.add(&example(interval, crowd("steady", 2)));
            assert!((900..=1000).contains(&series(&metrics).len()));
        }
        assert_eq!(samples(&metrics, ""), 5.0 * 500.0 * 2.0);
    }

    #[test]
    fn a_heavy_newcomer_gets_series_and_light_ones_displace_nobody() {
        let mut metrics = Metrics::new(Limits::default(), false);
        (0..10).for_each(|interval| metrics.add(&example(interval, crowd("steady", 2))));
        let late = crowd("brief", 3).chain([("/heavy".into(), 90)]);
        metrics.add(&example(10, crowd("steady", 2).chain(late)));
        assert_eq!(samples(&metrics, "/heavy"), 90.0);
        assert_eq!(samples(&metrics, "/brief"), 0.0);
    }

    #[test]
    fn a_dead_cgroup_expires_after_five_minutes() {
        let mut metrics = Metrics::new(Limits::default(), false);
        metrics.add(&example(0, [("/dead".into(), 7)]));
        for interval in 1..=30 {
            assert_eq!(samples(&metrics, "/dead"), 7.0);
            metrics.add(&example(interval, [("/alive".into(), 1)]));
        }
        assert!(!metrics.render().contains("/dead"));
        assert_eq!(samples(&metrics, "/alive"), 30.0);
    }

    #[test]
    fn what_the_cpu_cannot_report_has_no_series() {
        let mut summary = example(0, [("/a".into(), 1)]);
        summary.sources[0].reports.truncate(2);
        let mut metrics = Metrics::new(Limits::default(), false);
        metrics.add(&summary);
        let text = metrics.render();
        assert!(text.contains("memlens_contended_events") && !text.contains("memlens_remote"));
    }
}
