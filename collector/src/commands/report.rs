//! `memlens report`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use crate::cli::{FilterOptions, GroupingOptions, OutputOptions, TaskOptions, parse_duration};
use crate::input::{self, Inputs, Query};
use crate::output::Format;
use crate::saved::{Detail, TimeRange};

/// Summarize perf.data recordings or saved summaries, merged
#[derive(clap::Args)]
pub struct Report {
    /// A perf.data, a file or directory of saved summaries, or - for standard input
    #[arg(value_name = "FILE", default_value = "perf.data")]
    files: Vec<PathBuf>,
    /// Give one summary for each interval of this length
    #[arg(short = 'I', long, value_name = "DURATION", value_parser = parse_duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    filtering: FilterOptions,
    #[command(flatten)]
    tasks: TaskOptions,
    #[command(flatten)]
    grouping: GroupingOptions,
    #[command(flatten)]
    range: TimeRange,
    #[command(flatten)]
    output: OutputOptions,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        let view = self.output.view(&self.grouping);
        let query = Query {
            range: self.range,
            interval: self.interval,
            ..Query::new(&self.grouping, &self.filtering, &self.tasks, view)?
        };
        self.output.refuse_to_overwrite(&self.files)?;
        self.output.check_contention(&self.grouping)?;
        let mut output = self.output.open(&self.grouping)?;
        let mut inputs = Inputs::new(&query);
        if let Some(length) = self.interval {
            if self.files.iter().any(|path| input::is_recording(path)) {
                output.origin.recordings.clone_from(&self.files);
            }
            inputs.intervals(&self.files, length, &mut |it| output.write(&it))?;
        } else {
            let mut summary = match self.output.format() {
                Format::Html => {
                    let timeline = &mut output.page.timeline;
                    inputs.merged_with(&self.files, Detail::Intervals, |it| timeline.add(it))?
                }
                _ => inputs.merged(&self.files)?,
            };
            if inputs.has_recordings {
                output.origin.recordings = self.files;
            }
            summary.sort();
            output.write(&summary)?;
        }
        output.finish()?;
        Ok(ExitCode::SUCCESS)
    }
}
