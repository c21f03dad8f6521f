//! The tables of `--contention`: the lines, then the offsets of the worst of them.

use std::sync::Arc;

use super::{Cell, Column, Section, Table};
use crate::contention::{Contention, Counts, Line, Offset, Site, Thread};
use crate::summary::{Summary, Value};

pub(super) const DEFAULT_LINES: usize = 10;
const DEFAULT_DETAILED_LINES: usize = 3;
const SITES_SHOWN: usize = 3;

struct Tables<'a> {
    contention: &'a Contention,
    unweighted: bool,
    /// A CPU reports HITM, peer snoops or both.
    hitm: bool,
    remote: bool,
    peer: bool,
}

/// Nothing unless there is a contended line.
pub fn section(summary: &Summary, top: Option<usize>) -> Option<Section> {
    let contention = summary
        .contention
        .as_deref()
        .filter(|it| !it.lines.is_empty())?;
    let (totals, lines) = (&contention.totals, &contention.lines);
    let maker = Tables {
        contention,
        unweighted: summary.unweighted,
        hitm: totals.hitm > 0,
        remote: totals.remote_hitm > 0,
        peer: totals.peer > 0,
    };
    let mut tables = vec![maker.lines(top.unwrap_or(DEFAULT_LINES))];
    let detailed = lines.iter().take(top.unwrap_or(DEFAULT_DETAILED_LINES));
    tables.extend(detailed.map(|line| maker.offsets(line)));
    let (contended, loads) = (Cell::Count(totals.contended), Cell::Count(totals.loads));
    let heading = format!(
        "contended cache lines: {contended} of {loads} loads came from another core's cache"
    );
    Some(Section { heading, tables })
}

pub fn note(summary: &Summary) -> Option<String> {
    let contention = summary.contention.as_deref()?;
    let Counts {
        contended,
        loads,
        stores,
        ..
    } = contention.totals;
    let note = if !contention.supported {
        "Contention is unsupported here: this CPU or event does not report HITM or peer snoops \
         with addresses. That does not mean that there is none."
    } else if loads == 0 {
        "Contention shows only in loads, and none was sampled."
    } else if contended == 0 {
        "No contended cache line: no sampled load had HITM or a peer snoop."
    } else if contention.lines.is_empty() {
        "The contended loads have no data address. Record them with `perf c2c record` or `-d`."
    } else if stores == 0 {
        "No store was sampled, so the writers of contended lines are mostly unknown."
    } else if contention
        .lines
        .iter()
        .take(DEFAULT_LINES)
        .any(|line| line.partial)
    {
        "A table was full, so the counts of some contended lines may be too low."
    } else {
        return None;
    };
    Some(note.to_owned())
}

