//! One writer for each format, and where their bytes go.

mod csv;
mod destination;
mod folded;
mod frames;
mod html;
mod page;
mod pprof;
pub mod text;

use std::collections::HashSet;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::metrics::{Limits, Metrics};
use crate::summary::Summary;
use crate::summary::json::SummaryJson;
use crate::view::{self, Document, Origin, Report, View};
pub use destination::Destination;
use page::Page;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Prometheus,
    Pprof,
    Folded,
    Html,
}

impl Format {
    pub fn from_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "txt" => Some(Self::Table),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "prom" => Some(Self::Prometheus),
            "pprof" | "pb" => Some(Self::Pprof),
            "gz" => Self::from_extension(&path.with_extension("")).filter(|&it| it == Self::Pprof),
            "folded" => Some(Self::Folded),
            "html" | "htm" => Some(Self::Html),
            _ => None,
        }
    }

    /// Whether it shows a [`Report`], with its notes, and not every row.
    pub fn is_for_people(self) -> bool {
        matches!(self, Self::Table | Self::Html)
    }
}

/// Writes summaries one after another, each as soon as it is given.
pub struct Output {
    format: Format,
    view: View,
    destination: Destination,
    is_first: bool,
    noted: HashSet<String>,
    /// Prometheus counters run on from one interval to the next.
    pub metrics: Metrics,
    pub page: Page,
    pub origin: Origin,
}

impl Output {
    /// Fails now, not after the collection, if `path` cannot be written.
    pub fn new(format: Format, view: View, path: Option<&Path>) -> Result<Self> {
        let destination = Destination::new(path)?;
        ensure!(
            format != Format::Pprof || path.is_some() || !std::io::stdout().is_terminal(),
            "a pprof profile is not text; write it to a file with -o profile.pprof"
        );
        Ok(Self {
            format,
            view,
            destination,
            is_first: true,
            noted: HashSet::new(),
            metrics: Metrics::new(Limits::default(), false),
            page: Page::default(),
            origin: Origin::default(),
        })
    }

    pub fn write(&mut self, summary: &Summary) -> Result<()> {
        if self.format != Format::Html {
            return self.emit(summary);
        }
        // A file is replaced at each interval. A stream takes one page, at the end.
        let page = self.page.with(summary)?;
        let earlier = std::mem::replace(&mut self.page, page);
        match self.is_file() {
            true => self.emit_page().inspect_err(|_| self.page = earlier),
            false => Ok(()),
        }
    }

    /// Writes what had to wait for the last summary.
    pub fn finish(mut self) -> Result<()> {
        match self.waits_for_the_end() {
            true => self.emit_page(),
            false => Ok(()),
        }
    }

    pub fn waits_for_the_end(&self) -> bool {
        self.format == Format::Html && !self.is_file()
    }

    fn emit_page(&mut self) -> Result<()> {
        let Some(total) = self.page.total.take() else {
            return Ok(());
        };
        self.destination.start_again();
        let written = self.emit(&total);
        self.page.total = Some(total);
        written
    }

    fn emit(&mut self, summary: &Summary) -> Result<()> {
        let mut top = None;
        if !self.format.is_for_people() {
            // Every interval carries its own counts, so each kind of note is given once.
            for note in view::notes(summary) {
                if self
                    .noted
                    .insert(note.replace(|it: char| it.is_ascii_digit() || it == ',', ""))
                {
                    crate::notice(note);
                }
            }
            if self.is_first && self.format != Format::Json && summary.contention.is_some() {
                crate::notice("this format has no place for contended lines; use json or table");
            }
            if let Some(count) = self.view.top {
                top = Some(summary.top(count));
            }
        }
        let summary = top.as_ref().unwrap_or(summary);
        let is_first = self.is_first;
        ensure!(
            is_first || self.format != Format::Pprof,
            "a pprof profile holds one summary; leave out --interval"
        );
        // A write that fails may be tried again, and must not count twice.
        let mut metrics = self.metrics.clone();
        if self.format == Format::Prometheus {
            metrics.add(summary);
            self.destination.start_again_in_public();
        }
        self.destination.append(|out| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            match self.format {
                Format::Table => {
                    out.write_all(if is_first { b"" } else { b"\n" })?;
                    let mut report = Report::new(summary, self.view);
                    if self.view.overview {
                        report.findings = view::findings::about(summary, &self.origin);
                    }
                    text::write(&mut out, &report)?;
                }
                Format::Html => {
                    let (origin, timeline) = (&self.origin, &self.page.timeline);
                    html::write(
                        &mut out,
                        &Document::new(summary, self.view, origin, timeline),
                    )?;
                }
                Format::Json => write_json(&mut out, summary)?,
                Format::Csv => csv::write(&mut out, summary, is_first)?,
                Format::Prometheus => out.write_all(metrics.render().as_bytes())?,
                Format::Pprof => pprof::write(&mut out, summary)?,
                Format::Folded => folded::write(&mut out, summary)?,
            }
            out.flush()
        })?;
        (self.is_first, self.metrics) = (false, metrics);
        Ok(())
    }

    /// Whether a failed write leaves no trace, so that it can be tried again.
    pub fn is_file(&self) -> bool {
        matches!(self.destination, Destination::File { .. })
    }
}

/// One summary as one line.
pub fn write_json(out: &mut impl Write, summary: &Summary) -> std::io::Result<()> {
    serde_json::to_writer(&mut *out, &SummaryJson::from(summary))?;
    out.write_all(b"\n")
}
