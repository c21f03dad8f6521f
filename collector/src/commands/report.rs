//! `memlens report`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use crate::cli::{FilterOptions, GroupingOptions, OutputOptions, TaskOptions, parse_duration};
use crate::input::{Inputs, Query};
use crate::saved::TimeRange;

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
        self.refuse_to_overwrite_input()?;
        let mut output = self.output.open(&self.grouping)?;
        let mut inputs = Inputs::new(&query);
        match self.interval {
            Some(length) => inputs.intervals(&self.files, length, &mut |it| output.write(&it))?,
            None => output.write(&inputs.merged(&self.files)?)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn refuse_to_overwrite_input(&self) -> Result<()> {
        let identity = |path: &PathBuf| {
            let status = rustix::fs::stat(path).ok()?;
            Some((status.st_dev, status.st_ino))
        };
        let output = self
            .output
            .output
            .as_ref()
            .filter(|it| it.is_file())
            .and_then(identity);
        anyhow::ensure!(
            output.is_none() || self.files.iter().all(|file| identity(file) != output),
            "--output names one of the inputs, which would be lost; choose another file"
        );
        Ok(())
    }
}