impl Tables<'_> {
    fn count_columns(&self) -> impl Iterator<Item = Column> + use<> {
        let columns = [
            (self.hitm, "hitm", "HITM"),
            (self.remote, "remote_hitm", "of which remote"),
            (self.peer, "peer", "peer"),
            (true, "loads", "loads"),
            (true, "stores", "stores"),
            (true, "latency_share", "latency"),
            (true, "mean_latency", "mean"),
        ];
        let shown = columns.into_iter().filter(|(shown, ..)| *shown);
        shown.map(|(_, name, heading)| Column::number(name, heading))
    }

    fn count_cells(&self, counts: &Counts) -> impl Iterator<Item = Cell> + use<> {
        let mean = counts.mean_latency(self.unweighted);
        let share = mean.and(self.contention.latency_share(counts, self.unweighted));
        let cells = [
            self.hitm.then_some(Cell::Count(counts.hitm)),
            self.remote.then_some(Cell::Count(counts.remote_hitm)),
            self.peer.then_some(Cell::Count(counts.peer)),
            Some(Cell::Count(counts.loads)),
            Some(Cell::Count(counts.stores)),
            Some(share.map_or(Cell::Missing, Cell::Share)),
            Some(mean.map_or(Cell::Missing, Cell::Cycles)),
        ];
        cells.into_iter().flatten()
    }

    fn columns(&self, before: &[&str], after: &[&str]) -> Vec<Column> {
        let text = |name: &&str| Column::text(*name);
        // These are short, so they may lead, as numbers do.
        let columns = before
            .iter()
            .map(|&name| Column::number(name, name))
            .chain(self.count_columns());
        columns.chain(after.iter().map(text)).collect()
    }

    fn lines(&self, count: usize) -> Table {
        let (shown, rest) = self
            .contention
            .lines
            .split_at(count.min(self.contention.lines.len()));
        let row = |line: &Line| {
            let mut cells = vec![
                Cell::Key(Value::Address(line.address)),
                text(line.sharing().name()),
            ];
            cells.extend(self.count_cells(&line.counts));
            let process = line
                .pid
                .map(|pid| format!("{} ({pid})", line.process.as_deref().unwrap_or("pid")));
            let file = |mapping: &Arc<str>| text(mapping.rsplit('/').next().unwrap_or(mapping));
            let data = line
                .data_symbol()
                .map(text)
                .or(line.mapping.as_ref().map(file));
            cells.extend([
                text(line.threads().len().to_string()),
                process.map_or(Cell::Missing, text),
                data.unwrap_or(Cell::Key(Value::Unknown)),
            ]);
            cells
        };
        let mut table = Table {
            title: String::new(),
            columns: self.columns(&["line", "sharing"], &["threads", "process", "data"]),
            rows: shown.iter().map(row).collect(),
        };
        if !rest.is_empty() {
            let mut counts = Counts::default();
            rest.iter().for_each(|line| counts.merge(&line.counts));
            let mut cells = vec![Cell::Key(Value::Other), Cell::Missing];
            cells.extend(self.count_cells(&counts));
            cells.resize(table.columns.len(), Cell::Missing);
            table.rows.push(cells);
        }
        table
    }

    fn offsets(&self, line: &Line) -> Table {
        let named = line.data_symbol().is_some();
        let mut after = vec!["readers", "writers", "CPUs"];
        after.extend(named.then_some("data"));
        after.push("code");
        let row = |offset: &Offset| {
            let mut cells = vec![
                Cell::Key(Value::Address(offset.offset)),
                text(line.sharing_at(offset).name()),
            ];
            cells.extend(self.count_cells(&offset.counts));
            cells.extend([
                threads(offset.readers()),
                threads(offset.writers()),
                cpus(&offset.cpus),
            ]);
            cells.extend(named.then(|| offset.data_symbol.as_ref().map_or(Cell::Missing, text)));
            cells.push(code(&offset.code));
            cells
        };
        Table {
            title: format!("line {:#x}, {}", line.address, line.sharing().advice()),
            columns: self.columns(&["offset", "sharing"], &after),
            rows: line.offsets.iter().map(row).collect(),
        }
    }
}

fn text(text: impl AsRef<str>) -> Cell {
    Cell::Key(Value::text(text))
}

fn threads<'a>(threads: impl Iterator<Item = &'a Thread>) -> Cell {
    match threads.collect::<Vec<_>>()[..] {
        [] => Cell::Missing,
        [thread] => text(format!("tid {}", thread.tid)),
        ref several => text(format!("{} threads", several.len())),
    }
}

/// As `0,2-5`, or their number if that would be long.
fn cpus(cpus: &[u32]) -> Cell {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = cpus
        .chunk_by(|cpu, next| cpu.checked_add(1) == Some(*next))
        .map(run)
        .collect();
    match runs.len() {
        0 => Cell::Missing,
        1..=4 => text(runs.join(",")),
        _ => text(format!("{} CPUs", cpus.len())),
    }
}

fn code(sites: &[Site]) -> Cell {
    let mut names = Vec::new();
    for site in sites {
        let name = match (&site.symbol, &site.srcline) {
            (Some(symbol), Some(line)) => format!("{symbol} ({line})"),
            (Some(symbol), None) => symbol.to_string(),
            _ => format!("{:#x}", site.ip),
        };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if names.len() > SITES_SHOWN {
        let more = names.drain(SITES_SHOWN - 1..).count();
        names.push(format!("{more} more"));
    }
    text(names.join(", "))
}
