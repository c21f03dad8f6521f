//! The summary: a plain value that every source produces and every view starts from.

mod aggregator;
mod batch;
mod counters;
pub mod data_src_text;
#[cfg(test)]
mod example;
#[cfg(test)]
pub mod fixture;
pub mod json;
mod key;
mod names;
mod rows;
mod source;
mod stats;
mod stints;
mod value;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use memlens_common::Part;

use crate::contention::Contention;

pub use aggregator::{Aggregator, Observed};
pub use counters::Counters;
#[cfg(test)]
pub use example::example;
pub use key::Key;
pub use names::Names;
pub use rows::{Row, Rows};
pub use source::{Facet, Rate, Source, SourceKind};
pub use stats::{Bucket, Latency, Stats};
pub use stints::{Amount, Flow, Portion, Portions, Stint};
pub use value::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub host: String,
    pub start: SystemTime,
    pub end: SystemTime,
    /// The time that was sampled, without gaps; with stints, that of the longest.
    pub duration: Duration,
    /// Empty if one host sampled every event for `duration`. See [`Self::flow`] for rates.
    pub stints: Vec<Stint>,
    /// The keys of every row. The first is always [`Key::Event`].
    pub by: Vec<Key>,
    /// The part that has the histogram, and that shares of latency refer to.
    pub latency: Part,
    /// Show every sample as one event. The rows keep their periods either way.
    pub unweighted: bool,
    /// One for each value of [`Key::Event`].
    pub sources: Vec<Source>,
    pub samples: Counters,
    /// Why memory was not being sampled when the interval ended.
    pub down: Option<String>,
    pub rows: Vec<Row>,
    /// Present if `--contention` was asked for.
    pub contention: Option<Arc<Contention>>,
}

impl Summary {
    /// The reason in [`Self::down`] after `memlens pause`.
    pub const PAUSED: &str = "paused";

    pub fn source(&self, event: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.event == event)
    }

    pub fn rows_of<'a>(&'a self, event: &'a str) -> impl Iterator<Item = &'a Row> {
        self.rows.iter().filter(move |row| row.event() == event)
    }

    /// All of one event's rows together, as displayed.
    pub fn total(&self, event: &str) -> Stats {
        let mut total = Stats::default();
        self.rows_of(event).for_each(|row| total.merge(&row.stats));
        total.displayed(self.unweighted).into_owned()
    }

    /// Whether the rows hold `key`, or one that it follows from.
    pub fn holds(&self, key: Key) -> bool {
        self.reader(key).is_ok()
    }

    /// A function that gives `key` for any of the rows.
    pub fn reader(&self, key: Key) -> Result<impl Fn(&Row) -> Value> {
        let column = |wanted| self.by.iter().position(|&held| held == wanted);
        let origin = key.follows_from().and_then(column);
        let index = column(key).or(origin);
        if index.is_none() && key != Key::Host {
            let held: Vec<_> = self.by.iter().map(|key| key.name()).collect();
            return Err(anyhow!(
                "this summary does not hold the key `{key}`; it has {}, and the keys that follow \
                 from them. Collect it with --by {key}",
                held.join(", ")
            ));
        }
        let host = Value::text(&self.host);
        let memory = RefCell::<(hashbrown::HashMap<Value, Value>, _)>::default();
        Ok(move |row: &Row| match index {
            None => host.clone(),
            Some(index) if self.by[index] == key => row.key[index].clone(),
            Some(index) => {
                let (derived, cgroups) = &mut *memory.borrow_mut();
                let origin = &row.key[index];
                let entry = derived.entry(origin.clone());
                entry.or_insert_with(|| key.derive(origin, cgroups)).clone()
            }
        })
    }

    /// The same samples grouped by `keys`, with those of their companions that the rows hold.
    pub fn regroup(&self, keys: &[Key]) -> Result<Self> {
        let mut regrouped = self.regroup_unsorted(keys)?;
        regrouped.sort();
        Ok(regrouped)
    }

    pub fn regroup_unsorted(&self, keys: &[Key]) -> Result<Self> {
        let mut by = Key::complete(keys);
        by.retain(|key| keys.contains(key) || self.holds(*key));
        let readers = by.iter().map(|&key| self.reader(key));
        let readers = readers.collect::<Result<Vec<_>>>()?;
        let mut rows = Rows::unbounded(self.latency);
        let mut key = Vec::new();
        for row in &self.rows {
            key.clear();
            key.extend(readers.iter().map(|read| read(row)));
            rows.add(&key, &row.stats);
        }
        Ok(self.with_rows(by, rows.take()))
    }

    /// A copy that has other rows.
    pub fn with_rows(&self, by: Vec<Key>, rows: Vec<Row>) -> Self {
        Self {
            host: self.host.clone(),
            sources: self.sources.clone(),
            stints: self.stints.clone(),
            down: self.down.clone(),
            by,
            rows,
            contention: self.contention.clone(),
            ..*self
        }
    }

    /// Orders the rows by event, then by share of latency and of accesses, "(other)" last.
    pub fn sort(&mut self) {
        let (sources, part, unweighted) = (&self.sources, self.latency, self.unweighted);
        let place = |row: &Row| {
            let event = sources.iter().position(|it| it.event == row.event());
            let rank = std::cmp::Reverse(row.stats.rank(part, unweighted));
            (event, row.is_other(), rank)
        };
        self.rows.sort_by_cached_key(place);
        // Comparing names is slow, so only ties are ordered by them.
        for ties in self.rows.chunk_by_mut(|a, b| place(a) == place(b)) {
            ties.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        }
    }

    /// The first `count` rows of each event, with the rest folded into "(other)".
    pub fn top(&self, count: usize) -> Self {
        let mut kept = Rows::unbounded(self.latency);
        for rows in self.rows.chunk_by(|a, b| a.event() == b.event()) {
            let (first, rest) = rows.split_at(count.min(rows.len()));
            first.iter().for_each(|row| kept.add(&row.key, &row.stats));
            if let Some(row) = rest.first() {
                let mut other = Stats::default();
                rest.iter().for_each(|row| other.merge(&row.stats));
                kept.add(&Row::other_key(&row.key[0], self.by.len()), &other);
            }
        }
        let mut top = self.with_rows(self.by.clone(), kept.take());
        if let Some(contention) = top.contention.as_mut().filter(|it| it.lines.len() > count) {
            *contention = Arc::new(contention.top(count));
        }
        top.sort();
        top
    }

    pub fn keep_top(&mut self, count: usize) {
        *self = self.top(count);
    }
}
