//! `memlens doctor`: what this host can measure, and for the rest, why not and what to change.

mod fields;
pub mod self_test;
mod system;
#[cfg(test)]
mod tests;

use std::fmt;

use anyhow::Result;
use clap::{Args, FromArgMatches};

use crate::cli::LiveOptions;
use crate::hardware::{Host, Plan, Wishes};
use crate::live::{Collector, Settings};
use crate::output::text::printable;
use crate::view::View;

/// One line of the diagnosis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub name: String,
    /// A word such as "yes" or "FAIL"; empty for a plain fact.
    pub status: &'static str,
    pub detail: String,
}

impl Item {
    fn new(name: &str, status: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            status,
            detail: detail.into(),
        }
    }

    /// "yes" with what was found, or "no" with the cause and the fix.
    fn answer(name: &str, outcome: Result<String, String>) -> Self {
        match outcome {
            Ok(found) => Self::new(name, "yes", found),
            Err(advice) => Self::new(name, "no", advice),
        }
    }
}

pub struct Topic {
    pub heading: &'static str,
    pub items: Vec<Item>,
}

/// What memlens would sample by default.
pub fn plan(host: &Host) -> Result<Plan> {
    let wishes = Wishes {
        may_fall_back: true,
        ..Wishes::default()
    };
    Plan::new(host, &wishes)
}

/// All that can be told from /sys and /proc, and in `started` the size of a real start's table.
pub fn examine(host: &Host, plan: &Plan, started: Result<u64>) -> Vec<Topic> {
    let topic = |heading, items| Topic { heading, items };
    vec![
        topic("Host", system::facts(host)),
        topic("Live collection", system::requirements(host, started)),
        topic("Events", fields::events(plan)),
        topic("Fields", fields::fields(host, plan)),
    ]
}

/// Starts a collection with these options, as the command line would.
pub fn start(arguments: &[&str]) -> Result<Collector> {
    let command = LiveOptions::augment_args(clap::Command::new("memlens").no_binary_name(true));
    Collector::start(Settings {
        options: &LiveOptions::from_arg_matches(&command.try_get_matches_from(arguments)?)?,
        view: View::default(),
        may_fall_back: true,
        launches_command: false,
    })
}

/// Plain text of at most 100 columns, which survives being pasted anywhere.
impl fmt::Display for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.heading)?;
        for item in &self.items {
            let mut line = format!("  {:<20} {:<7}", printable(&item.name), item.status);
            let indent = line.len();
            for word in item.detail.split_whitespace().map(printable) {
                if line.len() + word.len() >= 100 && line.len() > indent {
                    writeln!(formatter, "{line}")?;
                    line = " ".repeat(indent);
                }
                line = format!("{line} {word}");
            }
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
