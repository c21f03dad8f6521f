//! Counters for each workload: the busiest have their own, and the rest share "(other)".

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use memlens_common::DataSrc;
use prometheus_client::metrics::MetricType;

use super::family::Family;
use super::labels::{self, Labels};
use crate::summary::{Facet, Key, Row, Source, Summary, Value};

#[derive(Clone, Copy)]
enum Quantity {
    Samples,
    Events,
    Cycles,
}

struct Counter {
    name: &'static str,
    help: &'static str,
    quantity: Quantity,
    /// What the CPU must report, and which accesses count.
    subset: Option<Subset>,
}

type Subset = (Facet, fn(DataSrc) -> bool);

const CONTENDED: Option<Subset> = Some((Facet::Snoop, DataSrc::contended));
const REMOTE: Option<Subset> = Some((Facet::Remote, |source| {
    source.locality() == memlens_common::Locality::RemoteNode
}));

#[rustfmt::skip]
const COUNTERS: [Counter; 7] = {
    use Quantity::{Cycles, Events, Samples};
    const fn counter(name: &'static str, quantity: Quantity, subset: Option<Subset>, help: &'static str) -> Counter {
        Counter { name, help, quantity, subset }
    }
    [
        counter("samples", Samples, None, "Samples taken."),
        counter("events", Events, None, "Accesses that the samples stand for."),
        counter("latency_cycles", Cycles, None, "Core cycles that those accesses took."),
        counter("contended_events", Events, CONTENDED, "Accesses to a line that another core held."),
        counter("contended_latency_cycles", Cycles, CONTENDED, "Core cycles that contended accesses took."),
        counter("remote_events", Events, REMOTE, "Accesses served from another NUMA node."),
        counter("remote_latency_cycles", Cycles, REMOTE, "Core cycles that remote accesses took."),
    ]
};

/// A value for each counter. One that cannot be measured has no series, which is not a zero.
#[derive(Clone, Copy, Default)]
struct Totals([Option<f64>; COUNTERS.len()]);

impl Totals {
    fn of(row: &Row, source: &Source, summary: &Summary) -> Self {
        let stats = row.stats.displayed(summary.unweighted);
        let column = summary.by.iter().position(|&key| key == Key::DataSrc);
        Self(COUNTERS.each_ref().map(|counter| {
            let value = match counter.quantity {
                Quantity::Samples => stats.samples as f64,
                Quantity::Events => stats.events as f64,
                Quantity::Cycles if !source.measures(summary.latency) => return None,
                Quantity::Cycles => stats.cycles(summary.latency) as f64,
            };
            let Some((facet, includes)) = counter.subset else {
                return Some(value);
            };
            let data_src = row.key[column.filter(|_| source.reports(facet))?].as_u64();
            let is_included = data_src.map(DataSrc).is_some_and(includes);
            Some(if is_included { value } else { 0.0 })
        }))
    }

    fn add(&mut self, other: &Self) {
        for (total, value) in self.0.iter_mut().zip(other.0) {
            *total = value
                .map(|value| value + total.unwrap_or_default())
                .or(*total);
        }
    }

    fn samples(&self) -> f64 {
        self.0[0].unwrap_or_default()
    }

    fn series(&self) -> usize {
        self.0.iter().flatten().count()
    }
}

#[derive(Clone, Default)]
struct Workload {
    totals: Totals,
    /// Samples, of which older intervals count ever less.
    activity: f64,
    idle: Duration,
    /// This interval's part of the totals, which goes to "(other)" if the workload does not stay.
    recent: Totals,
}

#[derive(Clone, Default)]
pub struct Workloads {
    named: BTreeMap<Labels, Workload>,
    others: BTreeMap<Labels, Totals>,
}

/// A newcomer needs four times a steady workload's samples to displace it, so series seldom churn.
const DECAY: f64 = 0.75;

impl Workloads {
    pub fn add(&mut self, summary: &Summary, budget: usize, expire_after: Duration) {
        let elapsed = summary
            .end
            .duration_since(summary.start)
            .unwrap_or_default();
        for workload in self.named.values_mut() {
            workload.activity *= DECAY;
            workload.idle = workload.idle.saturating_add(elapsed);
            workload.recent = Totals::default();
        }
        for (labels, recent) in by_workload(summary) {
            let other = self.others.entry(as_other(&labels)).or_default();
            // It starts at zero, so that `rate` sees all that it later takes in.
            other.add(&Totals(recent.0.map(|value| value.and(Some(0.0)))));
            if labels == as_other(&labels) {
                other.add(&recent);
                continue;
            }
            let workload = self.named.entry(labels).or_default();
            workload.totals.add(&recent);
            workload.activity += recent.samples();
            workload.recent.add(&recent);
            workload.idle = Duration::ZERO;
        }
        self.named
            .retain(|_, it| it.idle.is_zero() || it.idle < expire_after);
        self.fit(budget);
    }

    fn fit(&mut self, budget: usize) {
        let mut ranked = Vec::from_iter(std::mem::take(&mut self.named));
        ranked.sort_by(|(_, a), (_, b)| b.activity.total_cmp(&a.activity));
        let mut series: usize = self.others.values().map(Totals::series).sum();
        for (labels, workload) in ranked {
            series += workload.totals.series();
            if series <= budget {
                self.named.insert(labels, workload);
            } else {
                (self.others.entry(as_other(&labels)).or_default()).add(&workload.recent);
            }
        }
    }

    pub fn families(&self) -> Vec<Family> {
        let family = |(index, counter): (usize, &Counter)| {
            let mut family = Family::new(counter.name, counter.help, MetricType::Counter);
            let named = self.named.iter().map(|(labels, it)| (labels, &it.totals));
            for (labels, totals) in named.chain(&self.others) {
                if let Some(value) = totals.0[index] {
                    family.push(labels.clone(), value);
                }
            }
            family
        };
        COUNTERS.iter().enumerate().map(family).collect()
    }
}

fn by_workload(summary: &Summary) -> Vec<(Labels, Totals)> {
    let columns =
        (0..summary.by.len()).filter(|&it| labels::WORKLOAD_KEYS.contains(&summary.by[it]));
    let columns: Vec<_> = columns.collect();
    let mut workloads = Vec::new();
    for source in &summary.sources {
        let mut sums = HashMap::<Vec<&Value>, Totals>::new();
        for row in summary.rows_of(&source.event) {
            let values = columns.iter().map(|&column| &row.key[column]).collect();
            sums.entry(values)
                .or_default()
                .add(&Totals::of(row, source, summary));
        }
        workloads.extend(sums.into_iter().map(|(values, totals)| {
            let mut labels = labels::of_source(source, summary.latency);
            let names = columns.iter().map(|&column| summary.by[column].name());
            labels.extend(names.zip(values.into_iter().map(labels::value)));
            (labels, totals)
        }));
    }
    workloads
}

/// The labels of the same source's "(other)".
fn as_other(labels: &Labels) -> Labels {
    let mut other = labels.clone();
    for (name, value) in &mut other {
        if labels::WORKLOAD_KEYS.iter().any(|key| key.name() == *name) {
            Value::OTHER.clone_into(value);
        }
    }
    other
}
