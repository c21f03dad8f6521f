//! Turns the files that a user names, recordings and saved summaries alike, into summaries.

mod open;
mod query;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use self::open::Input;
pub use self::open::is_recording;
pub use self::query::Query;
use crate::cgroup::{Cgroup, Cgroups};
use crate::saved::{Detail, Merger, Reader};
use crate::summary::{Key, Summary};

pub type Visit<'a> = &'a mut dyn FnMut(Summary) -> Result<()>;

/// Reads inputs for a query. Its notices go to standard error.
pub struct Inputs<'a> {
    query: &'a Query,
    /// Whether any input so far was a perf.data.
    pub has_recordings: bool,
    described: Cgroups,
    met_cgroups: HashSet<Cgroup>,
}

impl<'a> Inputs<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self {
            query,
            has_recordings: false,
            described: Cgroups::default(),
            met_cgroups: HashSet::new(),
        }
    }

    /// All of `paths` as one summary.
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
        let mut total = Total::default();
        self.each(paths, detail, &mut |summary| {
            look(&summary);
            total.add(summary)
        })?;
        total.finish().context(NOTHING_IN_RANGE)
    }

    /// Visits one summary for each stretch of `length`, which the query has as its interval.
    pub fn intervals(
        &mut self,
        paths: &[PathBuf],
        length: Duration,
        visit: Visit<'_>,
    ) -> Result<()> {
        let mut stretches = BTreeMap::<u128, Total>::new();
        let mut gather = |summary: Summary| {
            let middle = summary.start
                + summary
                    .end
                    .duration_since(summary.start)
                    .unwrap_or_default()
                    / 2;
            let since_epoch = middle
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default();
            let stretch = since_epoch.as_nanos() / length.as_nanos();
            stretches.entry(stretch).or_default().add(summary)
        };
        for path in paths {
            let input = Input::open(path)?;
            // One recording's intervals are final as they come, so a pipe is shown as it flows.
            if paths.len() == 1 && matches!(input, Input::Recording(_)) {
                self.read(path, input, Detail::Intervals, visit)?;
                return self.check_cgroups();
            }
            self.read(path, input, Detail::Intervals, &mut gather)?;
        }
        self.check_cgroups()?;
        ensure!(!stretches.is_empty(), NOTHING_IN_RANGE);
        stretches
            .into_values()
            .filter_map(Total::finish)
            .try_for_each(visit)
    }

    /// Visits every summary of every input, filtered and grouped, in the order that they are read.
    pub fn each(&mut self, paths: &[PathBuf], detail: Detail, visit: Visit<'_>) -> Result<()> {
        let from_stdin = paths.iter().filter(|path| open::is_stdin(path)).count();
        ensure!(from_stdin < 2, "standard input can be read only once");
        for path in paths {
            self.read(path, Input::open(path)?, detail, visit)?;
        }
        self.check_cgroups()
    }

    fn read(&mut self, path: &Path, input: Input, detail: Detail, visit: Visit<'_>) -> Result<()> {
        let (query, name) = (self.query, open::name(path));
        let range = query.range;
        let mut visit_saved = |summary| visit(self.adapt(summary)?);
        let notices = match input {
            Input::SavedPath => Reader { range, detail }.read_path(path, &mut visit_saved)?,
            Input::SavedStream(stream) => {
                Reader { range, detail }.read(stream, &name, &mut visit_saved)?
            }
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
        notices.iter().for_each(crate::notice);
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
            summary = summary.regroup(&keys)?;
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

/// A sum that costs nothing while it has only one term.
#[derive(Default)]
struct Total {
    only: Option<Summary>,
    merger: Option<Merger>,
}

impl Total {
    fn add(&mut self, summary: Summary) -> Result<()> {
        if self.only.is_none() && self.merger.is_none() {
            self.only = Some(summary);
            return Ok(());
        }
        let merger = self.merger.get_or_insert_default();
        let mut terms = self.only.take().into_iter().chain([summary]);
        terms.try_for_each(|term| merger.add(term))
    }

    fn finish(self) -> Option<Summary> {
        let mut summary = self.only.or_else(|| self.merger?.finish())?;
        summary.sort();
        Some(summary)
    }
}
