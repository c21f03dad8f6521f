//! The default view: a few short tables that say where to look next.

use memlens_common::{DataSrc, Locality};

use super::{Cell, Column, Measure, Table};
use crate::summary::{Facet, Key, Source, Stats, Summary, Value};

const DEFAULT_TOP: usize = 10;

/// The groupings to show, of those that the summary holds.
const GROUPINGS: [&[Key]; 5] = [
    &[Key::Level, Key::Locality],
    &[Key::Cgroup],
    &[Key::Pid],
    &[Key::Symbol, Key::Dso],
    &[Key::Mapping],
];

/// A kind of access that usually has a fix.
pub struct Symptom {
    pub name: &'static str,
    pub needs: Facet,
    pub shows_in: fn(DataSrc) -> bool,
}

impl Symptom {
    pub const CONTENDED: Self = Self::new("contended", Facet::Snoop, DataSrc::contended);
    pub const REMOTE: Self = Self::new("remote node", Facet::Remote, |source| {
        source.locality() == Locality::RemoteNode
    });
    pub const TLB_MISS: Self = Self::new("TLB miss", Facet::Tlb, DataSrc::tlb_missed);
    pub const LOCKED: Self = Self::new("locked", Facet::Lock, DataSrc::locked);
    pub const BLOCKED: Self = Self::new("blocked", Facet::Blocked, DataSrc::blocked);
    pub const ALL: [Self; 5] = [
        Self::CONTENDED,
        Self::REMOTE,
        Self::TLB_MISS,
        Self::LOCKED,
        Self::BLOCKED,
    ];

    const fn new(name: &'static str, needs: Facet, shows_in: fn(DataSrc) -> bool) -> Self {
        Self {
            name,
            needs,
            shows_in,
        }
    }

    /// The event's accesses that show it, as displayed; `None` if that cannot be known.
    pub fn stats(&self, summary: &Summary, source: &Source) -> Option<Stats> {
        let data_src = summary.reader(Key::DataSrc).ok()?;
        let mut stats = source.reports(self.needs).then(Stats::default)?;
        for row in summary.rows_of(&source.event) {
            if (data_src(row).as_u64()).is_some_and(|raw| (self.shows_in)(DataSrc(raw))) {
                stats.merge(&row.stats);
            }
        }
        Some(stats.displayed(summary.unweighted).into_owned())
    }
}

/// For each kind of table, one for each event that has rows. One that does not apply is empty.
pub fn tables(summary: &Summary, top: Option<usize>) -> Vec<Vec<Table>> {
    let sampled = |source: &&Source| summary.rows_of(&source.event).next().is_some();
    let sources: Vec<_> = summary.sources.iter().filter(sampled).collect();
    let mut all = Vec::new();
    for keys in GROUPINGS {
        let Ok(mut grouped) = summary.regroup(keys) else {
            continue;
        };
        let by_level = keys.contains(&Key::Level);
        if !by_level {
            grouped.keep_top(top.unwrap_or(DEFAULT_TOP));
        }
        let mut tables = Table::for_each_event(&grouped);
        for (table, source) in tables.iter_mut().zip(&sources) {
            let unknown = |row: &Vec<Cell>| row[0] == Cell::Key(Value::Unknown);
            if (by_level && !source.reports(Facet::Level)) || table.rows.iter().all(unknown) {
                table.rows.clear();
            }
            table.rows.iter_mut().flatten().for_each(shorten);
        }
        all.push(tables);
    }
    let coarse = summary.regroup(&[Key::DataSrc]).ok();
    all.push(
        sources
            .iter()
            .map(|it| symptoms(coarse.as_ref().unwrap_or(summary), it))
            .collect(),
    );
    all
}

/// Keeps both ends, which tell paths and generic functions apart. `--by` shows names whole.
fn shorten(cell: &mut Cell) {
    const KEPT_AT_EACH_END: usize = 50;
    if let Cell::Key(Value::Text(text)) = cell {
        let mut places = text.char_indices().map(|(place, _)| place);
        if let Some((head, tail)) = places
            .nth(KEPT_AT_EACH_END)
            .zip(places.nth_back(KEPT_AT_EACH_END))
        {
            *text = format!("{}…{}", &text[..head], &text[tail..]).into();
        }
    }
}

fn symptoms(summary: &Summary, source: &Source) -> Table {
    let can_show_any = Symptom::ALL.iter().any(|it| source.reports(it.needs));
    if !source.reports(Facet::Level) || !can_show_any || !summary.holds(Key::DataSrc) {
        return Table::default();
    }
    let total = summary.total(&source.event);
    let measures = Measure::shown(summary, &total);
    let rows = Symptom::ALL.iter().map(|symptom| {
        let mut cells = vec![Cell::Key(Value::text(symptom.name))];
        match symptom.stats(summary, source) {
            Some(stats) => cells.extend(measures.iter().map(|it| it.cell(summary, &stats, &total))),
            None => cells.push(Cell::Unsupported),
        }
        cells.resize(1 + measures.len(), Cell::Missing);
        cells
    });
    let numbers = measures.iter().map(|it| it.column(summary, Some(source)));
    Table {
        title: String::new(),
        columns: [Column::text("of which")]
            .into_iter()
            .chain(numbers)
            .collect(),
        rows: rows.collect(),
    }
}
