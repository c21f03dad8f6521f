//! Every row and measure as CSV (RFC 4180), with the interval and its account on each line.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::text::printable;
use crate::summary::{Key, Summary, Value};
use crate::view::{self, Cell, Table};

/// The names of a file's columns, which its first summary decides.
#[derive(Clone, PartialEq, Eq)]
pub struct Header(Vec<String>);

impl Header {
    pub fn of(summary: &Summary) -> Self {
        let interval = interval(summary).map(|(name, _)| name.to_owned());
        let table = Table::all_columns(summary).map(|column| column.name);
        let counters = (summary.samples.entries()).map(|(name, ..)| format!("interval_{name}"));
        Self(interval.chain(table).chain(counters).collect())
    }

    pub fn check(&self, summary: &Summary) -> Result<()> {
        ensure!(
            summary.rows.is_empty() || *self == Self::of(summary),
            "the interval at {} has other keys than the first, and a CSV has one header; \
             choose the keys with --by, or narrow --since and --until",
            humantime::format_rfc3339_seconds(summary.start)
        );
        Ok(())
    }
}

fn interval(summary: &Summary) -> impl Iterator<Item = (&'static str, Cell)> {
    let time = |time| humantime::format_rfc3339_micros(time).to_string();
    let host = (!summary.by.contains(&Key::Host)).then(|| ("host", summary.host.clone()));
    let texts = [("start", time(summary.start)), ("end", time(summary.end))];
    (texts.into_iter().chain(host)).map(|(name, text)| (name, Cell::Key(Value::text(text))))
}

pub fn write(
    out: &mut impl Write,
    summary: &Summary,
    Header(names): &Header,
    with_header: bool,
) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .from_writer(out);
    if with_header {
        writer.write_record(names).map_err(io_error)?;
    }
    let before: Vec<_> = interval(summary).map(|(_, cell)| cell).collect();
    let counters: Vec<_> = (summary.samples.entries().map(|it| it.2.to_string())).collect();
    // An interval that lost all of its samples must not pass for an idle one.
    let has_only_losses = summary.rows.is_empty() && view::loss_counters(summary).next().is_some();
    let blank =
        has_only_losses.then(|| vec![Cell::Missing; names.len() - before.len() - counters.len()]);
    let mut field = String::new();
    for row in Table::all_rows(summary).chain(blank) {
        for cell in before.iter().chain(&row) {
            field.clear();
            write_cell(&mut field, cell).map_err(io::Error::other)?;
            writer.write_field(&field).map_err(io_error)?;
        }
        writer.write_record(&counters).map_err(io_error)?;
    }
    writer.flush()
}

/// Keeps the kind of an I/O error, so that a closed pipe is still told from a failure.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn write_cell(field: &mut String, cell: &Cell) -> std::fmt::Result {
    match cell {
        Cell::Key(Value::Unknown) | Cell::Missing | Cell::Unsupported => Ok(()),
        Cell::Key(Value::Text(text)) => {
            // Where the decimal mark is a comma, a spreadsheet starts a new cell at a semicolon.
            for piece in printable(text).split_inclusive(';') {
                field.extend(is_formula(piece).then_some('\''));
                field.push_str(piece);
            }
            Ok(())
        }
        Cell::Key(value) => write!(field, "{value}"),
        Cell::Count(count) => write!(field, "{count}"),
        Cell::Share(share) | Cell::Change(share) => write!(field, "{share:.6}"),
        Cell::Cycles(number) | Cell::Rate(number) => write!(field, "{number:.2}"),
    }
}

fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
    text.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}
