//! `memlens` without a verb: samples the host and writes summaries.

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cli::{GroupingOptions, OutputOptions, SamplingOptions, TaskOptions};

#[derive(clap::Args)]
pub struct Collect {
    #[command(flatten)]
    sampling: SamplingOptions,
    #[command(flatten)]
    tasks: TaskOptions,
    #[command(flatten)]
    grouping: GroupingOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Collect {
    pub fn run(self) -> Result<ExitCode> {
        bail!("this build cannot sample the host")
    }
}
