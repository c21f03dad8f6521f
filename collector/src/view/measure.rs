//! Every number that a row can show, each defined once for all formats.

use memlens_common::Part;

use super::{Cell, Column};
use crate::summary::{Amount, Source, SourceKind, Stats, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    /// Only the summary's chosen part has percentiles.
    Percentile(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Samples,
    Events,
    AccessShare,
    LatencyShare,
    EventsPerSecond,
    CyclesPerSecond,
    Latency(Part, Statistic),
}

impl Measure {
    /// Everything, for machines. The columns do not depend on what was measured.
    pub fn all() -> Vec<Self> {
        use Statistic::{Count, Max, Mean, Min, Percentile, Sum};
        let mut measures = vec![
            Self::Samples,
            Self::Events,
            Self::AccessShare,
            Self::LatencyShare,
            Self::EventsPerSecond,
            Self::CyclesPerSecond,
        ];
        for part in Part::ALL {
            measures.extend([Count, Sum, Mean, Min, Max].map(|it| Self::Latency(part, it)));
            measures.extend([50, 90, 99].map(|it| Self::Latency(part, Percentile(it))));
        }
        measures
    }

    /// What people are shown of an event with this `total`: nothing that it did not measure.
    pub fn shown(summary: &Summary, total: &Stats) -> Vec<Self> {
        use Statistic::{Max, Mean, Percentile};
        let chosen = summary.latency;
        let mut measures = vec![Self::Samples, Self::AccessShare, Self::EventsPerSecond];
        if total.latency(chosen).is_some() {
            measures.extend([Self::LatencyShare, Self::CyclesPerSecond]);
            let statistics = [Mean, Percentile(50), Percentile(99), Max];
            measures.extend(statistics.map(|it| Self::Latency(chosen, it)));
        }
        let others = Part::ALL.into_iter();
        let others = others.filter(|&part| part != chosen && total.latency(part).is_some());
        measures.extend(others.map(|part| Self::Latency(part, Mean)));
        measures
    }

    pub fn name(self) -> String {
        match self {
            Self::Samples => "samples".into(),
            Self::Events => "events".into(),
            Self::AccessShare => "access_share".into(),
            Self::LatencyShare => "latency_share".into(),
            Self::EventsPerSecond => "events_per_second".into(),
            Self::CyclesPerSecond => "cycles_per_second".into(),
            Self::Latency(part, statistic) => format!("{}_{}", part.name(), statistic.name()),
        }
    }

    pub fn column(self, summary: &Summary, source: Option<&Source>) -> Column {
        let faults = source.is_some_and(|it| it.kind == SourceKind::PageFaults);
        let heading = match self {
            Self::AccessShare if faults => "faults".into(),
            Self::EventsPerSecond if faults => "faults/s".into(),
            Self::AccessShare => "accesses".into(),
            Self::LatencyShare => "latency".into(),
            Self::EventsPerSecond => "events/s".into(),
            Self::CyclesPerSecond => "cycles/s".into(),
            Self::Latency(part, statistic) if part == summary.latency => statistic.name(),
            Self::Latency(part, Statistic::Mean) => part.name().into(),
            _ => self.name(),
        };
        Column::number(self.name(), heading)
    }

    /// Its value for `stats`, a part of `total`. Both are as [`Stats::displayed`] gives them.
    pub fn cell(self, summary: &Summary, stats: &Stats, total: &Stats) -> Cell {
        let chosen = summary.latency;
        let rate = |amount| summary.flow(stats, amount).per_second().map(Cell::Rate);
        let share = |part: f64, whole: f64| (whole > 0.0).then(|| Cell::Share(part / whole));
        let cycles = stats.latency(chosen).map(|it| it.weighted_sum as f64);
        let cell = match self {
            Self::Samples => Some(Cell::Count(stats.samples)),
            Self::Events => Some(Cell::Count(stats.events)),
            Self::AccessShare => share(stats.events as f64, total.events as f64),
            Self::LatencyShare => cycles.and_then(|it| share(it, total.cycles(chosen) as f64)),
            Self::EventsPerSecond => rate(Amount::Events),
            Self::CyclesPerSecond => cycles.and_then(|_| rate(Amount::Cycles)),
            Self::Latency(part, Statistic::Percentile(_)) if part != chosen => None,
            Self::Latency(part, statistic) => statistic.cell(stats, part),
        };
        cell.unwrap_or(Cell::Missing)
    }
}

impl Statistic {
    pub fn name(self) -> String {
        match self {
            Self::Count => "count".into(),
            Self::Sum => "sum".into(),
            Self::Mean => "mean".into(),
            Self::Min => "min".into(),
            Self::Max => "max".into(),
            Self::Percentile(percent) => format!("p{percent}"),
        }
    }

    fn cell(self, stats: &Stats, part: Part) -> Option<Cell> {
        let latency = stats.latency(part)?;
        Some(match self {
            Self::Count => Cell::Count(latency.count),
            Self::Sum => Cell::Count(latency.sum),
            Self::Mean => Cell::Cycles(latency.mean()),
            Self::Min => Cell::Count(latency.min.into()),
            Self::Max => Cell::Count(latency.max.into()),
            Self::Percentile(percent) => {
                Cell::Cycles(stats.percentile(part, f64::from(percent) / 100.0)?)
            }
        })
    }
}
