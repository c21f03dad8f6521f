//! Adds summaries together, exactly, and keeps unlike sources apart.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::summary::{Key, Rows, Source, Summary, Value};

#[derive(Default)]
pub struct Merger(Option<Total>);

struct Total {
    /// Everything but the rows. Events have their plain names until the end.
    summary: Summary,
    /// An event is its source's index.
    rows: Rows,
    has_histograms: bool,
    /// For each host, the time that each source sampled.
    sampled: BTreeMap<String, HashMap<usize, Duration>>,
}

impl Merger {
    /// Adds `summary`. If its keys differ, the result keeps those that every summary holds.
    pub fn add(&mut self, mut summary: Summary) -> Result<()> {
        let total = self.0.get_or_insert_with(|| Total::like(&summary));
        total.agree_on_latency(&summary)?;
        if total.summary.by != summary.by {
            summary = total.agree_on_keys(&summary)?;
        }
        total.add(summary)
    }

    /// Two consecutive intervals as one.
    pub fn join(earlier: Summary, later: Summary) -> Result<Summary> {
        let mut merger = Self::default();
        merger.add(earlier)?;
        merger.add(later)?;
        merger.finish().context("nothing was merged")
    }

    pub fn row_count(&self) -> usize {
        self.0.as_ref().map_or(0, |total| total.rows.count())
    }

    /// `None` if nothing was added.
    pub fn finish(self) -> Option<Summary> {
        let mut total = self.0?;
        let mut summary = total.summary;
        name_apart(&mut summary.sources);
        let events: Vec<_> = (summary.sources.iter().map(|it| Value::text(&it.event))).collect();
        summary.rows = total.rows.take();
        for row in &mut summary.rows {
            row.key[0] = events[row.key[0].as_u64()? as usize].clone();
        }
        // Hosts and sources sample side by side, so their times do not add up and their rates do.
        let times = total.sampled.values().flat_map(HashMap::values);
        summary.duration = times.max().copied().unwrap_or_default();
        if total.sampled.len() > 1 {
            summary.host = format!("{} hosts", total.sampled.len());
        }
        summary.sort();
        Some(summary)
    }
}

impl Total {
    fn like(first: &Summary) -> Self {
        let mut summary = first.with_rows(first.by.clone(), Vec::new());
        summary.sources.clear();
        summary.contention = None;
        summary.samples = Default::default();
        Self {
            rows: Rows::unbounded(summary.latency),
            summary,
            has_histograms: false,
            sampled: BTreeMap::new(),
        }
    }

    fn agree_on_latency(&mut self, new: &Summary) -> Result<()> {
        if new.rows.iter().all(|row| row.stats.buckets.is_empty()) {
            return Ok(());
        }
        ensure!(
            !self.has_histograms || self.summary.latency == new.latency,
            "histograms of {} and of {} cannot be merged; report those summaries separately",
            self.summary.latency.name(),
            new.latency.name()
        );
        (self.summary.latency, self.has_histograms) = (new.latency, true);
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
        if self.sampled.len() > 1 {
            old.host = format!("{} hosts", self.sampled.len());
        }
        let mut keys = Key::complete(&[old.by.as_slice(), &new.by].concat());
        keys.retain(|&key| old.holds(key) && new.holds(key));
        let old = old.regroup(&keys)?;
        (old.rows.iter()).for_each(|row| self.rows.add(&row.key, &row.stats));
        self.summary.by = old.by;
        new.regroup(&keys)
    }

    fn add(&mut self, new: Summary) -> Result<()> {
        let indexes: Vec<_> = new.sources.iter().map(|it| self.index_of(it)).collect();
        let sampled = self.sampled.entry(new.host).or_default();
        for &index in &indexes {
            let time = sampled.entry(index).or_default();
            *time = time.saturating_add(new.duration);
        }
        for mut row in new.rows {
            let source = new.sources.iter().position(|it| it.event == row.event());
            let source = source.with_context(|| format!("{:?} has no source", row.event()))?;
            row.key[0] = Value::Number(indexes[source] as u64);
            self.rows.add(&row.key, &row.stats);
        }
        let summary = &mut self.summary;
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

    fn index_of(&mut self, new: &Source) -> usize {
        let event = plain_name(&new.event);
        let sources = &mut self.summary.sources;
        let like = |held: &Source| held.event == event && held.is_like(new);
        let Some(index) = sources.iter().position(like) else {
            sources.push(Source {
                event: event.to_owned(),
                ..new.clone()
            });
            return sources.len() - 1;
        };
        // The merged source claims only what is true of all its parts.
        let held = &mut sources[index];
        held.reports.retain(|&facet| new.reports(facet));
        held.rate = held.rate.filter(|_| held.rate == new.rate);
        if held.scope != new.scope {
            held.scope = Some("several scopes".to_owned());
        }
        index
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
