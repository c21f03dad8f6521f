//! One writer for each format, and where their bytes go.

mod csv;
mod destination;
mod folded;
mod frames;
mod html;
mod json;
mod page;
mod pprof;
pub mod text;

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::metrics::{Limits, Metrics};
use crate::summary::Summary;
use crate::view::{self, Document, Origin, Report, View};
pub use destination::Destination;
pub use json::{write as write_json, write_line as write_json_line};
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

    /// The others are lists of rows, which a cache line with its offsets and threads is not.
    pub fn shows_contention(self) -> bool {
        self.is_for_people() || self == Self::Json
    }
}

/// Writes summaries one after another, each as soon as it is given.
pub struct Output {
    format: Format,
    view: View,
    destination: Destination,
    is_first: bool,
    is_live: bool,
    noted: HashSet<String>,
    csv_header: Option<csv::Header>,
    /// Prometheus counters run on from one interval to the next.
    metrics: Metrics,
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
            is_live: false,
            noted: HashSet::new(),
            csv_header: None,
            metrics: Metrics::new(Limits::default(), false),
            page: Page::default(),
            origin: Origin::default(),
        })
    }

    /// For summaries that this process is collecting now.
    pub fn live(self, limits: Limits) -> Self {
        Self {
            is_live: true,
            metrics: Metrics::new(limits, true),
            ..self
        }
    }

    pub fn write(&mut self, summary: &Summary) -> Result<()> {
        if self.format != Format::Html {
            return self.emit(summary);
        }
        // Live, a file is replaced at each interval. Otherwise there is one page, at the end.
        let page = self.page.with(summary)?;
        let earlier = std::mem::replace(&mut self.page, page);
        match self.waits_for_the_end() {
            false => self.emit_page().inspect_err(|_| self.page = earlier),
            true => Ok(()),
        }
    }

    /// Writes what had to wait for the last summary.
    pub fn finish(mut self) -> Result<()> {
        match self.format {
            _ if !self.waits_for_the_end() => Ok(()),
            Format::Prometheus => write_metrics(&mut self.destination, &self.metrics),
            _ => self.emit_page(),
        }
    }

    pub fn waits_for_the_end(&self) -> bool {
        match self.format {
            Format::Html => !(self.is_live && self.is_file()),
            Format::Prometheus => !self.is_live,
            _ => false,
        }
    }

    fn emit_page(&mut self) -> Result<()> {
        let Some(total) = self.page.total.take() else {
            return Ok(());
        };
        let written = self.emit(&total);
        self.page.total = Some(total);
        written
    }

    fn emit(&mut self, summary: &Summary) -> Result<()> {
        let mut top = None;
        if !self.format.is_for_people() {
            self.give_notes(summary);
            top = self.view.top.map(|count| summary.top(count));
        }
        let summary = top.as_ref().unwrap_or(summary);
        let (is_first, view, origin) = (self.is_first, self.view, &self.origin);
        let destination = &mut self.destination;
        match self.format {
            Format::Table => {
                let mut report = Report::new(summary, view);
                if view.overview {
                    report.findings = view::findings::about(summary, origin);
                }
                destination.append(|out| {
                    out.write_all(if is_first { b"" } else { b"\n" })?;
                    text::write(out, &report)
                })?;
            }
            Format::Html => {
                let document = Document::new(summary, view, origin, &self.page.timeline);
                destination.start_again();
                destination.append(|out| html::write(out, &document))?;
            }
            Format::Json => destination.append(|out| write_json(out, summary))?,
            Format::Csv => {
                let header = (self.csv_header).get_or_insert_with(|| csv::Header::of(summary));
                header.check(summary)?;
                destination.append(|out| csv::write(out, summary, header, is_first))?;
            }
            Format::Prometheus if !self.is_live => self.metrics.add(summary),
            Format::Prometheus => {
                // A write that fails may be tried again, and must not count twice.
                let mut metrics = self.metrics.clone();
                metrics.add(summary);
                write_metrics(destination, &metrics)?;
                self.metrics = metrics;
            }
            Format::Pprof => {
                ensure!(
                    is_first,
                    "a pprof profile holds one summary; leave out --interval"
                );
                destination.append(|out| pprof::write(out, summary))?;
            }
            Format::Folded => destination.append(|out| folded::write(out, summary))?,
        }
        self.is_first = false;
        Ok(())
    }

    /// Gives on standard error what a report for people would say below its tables.
    fn give_notes(&mut self, summary: &Summary) {
        let mut notes = view::notes(summary);
        if summary.contention.is_some() && !self.format.shows_contention() {
            notes.push(
                "This format leaves out the contended lines; table, json and html show them."
                    .into(),
            );
        }
        // Every interval carries its own counts, so each kind of note is given once.
        for note in notes {
            let kind = note.replace(|it: char| it.is_ascii_digit() || it == ',', "");
            if self.noted.insert(kind) {
                crate::notice(note);
            }
        }
    }

    /// Whether a failed write leaves no trace, so that it can be tried again.
    pub fn is_file(&self) -> bool {
        matches!(self.destination, Destination::File { .. })
    }
}

fn write_metrics(destination: &mut Destination, metrics: &Metrics) -> Result<()> {
    destination.start_again_in_public();
    destination.append(|out| out.write_all(metrics.render().as_bytes()))
}
