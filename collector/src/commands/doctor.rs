//! `memlens doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::doctor;
use crate::doctor::self_test::{self, Outcome};
use crate::hardware::Host;

/// Nothing failed, but not everything was checked.
const INCOMPLETE: u8 = 3;

/// Show what this host can measure, and what to change
#[derive(clap::Args)]
pub struct Doctor {
    /// Also sample workloads of known behaviour, and check the results; takes about 10 s
    #[arg(long)]
    self_test: bool,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let host = Host::this();
        let plan = doctor::plan(&host)?;
        let started = doctor::start(&[]).map(|it| it.table_bytes());
        let can_start = started.is_ok();
        let topics = doctor::examine(&host, &plan, started);
        let topics: Vec<_> = topics.iter().map(ToString::to_string).collect();
        write!(io::stdout(), "{}", topics.join("\n"))?;
        if !self.self_test {
            return Ok(ExitCode::SUCCESS);
        }
        let outcomes = self_test::run(&host, &plan, can_start);
        let count = |is: fn(&Outcome) -> bool| outcomes.iter().filter(|it| is(it)).count();
        let failed = count(|it| matches!(it, Outcome::Failed(_)));
        let not_run = count(|it| matches!(it, Outcome::NotRun(_)));
        let passed = outcomes.len() - failed - not_run;
        let topic = self_test::topic(&outcomes);
        writeln!(
            io::stdout(),
            "\n{topic}\n{passed} passed, {failed} failed, {not_run} not run"
        )?;
        Ok(match (failed, not_run) {
            (0, 0) => ExitCode::SUCCESS,
            (0, _) => INCOMPLETE.into(),
            _ => ExitCode::FAILURE,
        })
    }
}
