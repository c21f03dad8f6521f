//! Adds summaries together, exactly, and keeps unlike sources apart.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use memlens_common::Part;

use super::ledger::Ledger;
use crate::summary::json::MAX_SOURCES;
use crate::summary::{Key, Row, Rows, Source, Summary, Value};

/// A sum, which costs nothing while it has only one term.
#[derive(Default)]
pub struct Merger {
    only: Option<Summary>,
    total: Option<Total>,
}

struct Total {
    /// Everything but the rows. Events have their plain names until the end.
    summary: Summary,
    /// An event is its source's index.
    rows: Rows,
    has_latency: bool,
    hosts: BTreeSet<String>,
    ledger: Ledger,
}

impl Merger {
    /// Adds `summary`. If its keys differ, the result keeps those that every summary holds.
    pub fn add(&mut self, summary: Summary) -> Result<()> {
        if self.only.is_none() && self.total.is_none() {
            self.only = Some(summary);
            return Ok(());
        }
        for mut term in self.only.take().into_iter().chain([summary]) {
            let total = self.total.get_or_insert_with(|| Total::like(&term));
            total.agree_on_latency(&term)?;
            if total.summary.by != term.by {
                term = total.agree_on_keys(&term)?;
            }
            total.add(term)?;
        }
        Ok(())
    }

    /// Two consecutive intervals as one.
    pub fn join(earlier: Summary, later: Summary) -> Result<Summary> {
        let mut merger = Self::default();
        merger.add(earlier)?;
        merger.add(later)?;
        merger.finish().context("nothing was merged")
    }

    pub fn row_count(&self) -> usize {
        let only = self.only.as_ref().map_or(0, |it| it.rows.len());
        self.total.as_ref().map_or(only, |total| total.rows.count())
    }

    /// `None` if nothing was added.
    pub fn finish(self) -> Option<Summary> {
        let mut summary = self.finish_unsorted()?;
        summary.sort();
        Some(summary)
    }

    /// For a result that will be merged or regrouped again.
    pub fn finish_unsorted(self) -> Option<Summary> {
        let Some(mut total) = self.total else {
            return self.only;
        };
        let mut summary = total.summary;
        name_apart(&mut summary.sources);
        let events: Vec<_> = (summary.sources.iter().map(|it| Value::text(&it.event))).collect();
        summary.rows = total.rows.take();
        for row in &mut summary.rows {
            row.key[0] = events[row.key[0].as_u64()? as usize].clone();
        }
        total.ledger.settle(&mut summary);
        Some(summary)
    }
}

impl Total {
    fn like(first: &Summary) -> Self {
        let mut summary = first.with_rows(first.by.clone(), Vec::new());
        summary.sources.clear();
        summary.stints.clear();
        summary.contention = None;
        summary.samples = Default::default();
        Self {
            rows: Rows::unbounded(summary.latency),
            summary,
            has_latency: false,
            hosts: BTreeSet::new(),
            ledger: Ledger::default(),
        }
    }

    fn agree_on_latency(&mut self, new: &Summary) -> Result<()> {
        let is_timed = |row: &Row| Part::ALL.iter().any(|&it| row.stats.latency(it).is_some());
        if !new.rows.iter().any(is_timed) {
            return Ok(());
        }
        ensure!(
            !self.has_latency || self.summary.latency == new.latency,
            "histograms of {} and of {} cannot be merged; report those summaries separately",
            self.summary.latency.name(),
            new.latency.name()
        );
        (self.summary.latency, self.has_latency) = (new.latency, true);
        Ok(())
    }

