//! `memlens diff`.

use std::fs;
use std::io;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::cli::{FilterOptions, GroupingOptions, OutputOptions, TaskOptions};
use crate::diff::{self, Comparison, Gate, Grouped, Settings};
use crate::input::{Inputs, Query};
use crate::output::{Destination, Format, text, write_json_line};
use crate::saved::{TimeRange, parse_time};
use crate::summary::{Key, Summary};
use crate::view::View;

/// 1 is an error and 2 a bad command line, and a script must tell a regression from both.
const REGRESSED: u8 = 3;

/// Show what changed between two recordings or sets of saved summaries
#[derive(clap::Args)]
pub struct Diff {
    /// A perf.data, or a file or directory of saved summaries
    before: PathBuf,
    /// The same; with ranges or filters for the sides, it can be the same path
    after: PathBuf,
    /// Exit with status 3 on this change, if it is beyond noise: 'cycles_per_second>10%',
    /// 'p99>2x', 'contended>50%'; repeatable
    #[arg(long, value_name = "RULE")]
    fail_if: Vec<Gate>,
    /// A smaller change is no finding
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_change)]
    min_change: f64,
    /// Compare sources that measure different things
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    sides: SideOptions,
    #[command(flatten)]
    filtering: FilterOptions,
    #[command(flatten)]
    grouping: GroupingOptions,
    #[command(flatten)]
    output: OutputOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "One side")]
struct SideOptions {
    /// Use BEFORE's intervals from this time on: 2027-01-04T09:30:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before_since: Option<SystemTime>,
    /// Use BEFORE's intervals up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before_until: Option<SystemTime>,
    /// Keep only BEFORE's samples for which this holds
    #[arg(long, value_name = "EXPR")]
    before_filter: Option<String>,
    /// Use AFTER's intervals from this time on
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    after_since: Option<SystemTime>,
    /// Use AFTER's intervals up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    after_until: Option<SystemTime>,
    /// Keep only AFTER's samples for which this holds
    #[arg(long, value_name = "EXPR")]
    after_filter: Option<String>,
}

impl Diff {
    pub fn run(self) -> Result<ExitCode> {
        let format = self.output.format();
        ensure!(
            matches!(format, Format::Table | Format::Json),
            "diff writes a table or JSON"
        );
        ensure!(
            !self.grouping.unweighted,
            "diff compares rates, which need the periods that --unweighted drops"
        );
        ensure!(
            self.before != Path::new("-") || self.after != Path::new("-"),
            "standard input can be read only once"
        );
        self.output
            .refuse_to_overwrite(&[self.before.clone(), self.after.clone()])?;
        let mut destination = Destination::new(self.output.output.as_deref())?;
        // Freeing every row just before the exit would take a tenth of the time.
        let [before, after] = self.read_both()?.map(ManuallyDrop::new);
        let mut notes = Vec::new();
        let same_run = fs::canonicalize(&self.before).ok() == fs::canonicalize(&self.after).ok();
        let by = match same_run {
            true => self.grouping.by.clone(),
            false => diff::by_name(&self.grouping.by, [&before, &after], &mut notes),
        };
        let filters = [
            ("BEFORE", &self.sides.before_filter),
            ("AFTER", &self.sides.after_filter),
        ];
        for (side, filter) in filters {
            notes.extend(
                filter
                    .as_ref()
                    .map(|it| format!("{side} is filtered by {it}.")),
            );
        }
        let grouped = ManuallyDrop::new(Grouped::new(&before, &after, &by)?);
        let settings = Settings {
            by,
            least_change: self.min_change,
            force: self.force,
            contention: self.grouping.contention,
            notes,
        };
        let comparison = Comparison::new(&grouped, settings)?;
        let mut failures = Vec::new();
        for gate in &self.fail_if {
            let sentences = comparison.failures(gate)?.into_iter();
            failures.extend(sentences.map(|it| format!("--fail-if '{gate}': {it}")));
        }
        let top = self.output.top;
        let written = destination.append(|out| {
            if format == Format::Json {
                write_json_line(out, &comparison.json(top, &failures))
            } else {
                text::write(out, &comparison.report(top))
            }
        });
        if failures.is_empty() {
            return written.map(|()| ExitCode::SUCCESS);
        }
        // A reader that stops early, such as `head`, must not turn the gate into a pass.
        let closed = |it: &anyhow::Error| {
            it.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
        };
        written.or_else(|error| if closed(&error) { Ok(()) } else { Err(error) })?;
        failures.iter().take(10).for_each(crate::notice);
        Ok(REGRESSED.into())
    }

    fn read_both(&self) -> Result<[Summary; 2]> {
        let sides = &self.sides;
        let range = |since, until| TimeRange { since, until };
        let before = range(sides.before_since, sides.before_until);
        let after = range(sides.after_since, sides.after_until);
        let both = [
            (&self.before, before, &sides.before_filter),
            (&self.after, after, &sides.after_filter),
        ];
        let [before, after] =
            diff::side_by_side(both, |(path, range, filter)| self.read(path, range, filter));
        Ok([before.context("BEFORE")?, after.context("AFTER")?])
    }

    fn read(&self, path: &Path, range: TimeRange, own_filter: &Option<String>) -> Result<Summary> {
        let mut filtering = self.filtering.clone();
        filtering.filter.extend(own_filter.clone());
        let (tasks, by) = (TaskOptions::default(), &self.grouping.by);
        let mut query = Query::new(&self.grouping, &filtering, &tasks, View::default())?;
        query.range = range;
        query.optional_keys = match by.is_empty() {
            true => diff::OVERVIEW.concat(),
            false => by
                .iter()
                .flat_map(|&key| diff::names_of(key))
                .copied()
                .collect(),
        };
        if by.is_empty() || self.fail_if.iter().any(Gate::needs_data_source) {
            query.optional_keys.push(Key::DataSrc);
        }
        let mut summary = Inputs::new(&query).merged(&[path.to_owned()])?;
        // A side's own filter is meant to differ, so it does not make the sources unlike.
        if let Some(applied) = query.filter.text().filter(|_| own_filter.is_some()) {
            let shared = self.filtering.filter(None)?;
            for source in &mut summary.sources {
                let earlier = source
                    .filter
                    .as_deref()
                    .and_then(|it| it.strip_suffix(applied));
                let text = [earlier, shared.text()]
                    .map(Option::unwrap_or_default)
                    .concat();
                source.filter = (!text.is_empty()).then(|| text.trim_end_matches(", ").to_owned());
            }
        }
        Ok(summary)
    }
}

fn parse_change(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(percent @ 0.0..100.0) => Ok(percent / 100.0),
        _ => Err("it must be a percentage below 100, such as 5%"),
    }
}
