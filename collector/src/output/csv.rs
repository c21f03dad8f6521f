//! Every row and measure as CSV, with the interval and its account repeated on each line.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::text::printable;
use crate::summary::{Key, Summary, Value};
use crate::view::{Cell, Table};

pub fn write(out: &mut impl Write, summary: &Summary, with_header: bool) -> io::Result<()> {
    let time = |time| {
        Cell::Key(Value::text(
            humantime::format_rfc3339_micros(time).to_string(),
        ))
    };
    let mut before = vec![("start", time(summary.start)), ("end", time(summary.end))];
    if !summary.by.contains(&Key::Host) {
        before.push(("host", Cell::Key(Value::text(&summary.host))));
    }
    let (counter_names, counters): (Vec<_>, Vec<_>) = (summary.samples.entries())
        .map(|(name, _, count)| (format!("interval_{name}"), Cell::Count(count)))
        .unzip();
    let table = Table::complete(summary);
    let mut writer = csv::Writer::from_writer(out);
    if with_header {
        let names = (before.iter().map(|(name, _)| *name))
            .chain(table.columns.iter().map(|column| column.name.as_str()))
            .chain(counter_names.iter().map(String::as_str));
        writer.write_record(names).map_err(io_error)?;
    }
    let mut field = String::new();
    for row in &table.rows {
        for cell in before
            .iter()
            .map(|(_, cell)| cell)
            .chain(row)
            .chain(&counters)
        {
            field.clear();
            write_cell(&mut field, cell).map_err(io::Error::other)?;
            writer.write_field(&field).map_err(io_error)?;
        }
        writer.write_record(None::<&str>).map_err(io_error)?;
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
            // A spreadsheet would run these as formulas.
            let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
            write!(
                field,
                "{}{}",
                if formula { "'" } else { "" },
                printable(text)
            )
        }
        Cell::Key(value) => write!(field, "{value}"),
        Cell::Count(count) => write!(field, "{count}"),
        Cell::Share(share) | Cell::Change(share) => write!(field, "{share:.6}"),
        Cell::Cycles(number) | Cell::Rate(number) => write!(field, "{number:.2}"),
    }
}
