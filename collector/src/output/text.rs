//! Aligned tables for a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::view::{Report, Table};

/// Whether a terminal would obey or hide it: controls, and the marks that reorder text.
pub fn is_unprintable(it: char) -> bool {
    it.is_control()
        || matches!(it, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(it, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

pub fn is_printable(text: &str) -> bool {
    text.bytes().all(|it| matches!(it, b' '..=b'~')) || !text.contains(is_unprintable)
}

/// Escapes what [`is_unprintable`].
pub fn printable(text: &str) -> Cow<'_, str> {
    if is_printable(text) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    writeln!(out, "{}", printable(&report.heading))?;
    for section in &report.sections {
        writeln!(out, "\n{}", printable(&section.heading))?;
        for table in &section.tables {
            writeln!(out)?;
            write_table(out, table)?;
        }
    }
    if !report.notes.is_empty() {
        writeln!(out)?;
    }
    (report.notes.iter()).try_for_each(|note| writeln!(out, "{}", printable(note)))?;
    for finding in &report.findings {
        writeln!(out, "\n{}", printable(&finding.sentence))?;
        if let Some(command) = &finding.next {
            writeln!(out, "  Next: {}", printable(command))?;
        }
    }
    Ok(())
}

/// Numbers come first, so that long names neither push them off the screen nor need cutting.
pub fn write_table(out: &mut impl Write, table: &Table) -> io::Result<()> {
    if !table.title.is_empty() {
        writeln!(out, "{}", printable(&table.title))?;
    }
    let mut order: Vec<_> = (0..table.columns.len()).collect();
    order.sort_by_key(|&column| !table.columns[column].numeric);
    let headings = table.columns.iter().map(|it| it.heading.clone()).collect();
    let rows = table.rows.iter().map(|row| {
        let texts = row
            .iter()
            .map(|cell| printable(&cell.to_string()).into_owned());
        texts.collect()
    });
    let lines: Vec<Vec<String>> = [headings].into_iter().chain(rows).collect();
    // One long name, such as a C++ template's, must not widen every line.
    const MAX_ALIGNED: usize = 64;
    let width = |column: usize| {
        let widths = lines.iter().map(|line| line[column].width());
        Some(widths.max()?.min(MAX_ALIGNED))
    };
    let widths: Vec<_> = (0..order.len()).filter_map(width).collect();
    for cells in &lines {
        let mut line = String::new();
        for &column in &order {
            let padding = " ".repeat(widths[column].saturating_sub(cells[column].width()));
            if table.columns[column].numeric {
                line.extend(["  ", &padding, &cells[column]]);
            } else {
                line.extend(["  ", &cells[column], &padding]);
            }
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
