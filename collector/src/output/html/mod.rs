//! One self-contained page, to attach to a ticket.

mod line;
mod pictures;

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use super::text::printable;
use crate::view::{Cell, Document, Finding, LevelBar, LineMap, Pictures, Section, Table};

/// Nothing may be fetched, whatever a name in the page says.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Displays its value as text, in an element or a quoted attribute.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        printable(&text)
            .chars()
            .try_for_each(|character| match character {
                '&' | '<' | '>' | '"' | '\'' => write!(formatter, "&#{};", u32::from(character)),
                _ => formatter.write_char(character),
            })
    }
}

pub fn write(out: &mut impl Write, document: &Document) -> io::Result<()> {
    let report = &document.report;
    let heading = Text(&report.heading);
    writeln!(
        out,
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>memlens: {heading}</title>\n<style>\n{}</style>\n</head>\n<body>\n\
         <h1>Where memory time goes</h1>\n<p class=\"soft\">{heading}</p>",
        include_str!("style.css")
    )?;
    if document.simulated {
        let warning = "SIMULATED: these samples were made up, not measured.";
        writeln!(out, "<p class=\"simulated\">{warning}</p>")?;
    }
    findings(out, &report.findings)?;
    for note in &report.notes {
        writeln!(out, "<p class=\"soft\">{}</p>", Text(note))?;
    }
    for (part, pictures) in report.sections.iter().zip(&document.pictures) {
        section(out, part, pictures)?;
    }
    for part in report.sections.iter().skip(document.pictures.len()) {
        contended_lines(out, part, &document.lines)?;
    }
    writeln!(
        out,
        "<p class=\"soft\">Latencies are in core cycles. Made by memlens {}.</p>\n\
         <script>\n{}</script>\n</body>\n</html>",
        env!("CARGO_PKG_VERSION"),
        include_str!("sort.js")
    )
}

fn findings(out: &mut impl Write, findings: &[Finding]) -> io::Result<()> {
    if findings.is_empty() {
        return Ok(());
    }
    writeln!(out, "<ul class=\"findings\">")?;
    for finding in findings {
        write!(out, "<li>{}", Text(&finding.sentence))?;
        if let Some(next) = &finding.next {
            write!(out, "<br>Next: <code>{}</code>", Text(next))?;
        }
        writeln!(out, "</li>")?;
    }
    writeln!(out, "</ul>")
}

fn section(out: &mut impl Write, section: &Section, pictures: &Pictures) -> io::Result<()> {
    writeln!(out, "<h2>{}</h2>", Text(&section.heading))?;
    let charts = &pictures.charts;
    if !charts.levels.is_empty() {
        levels(out, &charts.levels, pictures)?;
    }
    if let Some(bins) = charts.histogram.span() {
        writeln!(out, "<h3>Latency</h3>\n<figure class=\"histogram\">")?;
        pictures::histogram(out, &charts.histogram, bins.clone(), 140)?;
        pictures::axis(out, bins, 1)?;
        write!(out, "<figcaption>Accesses by cycles taken")?;
        for (name, value) in &charts.statistics {
            write!(out, "; {name} {value}")?;
        }
        writeln!(out, ".</figcaption></figure>")?;
    }
    if let Some(heat_map) = &pictures.heat_map {
        pictures::heat_map(out, heat_map)?;
    }
    section.tables.iter().try_for_each(|it| table(out, it))
}

/// The table of lines, then each line's picture above the table of its offsets.
fn contended_lines(out: &mut impl Write, section: &Section, maps: &[LineMap]) -> io::Result<()> {
    writeln!(out, "<h2>{}</h2>", Text(&section.heading))?;
    let mut tables = section.tables.iter();
    tables.next().map_or(Ok(()), |it| table(out, it))?;
    for map in maps {
        line::write(out, map)?;
        tables.next().map_or(Ok(()), |it| table(out, it))?;
    }
    Ok(())
}

fn levels(out: &mut impl Write, levels: &[LevelBar], pictures: &Pictures) -> io::Result<()> {
    let bins = pictures.charts.histogram.span();
    let share_of = bins.as_ref().map_or("accesses", |_| "latency");
    write!(
        out,
        "<div class=\"scroll\"><table class=\"levels\"><thead><tr><th>served by</th>\
         <th colspan=\"2\">share of {share_of}</th>"
    )?;
    if let Some(bins) = &bins {
        write!(
            out,
            "<th class=\"n\">accesses</th><th class=\"n\">mean</th><th>"
        )?;
        pictures::axis(out, bins.clone(), 2)?;
        write!(out, "</th>")?;
    }
    writeln!(out, "</tr></thead><tbody>")?;
    for level in levels {
        write!(
            out,
            "<tr><td>{} <span class=\"soft\">{}</span></td>\
             <td><div class=\"bar\" style=\"width:{:.2}%\"></div></td><td class=\"n\">{}</td>",
            Text(&level.name),
            level.meaning,
            level.share.number().unwrap_or(0.0) * 100.0,
            level.share,
        )?;
        if let Some(bins) = &bins {
            let (accesses, mean) = (&level.accesses, &level.mean);
            write!(
                out,
                "<td class=\"n\">{accesses}</td><td class=\"n\">{mean}</td><td>"
            )?;
            pictures::histogram(out, &level.histogram, bins.clone(), 22)?;
            write!(out, "</td>")?;
        }
        writeln!(out, "</tr>")?;
    }
    writeln!(out, "</tbody></table></div>")
}

/// Only such a name may wrap.
fn is_long(cell: &Cell) -> bool {
    matches!(cell, Cell::Key(name) if name.as_str().is_some_and(|it| it.len() > 48))
}

fn table(out: &mut impl Write, table: &Table) -> io::Result<()> {
    write!(out, "<div class=\"scroll\"><table>")?;
    if !table.title.is_empty() {
        write!(out, "<caption>{}</caption>", Text(&table.title))?;
    }
    let class = |numeric| if numeric { " class=\"n\"" } else { "" };
    write!(out, "<thead><tr>")?;
    for column in &table.columns {
        let (class, heading) = (class(column.numeric), Text(&column.heading));
        write!(out, "<th{class}><button>{heading}</button></th>")?;
    }
    writeln!(out, "</tr></thead><tbody>")?;
    for row in &table.rows {
        write!(out, "<tr>")?;
        for (cell, column) in row.iter().zip(&table.columns) {
            match cell.number() {
                Some(number) => write!(out, "<td class=\"n\" data-v=\"{}\">{cell}", number as f32)?,
                None if is_long(cell) => write!(out, "<td class=\"long\">{}", Text(cell))?,
                None => write!(out, "<td{}>{}", class(column.numeric), Text(cell))?,
            }
            out.write_all(b"</td>")?;
        }
        writeln!(out, "</tr>")?;
    }
    writeln!(out, "</tbody></table></div>")
}
