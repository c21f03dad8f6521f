//! Turns the files that a user names, recordings and saved summaries alike, into summaries.

mod open;
mod query;
mod stretches;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::open::Input;
pub use self::open::is_recording;
pub use self::query::Query;
use self::stretches::Stretches;
use crate::cgroup::{Cgroup, Cgroups};
use crate::saved::{Detail, Merger, Reader, Visit};
use crate::summary::{Key, Summary};

/// `--interval` keeps this many times `--max-rows` in memory, and reads again for the rest.
const HELD_TABLES: usize = 2;

/// Reads inputs for a query. Its notices go to standard error.
pub struct Inputs<'a> {
    query: &'a Query,
    /// Whether any input so far was a perf.data.
    pub has_recordings: bool,
    described: Cgroups,
    met_cgroups: HashSet<Cgroup>,
    noticed: HashSet<String>,
}

impl<'a> Inputs<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self {
            query,
            has_recordings: false,
            described: Cgroups::default(),
            met_cgroups: HashSet::new(),
            noticed: HashSet::new(),
        }
    }

    /// All of `paths` as one summary, whose rows are in no order.
    pub fn merged(&mut self, paths: &[PathBuf]) -> Result<Summary> {
        self.merged_with(paths, Detail::Totals, |_| {})
    }

    /// The same, showing `look` each summary before it is merged.
    pub fn merged_with(
        &mut self,
        paths: &[PathBuf],
        detail: Detail,
        mut look: impl FnMut(&Summary),
    ) -> Result<Summary> {
        let from_stdin = paths.iter().filter(|path| open::is_stdin(path)).count();
        ensure!(from_stdin < 2, "standard input can be read only once");
        let (mut merger, range) = (Merger::default(), self.query.range);
        for path in paths {
            self.read(
                path,
                Input::open(path)?,
                Reader { range, detail },
                &mut |summary| {
                    look(&summary);
                    merger.add(summary)
                },
            )?;
        }
        self.check_cgroups()?;
        merger.finish_unsorted().context(NOTHING_IN_RANGE)
    }

    /// Visits one summary for each stretch of `length`, which the query has as its interval.
    pub fn intervals(
        &mut self,
        paths: &[PathBuf],
        length: Duration,
        visit: Visit<'_>,
    ) -> Result<()> {
        // A pipe can be read only once, and a recording is slow to read again.
        let can_read_again = |path: &PathBuf| open::is_stored(path) && !is_recording(path);
        let max_rows = match paths.iter().all(can_read_again) {
            true => self.query.grouping.max_rows.saturating_mul(HELD_TABLES),
            false => usize::MAX,
        };
        let mut ranges = vec![self.query.range];
        while let Some(range) = ranges.pop() {
            let mut stretches = Stretches::new(length, max_rows);
            for path in paths {
                let input = Input::open(path)?;
                // One recording's intervals are final as they come, so a pipe is shown as it flows.
                if paths.len() == 1 && matches!(input, Input::Recording(_)) {
                    self.read(path, input, Reader::intervals(range), visit)?;
                    return self.check_cgroups();
                }
                self.read(path, input, Reader::intervals(range), &mut |it| {
                    stretches.add(it)
                })?;
            }
            self.check_cgroups()?;
            ensure!(!stretches.is_empty(), NOTHING_IN_RANGE);
            ranges.extend(stretches.finish(range, visit)?.into_iter().rev());
        }
        Ok(())
    }

    fn read(&mut self, path: &Path, input: Input, reader: Reader, visit: Visit<'_>) -> Result<()> {
        let (query, name) = (self.query, open::name(path));
        let range = reader.range;
        let mut visit_saved = |summary| visit(self.adapt(summary)?);
        let notices = match input {
            Input::SavedPath => reader.read_path(path, &mut visit_saved)?,
            Input::SavedStream(stream) => reader.read(stream, &name, &mut visit_saved)?,
            Input::Recording(recording) => {
                let mut in_range =
                    |summary: Summary| match range.selects(summary.start, summary.end) {
                        true => visit(summary),
                        false => Ok(()),
                    };
                let findings = (recording.summarize(query, &mut in_range)).context(name.clone())?;
                self.has_recordings = true;
                self.met_cgroups.extend(findings.cgroups);
                let notices = findings.notices.iter();
                notices.map(|it| format!("{name}: {it}")).collect()
            }
        };
        let is_new = |notice: &&String| self.noticed.insert((*notice).clone());
        notices.iter().filter(is_new).for_each(crate::notice);
        Ok(())
    }

    /// Does to a saved summary what a recording has done to each sample.
    fn adapt(&mut self, mut summary: Summary) -> Result<Summary> {
        let (query, grouping) = (self.query, &self.query.grouping);
        query.check_saved(&summary)?;
        let cgroups = (query.filter).apply(&query.selection, &mut summary, &mut self.described)?;
        self.met_cgroups.extend(cgroups);
        if !query.scope.is_empty() {
            for source in &mut summary.sources {
                let scopes = source.scope.iter().chain(&query.scope);
                source.scope = scopes.cloned().reduce(|all, it| all + ", " + &it);
            }
        }
        summary.unweighted = grouping.unweighted;
        let optional = query
            .optional_keys
            .iter()
            .filter(|&&key| summary.holds(key));
        let keys: Vec<_> = grouping.by.iter().chain(optional).copied().collect();
        // An interval without rows may have been collected by other keys, or by none.
        if summary.rows.is_empty() && !keys.is_empty() {
            summary.by = Key::complete(&keys);
        } else if !grouping.by.is_empty() || keys.contains(&Key::Host) {
            summary = summary.regroup_unsorted(&keys)?;
        }
        if let Some(depth) = grouping.cgroup_depth {
            summary.roll_up_cgroups(depth);
        }
        Ok(summary)
    }

    fn check_cgroups(&self) -> Result<()> {
        self.query.filter.check_cgroups(self.met_cgroups.iter())?;
        self.query.selection.check(self.met_cgroups.iter())
    }
}

const NOTHING_IN_RANGE: &str = "no summary lies in that range of time; widen --since and --until";
