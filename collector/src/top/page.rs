//! What the screen shows of a summary, worked out once for each change and not for each frame.

use std::cmp::Ordering;

use anyhow::Result;

use super::drill::{self, Choice, Drill};
use crate::cgroup::{Cgroups, Selection};
use crate::filter::Filter;
use crate::summary::{Key, Source, Summary};
use crate::view::{self, Cell, Charts, Column, Origin, Table, findings};

/// Columns by machine name, the most useful first. A narrow screen loses the last ones.
const COLUMNS: [&str; 7] = [
    "latency_share",
    "access_share",
    "cycles_per_second",
    "_mean",
    "_p99",
    "samples",
    "events_per_second",
];

pub struct Line {
    pub choice: Choice,
    pub label: String,
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Page {
    pub source: Source,
    pub charts: Charts,
    pub columns: Vec<Column>,
    pub lines: Vec<Line>,
    /// The main finding, and what limits the numbers.
    pub remarks: Vec<String>,
}

/// What was typed after `/`.
pub enum Search {
    /// Part of a name in the table, in lower case.
    Name(String),
    Expression(Box<Filter>),
}

impl Search {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(
            match text.contains(['=', '<', '>']) || text.contains(" in ") {
                true => Self::Expression(Filter::parse(text)?.into()),
                false => Self::Name(text.trim().to_lowercase()),
            },
        )
    }
}

impl Page {
    pub fn new(summary: &Summary, source: &Source, drill: &Drill, search: &Search) -> Result<Self> {
        let mut narrowed = drill.narrow(summary, &source.event)?;
        if let Search::Expression(filter) = search {
            let (everything, mut cgroups) = (Selection::default(), Cgroups::default());
            filter.apply(&everything, &mut narrowed, &mut cgroups)?;
        }
        let grouped = narrowed.regroup(drill.step())?;
        let table = Table::for_each_event(&grouped).pop().unwrap_or_default();
        let matching = |suffix| {
            let columns = table.columns.iter().enumerate();
            columns.filter(move |(_, it)| it.numeric && it.name.ends_with(suffix))
        };
        let shown: Vec<_> = COLUMNS.into_iter().flat_map(matching).collect();
        let first_key = usize::from(grouped.by != [Key::Event]);
        let lines = grouped.rows.iter().zip(&table.rows).map(|(row, cells)| {
            let keys = grouped.by.iter().copied().zip(row.key.iter().cloned());
            let mut choice: Choice = keys.skip(first_key).collect();
            choice.retain(|(key, _)| *key != Key::BuildId);
            Line {
                label: drill::label(&choice),
                choice,
                cells: shown.iter().map(|&(at, _)| cells[at].clone()).collect(),
            }
        });
        let found = |line: &Line| match search {
            Search::Name(part) => line.label.to_lowercase().contains(part),
            Search::Expression(_) => true,
        };
        let findings = findings::about(&narrowed, &Origin::default());
        let finding = findings.into_iter().take(1).map(|it| it.sentence);
        Ok(Self {
            source: source.clone(),
            charts: Charts::new(&narrowed, source),
            columns: shown.iter().map(|&(_, column)| column.clone()).collect(),
            lines: lines.filter(found).collect(),
            remarks: finding.chain(view::notes(summary)).collect(),
        })
    }

    /// Largest first, with what was not measured last; past the last column, by name.
    pub fn sort(&mut self, column: usize) {
        if column >= self.columns.len() {
            return self.lines.sort_by(|a, b| a.label.cmp(&b.label));
        }
        self.lines.sort_by(|a, b| {
            let [a, b] = [a, b].map(|line| line.cells[column].number());
            b.partial_cmp(&a).unwrap_or(Ordering::Equal)
        });
    }
}
