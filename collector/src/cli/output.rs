//! What is written, and where.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PathBufValueParser, RangedU64ValueParser, TypedValueParser};

use super::GroupingOptions;
use crate::output::{Format, Output};
use crate::view::View;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// [default: table, or what the extension of --output implies]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    #[arg(value_parser = PathBufValueParser::new().try_map(fitting_name))]
    pub output: Option<PathBuf>,
    /// Show this many rows for each event, and the rest as "(other)"
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub top: Option<usize>,
}

impl OutputOptions {
    pub fn format(&self) -> Format {
        let implied = self.output.as_deref().and_then(Format::from_extension);
        self.format.or(implied).unwrap_or_default()
    }

    pub fn view(&self, grouping: &GroupingOptions) -> View {
        View {
            overview: grouping.by.is_empty() && self.format().is_for_people(),
            top: self.top,
        }
    }

    pub fn refuse_to_overwrite(&self, inputs: &[PathBuf]) -> Result<()> {
        let identity = |path: &PathBuf| {
            let status = rustix::fs::stat(path).ok()?;
            Some((status.st_dev, status.st_ino))
        };
        let output = self.output.as_ref().filter(|it| it.is_file());
        let output = output.and_then(identity);
        anyhow::ensure!(
            output.is_none() || inputs.iter().all(|file| identity(file) != output),
            "--output names one of the inputs, which would be lost; choose another file"
        );
        Ok(())
    }

    /// Refuses a format that would drop the contended lines which were asked for.
    pub fn check_contention(&self, grouping: &GroupingOptions) -> Result<()> {
        anyhow::ensure!(
            !grouping.contention || self.format().shows_contention(),
            "this format has no place for the cache lines of --contention; use table, json or \
             html. For contended accesses as rows, use --filter 'snoop in (hitm, peer)' --by \
             cacheline,symbol"
        );
        Ok(())
    }

    pub fn open(&self, grouping: &GroupingOptions) -> Result<Output> {
        Output::new(self.format(), self.view(grouping), self.output.as_deref())
    }
}

/// Refuses a name that promises what memlens does not write, since the file would get a table.
fn fitting_name(path: PathBuf) -> Result<PathBuf, &'static str> {
    let extension = path.extension().map(|it| it.to_ascii_lowercase());
    match extension.as_ref().and_then(|it| it.to_str()) {
        _ if Format::from_extension(&path).is_some() => Ok(path),
        Some("gz" | "zst" | "xz" | "bz2") => Err(
            "memlens does not compress this file; pipe --format json into a compressor, or save \
             intervals with --output-dir. A pprof profile is called NAME.pb.gz",
        ),
        Some("data") => Err("memlens saves summaries, not a perf.data; call the file NAME.json"),
        _ => Ok(path),
    }
}
