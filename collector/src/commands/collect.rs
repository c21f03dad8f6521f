//! `memlens` without a verb: samples the host and writes summaries.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::child::Ending;
use crate::cli::{LiveOptions, OutputOptions, parse_duration};
use crate::live::{Collector, Settings};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const FOREVER: Duration = Duration::from_hours(24 * 365 * 1000);

#[derive(clap::Args)]
pub struct Collect {
    /// Sample only this command, with its threads and children, until it ends
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// How long to sample, such as 500ms or 1h [default: 10s]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Write a summary this often, until stopped
    #[arg(short = 'I', long, value_name = "TIME", value_parser = parse_duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    live: LiveOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Collect {
    pub fn run(self) -> Result<ExitCode> {
        let mut output = self.output.open(&self.live.grouping)?;
        let mut ending = Ending::watch()?;
        let mut collector = Collector::start(Settings {
            options: &self.live,
            view: self.output.view(&self.live.grouping),
            may_fall_back: true,
            launches_command: !self.command.is_empty(),
        })?;
        collector.take_notices().iter().for_each(crate::notice);
        if let Some((program, arguments)) = self.command.split_first() {
            ending.launch(program, arguments)?;
        }

        let began = Instant::now();
        let open_ended = self.interval.is_some() || !self.command.is_empty();
        let usual = if open_ended {
            FOREVER
        } else {
            DEFAULT_DURATION
        };
        let end = began + self.duration.unwrap_or(usual);
        let interval = self.interval.unwrap_or(FOREVER);
        let mut due = began + interval;
        loop {
            let woken = collector.collect_until(due.min(end), &[ending.fd()])?;
            if ending.has_come() || (!woken && due >= end) {
                break;
            }
            if !woken {
                output.write(&collector.summary()?)?;
                // After a stall, intervals that are already over are not made up for.
                due = (due + interval).max(Instant::now());
            }
        }
        output.write(&collector.finish()?)?;
        ending.status()
    }
}
