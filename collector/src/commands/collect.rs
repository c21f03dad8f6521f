//! `memlens` without a verb: samples the host and writes summaries.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::child::Ending;
use crate::cli::{LiveOptions, OutputOptions, ServiceOptions, parse_duration};
use crate::live::Settings;
use crate::output::Format;
use crate::service::{Sinks, Supervisor};
use crate::summary::Key;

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
    #[command(flatten)]
    service: ServiceOptions,
}

impl Collect {
    pub fn run(mut self) -> Result<ExitCode> {
        let is_textfile = self.output.format() == Format::Prometheus && self.interval.is_some();
        let is_service = self.service.has_outputs() || is_textfile;
        let interval = self.interval.or(is_service.then_some(DEFAULT_DURATION));
        let mut sinks = self.open_sinks(is_service, interval)?;
        let mut ending = Ending::watch()?;
        let mut view = self.output.view(&self.live.grouping);
        view.overview &= !is_service;
        let settings = Settings {
            options: &self.live,
            view,
            may_fall_back: !is_service || self.service.fall_back,
            launches_command: !self.command.is_empty(),
        };
        // Events that follow particular processes could not be opened again for the same ones.
        let persists = is_service && self.command.is_empty() && self.live.tasks.pid.is_empty();
        let runtime_dir = persists.then_some(self.service.runtime.runtime_dir.as_path());
        let mut supervisor = Supervisor::start(settings, runtime_dir)?;
        let open_ended = interval.is_some() || !self.command.is_empty();
        let interval = interval.unwrap_or(FOREVER);
        sinks.serve(&self.service, interval, supervisor.down())?;
        if let Some((program, arguments)) = self.command.split_first() {
            ending.launch(program, arguments)?;
        }

        let began = Instant::now();
        let usual = if open_ended {
            FOREVER
        } else {
            DEFAULT_DURATION
        };
        let end = began + self.duration.unwrap_or(usual);
        let mut due = began + interval;
        let ran_its_time = loop {
            let is_due = supervisor.collect_until(due.min(end), ending.fd())?;
            let is_over = is_due && due >= end;
            if ending.has_come() || is_over {
                break is_over;
            }
            sinks.show_state(supervisor.down());
            if is_due {
                sinks.write(supervisor.summary()?)?;
                // After a stall, intervals that are already over are not made up for.
                due = (due + interval).max(Instant::now());
            }
        };
        let in_vain = ran_its_time && !supervisor.has_sampled();
        let reason = supervisor.down().unwrap_or_default().to_owned();
        sinks.write(supervisor.finish()?)?;
        sinks.finish()?;
        ensure!(!in_vain, "nothing was sampled: {reason}");
        ending.status()
    }

    /// Also refuses what is wrong on any host, which a service would otherwise retry for ever.
    fn open_sinks(&mut self, is_service: bool, interval: Option<Duration>) -> Result<Sinks> {
        let mut sinks = Sinks::new(is_service);
        if is_service {
            self.live.filtering.filter(None)?;
            self.live.filtering.selection(None)?;
        }
        let is_asked_for = self.output.format.is_some() || self.output.output.is_some();
        if self.service.output_dir.is_none() {
            self.output.check_contention(&self.live.grouping)?;
            ensure!(
                !self.live.grouping.contention || is_asked_for || self.service.listen.is_none(),
                "/metrics has no place for the cache lines of --contention, and counts contended \
                 accesses without it; add --output-dir to save the lines"
            );
        }
        if is_asked_for || !self.service.has_outputs() {
            ensure!(
                self.output.format() != Format::Pprof || interval.is_none(),
                "a pprof profile holds one summary. Save intervals with --output-dir, and make \
                 the profile from them with `memlens report`"
            );
            let mut output = self
                .output
                .open(&self.live.grouping)?
                .live(self.service.limits);
            output.origin.scope = self.live.scope_arguments();
            output.origin.command.clone_from(&self.command);
            sinks.add_output(output)?;
        }
        sinks.add_directory(&self.service, self.output.view(&self.live.grouping).top)?;

        // Metrics need the data source, whatever else the user groups by.
        let by = &mut self.live.grouping.by;
        let is_prometheus = self.output.format() == Format::Prometheus;
        let has_metrics = self.service.listen.is_some() || is_prometheus;
        if has_metrics && !by.is_empty() && !by.contains(&Key::DataSrc) {
            sinks.written_keys = (!is_prometheus).then(|| by.clone());
            by.push(Key::DataSrc);
        }
        Ok(sinks)
    }
}
