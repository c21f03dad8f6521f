//! The table model: a summary made ready to show. Writers lay it out and compute nothing.

pub mod charts;
mod contention;
mod document;
pub mod findings;
mod line_map;
mod measure;
mod notes;
mod overview;
mod table;
mod timeline;

use crate::summary::{Key, Source, SourceKind, Summary};

pub use charts::{Charts, LevelBar};
pub use document::{Document, Pictures};
pub use findings::{Finding, Origin};
pub use line_map::LineMap;
pub use measure::{Measure, Statistic};
pub use notes::{about as notes, limits, loss_counters};
pub use overview::Symptom;
pub use table::{Cell, Column, Table, abbreviate};
pub use timeline::{HeatMap, Timeline};

/// What the user asked to see.
#[derive(Clone, Copy, Debug, Default)]
pub struct View {
    /// No keys were named, so a few short tables stand in for one long one.
    pub overview: bool,
    /// Rows to show for each event; the rest is folded into "(other)".
    pub top: Option<usize>,
}

impl View {
    /// The keys that the overview of these sources is made from.
    pub fn overview_keys(sources: &[Source]) -> &'static [Key] {
        if sources.iter().all(|it| it.kind == SourceKind::PageFaults) {
            &[Key::Cgroup, Key::Pid, Key::Symbol, Key::Dso, Key::Mapping]
        } else {
            Key::MACHINE_DEFAULT
        }
    }
}

/// One event's part of a report.
#[derive(Clone, Debug)]
pub struct Section {
    pub heading: String,
    pub tables: Vec<Table>,
}

/// A summary for people to read.
#[derive(Clone, Debug)]
pub struct Report {
    pub heading: String,
    pub sections: Vec<Section>,
    /// Sentences on what limits the numbers.
    pub notes: Vec<String>,
    /// What stands out, for whoever knows where the samples came from to fill in.
    pub findings: Vec<Finding>,
}

impl Report {
    const DEFAULT_TOP: usize = 25;

    pub fn new(summary: &Summary, view: View) -> Self {
        let mut sections: Vec<_> = (summary.sources.iter())
            .filter(|source| summary.rows_of(&source.event).next().is_some())
            .map(|source| Section {
                heading: section_heading(summary, source),
                tables: Vec::new(),
            })
            .collect();
        let tables = if view.overview {
            overview::tables(summary, view.top)
        } else {
            let shown = summary.top(view.top.unwrap_or(Self::DEFAULT_TOP));
            vec![Table::for_each_event(&shown)]
        };
        for tables in tables {
            for (section, table) in sections.iter_mut().zip(tables) {
                section
                    .tables
                    .extend((!table.rows.is_empty()).then_some(table));
            }
        }
        sections.extend(contention::section(summary, view.top));
        Self {
            heading: format!(
                "{}, {}, {:.2} s: {} samples",
                summary.host,
                humantime::format_rfc3339_seconds(summary.start),
                summary.duration.as_secs_f64(),
                Cell::Count(summary.samples.seen),
            ),
            sections,
            notes: notes::about(summary),
            findings: Vec::new(),
        }
    }
}

fn section_heading(summary: &Summary, source: &Source) -> String {
    let samples = Cell::Count(
        summary
            .rows_of(&source.event)
            .fold(0, |sum, row| row.stats.samples.saturating_add(sum)),
    );
    format!(
        "{} ({}): {samples} samples",
        source.event,
        source.describe()
    )
}
