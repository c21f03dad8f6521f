//! A report with its pictures: what the HTML page shows.

use super::{Charts, HeatMap, LineMap, Origin, Report, Timeline, View, contention, findings};
use crate::summary::{Key, Summary};

pub struct Pictures {
    pub charts: Charts,
    pub heat_map: Option<HeatMap>,
}

pub struct Document {
    pub report: Report,
    /// One for each event's section of the report. The section of contended lines follows them.
    pub pictures: Vec<Pictures>,
    pub lines: Vec<LineMap>,
    pub simulated: bool,
}

impl Document {
    /// A page scrolls and sorts, so it holds more rows than a terminal.
    const DEFAULT_TOP: usize = 500;

    pub fn new(summary: &Summary, mut view: View, origin: &Origin, timeline: &Timeline) -> Self {
        // `top` also counts contended lines, each of which has a table of its own.
        if !view.overview && summary.contention.is_none() {
            view.top.get_or_insert(Self::DEFAULT_TOP);
        }
        let mut report = Report::new(summary, view);
        report.findings = findings::about(summary, origin);
        let coarse = summary.regroup(&[Key::DataSrc]);
        let sources = summary.sources.iter();
        let sampled = sources.filter(|source| summary.rows_of(&source.event).next().is_some());
        let pictures = sampled.map(|source| Pictures {
            charts: Charts::new(coarse.as_ref().unwrap_or(summary), source),
            heat_map: timeline.heat_map(source),
        });
        let drawn = view.top.unwrap_or(contention::DEFAULT_LINES);
        let lines = summary
            .contention
            .as_ref()
            .map(|it| LineMap::of_worst(it, drawn));
        Self {
            report,
            lines: lines.unwrap_or_default(),
            pictures: pictures.collect(),
            simulated: summary.sources.iter().any(|source| source.simulated),
        }
    }
}
