//! The command line. Options come in groups, one for each topic, that the verbs share.

mod filtering;
mod grouping;
mod hints;
mod output;
mod sampling;
mod service;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use crate::commands::generate::Generate;
use crate::commands::pause::{Pause, Resume};
use crate::commands::{collect::Collect, decode::Decode, diff::Diff, doctor::Doctor, top::Top};

pub use filtering::FilterOptions;
pub use grouping::GroupingOptions;
pub use output::OutputOptions;
pub use sampling::{SamplingOptions, TaskOptions};
pub use service::ServiceOptions;

/// Shows where memory time goes: which cache or memory served each sampled access, how long it
/// took, and for which cgroup, code and data.
///
/// Without a verb, samples the host for 10 s, or until COMMAND ends, and prints a summary.
#[derive(clap::Parser)]
#[command(name = "memlens", version, args_conflicts_with_subcommands = true)]
#[command(subcommand_value_name = "VERB", subcommand_help_heading = "Verbs")]
pub struct Cli {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    collect: Collect,
}

#[derive(clap::Subcommand)]
enum Verb {
    Top(Box<Top>),
    Report(Box<crate::commands::report::Report>),
    Diff(Box<Diff>),
    Doctor(Doctor),
    Decode(Decode),
    Pause(Pause),
    Resume(Resume),
    Generate(Generate),
    #[command(hide = true)]
    Replay(Box<crate::commands::replay::Replay>),
}

/// Everything that shapes a live collection.
#[derive(Clone, Debug, clap::Args)]
pub struct LiveOptions {
    #[command(flatten)]
    pub sampling: SamplingOptions,
    #[command(flatten)]
    pub filtering: FilterOptions,
    #[command(flatten)]
    pub tasks: TaskOptions,
    #[command(flatten)]
    pub grouping: GroupingOptions,
}

impl LiveOptions {
    /// The options that choose cgroups, processes and CPUs, for a command that is to repeat them.
    pub fn scope_arguments(&self) -> Vec<String> {
        let (filtering, tasks) = (&self.filtering, &self.tasks);
        let lists = [
            ("-G", filtering.cgroup.clone()),
            ("--exclude-cgroup", filtering.exclude_cgroup.clone()),
            ("--pod", filtering.pod.clone()),
            ("-p", tasks.pid.iter().map(u32::to_string).collect()),
            ("-C", tasks.cpu.iter().map(ToString::to_string).collect()),
        ];
        let mut arguments = Vec::new();
        for (option, values) in lists {
            arguments.extend(
                values
                    .into_iter()
                    .flat_map(|value| [option.to_owned(), value]),
            );
        }
        arguments
    }
}

impl Cli {
    /// Exits if the arguments are wrong, or ask for help.
    pub fn of_this_process() -> Self {
        <Self as clap::Parser>::try_parse().unwrap_or_else(|error| hints::with_hint(error).exit())
    }

    pub fn run(self) -> Result<ExitCode> {
        match self.verb {
            None => self.collect.run(),
            Some(Verb::Report(report)) => report.run(),
            Some(Verb::Top(top)) => top.run(),
            Some(Verb::Diff(diff)) => diff.run(),
            Some(Verb::Doctor(doctor)) => doctor.run(),
            Some(Verb::Decode(decode)) => decode.run(),
            Some(Verb::Pause(pause)) => pause.run(),
            Some(Verb::Resume(resume)) => resume.run(),
            Some(Verb::Generate(generate)) => generate.run(),
            Some(Verb::Replay(replay)) => replay.run(),
        }
    }
}

/// A duration as people write it: `500ms`, `1.5h`, or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_hours(24 * 365 * 100);
    let duration = humantime::parse_duration(text)
        .or_else(|error| humantime::parse_duration(&format!("{text}s")).or(Err(error)))
        .map_err(|error| format!("{error}; write it as 500ms, 10s or 1h"))?;
    if (Duration::from_millis(1)..=LONGEST).contains(&duration) {
        Ok(duration)
    } else {
        Err("it must lie between 1ms and 100 years".to_owned())
    }
}
