//! One writer for each format, and where their bytes go.

mod csv;
mod destination;
pub mod text;

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use crate::summary::Summary;
use crate::summary::json::SummaryJson;
use crate::view::{self, Report, View};
use destination::Destination;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

impl Format {
    pub fn from_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "txt" => Some(Self::Table),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            _ => None,
        }
    }

    /// Whether it shows a [`Report`], with its notes, and not every row.
    pub fn is_for_people(self) -> bool {
        self == Self::Table
    }
}

/// Writes summaries one after another, each as soon as it is given.
pub struct Output {
    format: Format,
    view: View,
    destination: Destination,
    is_first: bool,
}

impl Output {
    /// Fails now, not after the collection, if `path` cannot be written.
    pub fn new(format: Format, view: View, path: Option<&Path>) -> Result<Self> {
        Ok(Self {
            format,
            view,
            destination: Destination::new(path)?,
            is_first: true,
        })
    }

    pub fn write(&mut self, summary: &Summary) -> Result<()> {
        let mut top = None;
        if !self.format.is_for_people() {
            view::notes(summary).iter().for_each(crate::notice);
            if let Some(count) = self.view.top {
                top.insert(summary.clone()).keep_top(count);
            }
        }
        let summary = top.as_ref().unwrap_or(summary);
        let is_first = std::mem::take(&mut self.is_first);
        self.destination.append(|out| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            match self.format {
                Format::Table => {
                    out.write_all(if is_first { b"" } else { b"\n" })?;
                    text::write(&mut out, &Report::new(summary, self.view))?;
                }
                Format::Json => write_json(&mut out, summary)?,
                Format::Csv => csv::write(&mut out, summary, is_first)?,
            }
            out.flush()
        })
    }
}

/// One summary as one line.
pub fn write_json(out: &mut impl Write, summary: &Summary) -> std::io::Result<()> {
    serde_json::to_writer(&mut *out, &SummaryJson::from(summary))?;
    out.write_all(b"\n")
}
