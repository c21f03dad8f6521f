//! Tables of typed cells, and how a cell reads to people.

use std::fmt;

use super::Measure;
use crate::summary::{Key, Row, Stats, Summary, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Key(Value),
    Count(u64),
    Cycles(f64),
    /// A fraction of 1.
    Share(f64),
    /// Per second.
    Rate(f64),
    /// After over before.
    Change(f64),
    /// Not measured in these samples.
    Missing,
    /// This CPU cannot measure it.
    Unsupported,
}

impl Cell {
    /// `None` for a key, and for what was not measured.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Count(count) => Some(count as f64),
            Self::Cycles(it) | Self::Share(it) | Self::Rate(it) | Self::Change(it) => Some(it),
            Self::Key(_) | Self::Missing | Self::Unsupported => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// For machines.
    pub name: String,
    /// For people.
    pub heading: String,
    pub numeric: bool,
}

impl Column {
    pub fn text(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            heading: name.clone(),
            name,
            numeric: false,
        }
    }

    pub fn number(name: impl Into<String>, heading: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            heading: heading.into(),
            numeric: true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// Empty where the columns say enough.
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// Every key and measure, for machines.
    pub fn all_columns(summary: &Summary) -> impl Iterator<Item = Column> {
        let keys = summary.by.iter().map(|key| Column::text(key.name()));
        keys.chain((Measure::all().into_iter()).map(|it| it.column(summary, None)))
    }

    /// Those columns of every row, one at a time, since there can be millions.
    pub fn all_rows(summary: &Summary) -> impl Iterator<Item = Vec<Cell>> {
        summary.sources.iter().flat_map(move |source| {
            let (measures, total) = (Measure::all(), summary.total(&source.event));
            let keys: Vec<_> = (0..summary.by.len()).collect();
            let rows = summary.rows_of(&source.event);
            rows.map(move |row| cells(summary, row, &keys, &measures, &total))
        })
    }

    /// A table for people for each event that has rows, in the order of the sources.
    pub fn for_each_event(summary: &Summary) -> Vec<Self> {
        let tables = summary.sources.iter().map(|source| {
            let total = summary.total(&source.event);
            let measures = Measure::shown(summary, &total);
            // Under its event's heading a row needs no event, unless it has no other key.
            let first_key = usize::from(summary.by != [Key::Event]);
            let mut shown: Vec<_> = (first_key..summary.by.len()).collect();
            // Build ids are for programs, and long.
            shown.retain(|&at| summary.by[at] != Key::BuildId || summary.by.len() == 2);
            let keys = shown.iter().map(|&at| Column::text(summary.by[at].name()));
            let numbers = measures.iter().map(|it| it.column(summary, Some(source)));
            Self {
                title: String::new(),
                columns: keys.chain(numbers).collect(),
                rows: (summary.rows_of(&source.event))
                    .map(|row| cells(summary, row, &shown, &measures, &total))
                    .collect(),
            }
        });
        tables.filter(|table| !table.rows.is_empty()).collect()
    }
}

fn cells(
    summary: &Summary,
    row: &Row,
    keys: &[usize],
    measures: &[Measure],
    total: &Stats,
) -> Vec<Cell> {
    let stats = row.stats.displayed(summary.unweighted);
    let keys = keys.iter().map(|&at| Cell::Key(row.key[at].clone()));
    let numbers = measures.iter().map(|it| it.cell(summary, &stats, total));
    keys.chain(numbers).collect()
}

/// Three significant digits and a metric prefix: 12.3M.
pub fn abbreviate(number: f64) -> String {
    let mut scaled = number;
    let mut prefixes = ["", "k", "M", "G", "T", "P", "E"].into_iter().peekable();
    while scaled.abs() >= 999.5 && prefixes.len() > 1 {
        scaled /= 1000.0;
        prefixes.next();
    }
    let decimals = usize::from(scaled.abs() < 99.95) + usize::from(scaled.abs() < 9.995);
    format!("{scaled:.decimals$}{}", prefixes.peek().unwrap_or(&""))
}

impl fmt::Display for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(value) => value.fmt(formatter),
            Self::Count(count @ ..1000) => count.fmt(formatter),
            Self::Count(count) => {
                write!(
                    formatter,
                    "{},{:03}",
                    Self::Count(count / 1000),
                    count % 1000
                )
            }
            Self::Cycles(cycles) if *cycles < 9.95 => write!(formatter, "{cycles:.1}"),
            Self::Cycles(cycles) => Self::Count(cycles.round() as u64).fmt(formatter),
            Self::Share(share) => write!(formatter, "{:.2}%", share * 100.0),
            Self::Rate(rate) => abbreviate(*rate).fmt(formatter),
            Self::Change(ratio) => match *ratio {
                f64::INFINITY => formatter.write_str("new"),
                0.0 => formatter.write_str("-100%"),
                ..0.1 => write!(formatter, "1/{}", Self::Cycles(ratio.recip())),
                ..2.0 => write!(formatter, "{:+.0}%", (ratio - 1.0) * 100.0),
                _ => write!(formatter, "{}x", Self::Cycles(*ratio)),
            },
            Self::Missing => formatter.write_str("-"),
            Self::Unsupported => formatter.write_str("unsupported"),
        }
    }
}
