//! What a user wants to know from recordings and saved summaries.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cgroup::Selection;
use crate::cli::{FilterOptions, GroupingOptions, TaskOptions};
use crate::filter::Filter;
use crate::saved::TimeRange;
use crate::summary::{Key, Summary};
use crate::view::View;

#[derive(Clone)]
pub struct Query {
    pub grouping: GroupingOptions,
    /// Decides a recording's keys where `grouping` names none.
    pub view: View,
    /// Keys to add to those that `grouping` names, where an input holds them.
    pub optional_keys: Vec<Key>,
    pub filter: Filter,
    pub selection: Selection,
    pub tasks: TaskOptions,
    /// `selection` and `tasks` in words.
    pub scope: Vec<String>,
    pub range: TimeRange,
    /// Cuts recordings into intervals of this length.
    pub interval: Option<Duration>,
}

impl Query {
    /// For all of the time, as one summary.
    pub fn new(
        grouping: &GroupingOptions,
        filtering: &FilterOptions,
        tasks: &TaskOptions,
        view: View,
    ) -> Result<Self> {
        Ok(Self {
            grouping: grouping.clone(),
            view,
            optional_keys: Vec::new(),
            filter: filtering.filter(None)?,
            selection: filtering.selection(None)?,
            tasks: tasks.clone(),
            scope: [filtering.describe(), tasks.describe()].concat(),
            range: TimeRange::default(),
            interval: None,
        })
    }

    /// Refuses what only the samples themselves could answer.
    pub(super) fn check_saved(&self, summary: &Summary) -> Result<()> {
        ensure!(
            self.tasks.describe().is_empty(),
            "--pid, --cpu, --all-user and --all-kernel need a perf.data; select the rows of a \
             saved summary with --filter, as in 'pid == 1234'"
        );
        if summary.rows.is_empty() {
            return Ok(());
        }
        ensure!(
            !self.grouping.contention || summary.contention.is_some(),
            "this summary does not hold contended lines; collect it with --contention"
        );
        ensure!(
            !self.grouping.contention
                || (self.filter.text().is_none() && self.selection.selects_all()),
            "saved contended lines cannot be filtered; leave out --contention, or collect them \
             with this filter or scope"
        );
        let (held, wanted) = (summary.latency, self.grouping.latency);
        ensure!(
            wanted.is_none_or(|wanted| wanted == held),
            "this summary holds histograms of {} only; collect it with --latency {}",
            held.name(),
            wanted.unwrap_or(held).name()
        );
        Ok(())
    }
}