    /// Regroups both sides by the keys that they share, and returns the new one.
    fn agree_on_keys(&mut self, new: &Summary) -> Result<Summary> {
        // An interval in which nothing was sampled has no say.
        if new.rows.is_empty() {
            return Ok(new.with_rows(self.summary.by.clone(), Vec::new()));
        }
        let mut old = self.summary.clone();
        old.rows = self.rows.take();
        if old.rows.is_empty() {
            old.by.clone_from(&new.by);
        }
        let mut keys = Key::complete(&[old.by.as_slice(), &new.by].concat());
        keys.retain(|&key| old.holds(key) && new.holds(key));
        let old = old.regroup(&keys)?;
        (old.rows.iter()).for_each(|row| self.rows.add(&row.key, &row.stats));
        self.summary.by = old.by;
        new.regroup(&keys)
    }

    fn add(&mut self, mut new: Summary) -> Result<()> {
        let indexes = new.sources.iter().map(|it| self.index_of(it));
        let indexes = indexes.collect::<Result<Vec<_>>>()?;
        let index_of = |event: &str| {
            let source = new.sources.iter().position(|it| it.event == event);
            (source.map(|it| indexes[it])).with_context(|| format!("{event:?} has no source"))
        };
        for row in &mut new.rows {
            row.key[0] = Value::Number(index_of(row.event())? as u64);
        }
        let mut stints = Vec::new();
        for stint in &new.stints {
            stints.push((&*stint.host, index_of(&stint.event)?, stint.duration_ns));
        }
        if stints.is_empty() {
            let duration_ns = u64::try_from(new.duration.as_nanos()).unwrap_or(u64::MAX);
            stints.extend(indexes.iter().map(|&it| (&*new.host, it, duration_ns)));
            self.hosts.insert(new.host.clone());
        }
        (self.hosts).extend(new.stints.iter().map(|it| it.host.clone()));
        let latency = self.summary.latency;
        (self.ledger).enter(&stints, &mut new.rows, &mut self.rows, latency)?;
        (new.rows.iter()).for_each(|row| self.rows.add(&row.key, &row.stats));

        let summary = &mut self.summary;
        if self.hosts.len() > 1 {
            summary.host = format!("{} hosts", self.hosts.len());
        }
        if new.end >= summary.end {
            summary.down = new.down;
        }
        summary.start = summary.start.min(new.start);
        summary.end = summary.end.max(new.end);
        summary.samples.merge(&new.samples);
        if let Some(contention) = &new.contention {
            Arc::make_mut(summary.contention.get_or_insert_default()).merge(contention);
        }
        Ok(())
    }

    fn index_of(&mut self, new: &Source) -> Result<usize> {
        let event = plain_name(&new.event);
        let sources = &mut self.summary.sources;
        let like = |held: &Source| held.event == event && held.is_like(new);
        let Some(index) = sources.iter().position(like) else {
            ensure!(
                sources.len() < MAX_SOURCES,
                "there are over {MAX_SOURCES} unlike sources, which is the limit; report fewer \
                 files at once"
            );
            sources.push(Source {
                event: event.to_owned(),
                ..new.clone()
            });
            return Ok(sources.len() - 1);
        };
        // The merged source claims only what is true of all its parts.
        let held = &mut sources[index];
        held.reports.retain(|&facet| new.reports(facet));
        held.rate = held.rate.filter(|_| held.rate == new.rate);
        if held.scope != new.scope {
            held.scope = Some(Source::SEVERAL_SCOPES.to_owned());
        }
        Ok(index)
    }
}

/// An event's name without what [`name_apart`] added in an earlier merge.
fn plain_name(event: &str) -> &str {
    event.split_once(" [").map_or(event, |(plain, _)| plain)
}

/// Gives sources that share a name one each, which says how they differ.
fn name_apart(sources: &mut [Source]) {
    let mut uses = HashMap::<String, usize>::new();
    for source in sources.iter() {
        *uses.entry(source.event.clone()).or_default() += 1;
    }
    for source in sources {
        if uses[&source.event] > 1 {
            let name = format!("{} [{}]", source.event, source.describe());
            let twins = uses.entry(name.clone()).or_default();
            *twins += 1;
            source.event = match *twins {
                1 => name,
                number => format!("{name} {number}"),
            };
        }
    }
}
