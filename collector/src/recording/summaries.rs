//! Makes the summary of one interval of a recording, with times of day.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::catalog::Catalog;
use super::intervals::Tally;
use super::timeline::Timeline;
use crate::input::Query;
use crate::summary::{Source, Summary};

pub struct Summarizer<'a> {
    query: &'a Query,
    modified: SystemTime,
    /// One moment on the wall clock and on the samples' clock.
    anchor_ns: Option<(u64, u64)>,
}

impl<'a> Summarizer<'a> {
    pub fn new(query: &'a Query, modified: SystemTime) -> Self {
        Self {
            query,
            modified,
            anchor_ns: None,
        }
    }

    /// `sampled` runs from the first to the last sample so far.
    pub fn summary(
        &mut self,
        (span, mut tally): (Range<u64>, Tally),
        sampled: Range<u64>,
        catalog: &Catalog,
        timeline: &mut Timeline,
    ) -> Summary {
        // Only `perf record -k` notes the time of day. Otherwise the file ends when it was written.
        let features = &timeline.metadata.features;
        let (wall_ns, sample_ns) = *self.anchor_ns.get_or_insert_with(|| {
            let modified = self.modified.duration_since(SystemTime::UNIX_EPOCH);
            let modified_ns = modified.unwrap_or_default().as_nanos() as u64;
            let last_ns = features.last_sample_ns.unwrap_or(sampled.end);
            features
                .wall_and_sample_ns
                .unwrap_or((modified_ns, last_ns))
        });
        let (start_ns, end_ns) = (span.start.max(sampled.start), span.end.min(sampled.end));
        let since_epoch = (Duration::from_nanos(wall_ns) + Duration::from_nanos(start_ns))
            .saturating_sub(Duration::from_nanos(sample_ns));
        let duration = Duration::from_nanos(end_ns.saturating_sub(start_ns));

        timeline.count_losses(&mut tally.counters);
        let sources = catalog.sources.iter().map(|it| self.narrowed(it)).collect();
        let start = SystemTime::UNIX_EPOCH + since_epoch;
        let mut summary =
            (tally.aggregator).finish(timeline.names(), sources, tally.counters, start, duration);
        let in_order = catalog.order().into_iter();
        summary.sources = in_order.map(|it| summary.sources[it].clone()).collect();
        summary.unweighted = self.query.grouping.unweighted;
        summary.sort();
        summary
    }

    fn narrowed(&self, source: &Source) -> Source {
        let mut scope = self.query.scope.clone();
        scope.extend(source.scope.clone().filter(|own| !scope.contains(own)));
        Source {
            filter: self.query.filter.text().map(str::to_owned),
            scope: (!scope.is_empty()).then(|| scope.join(", ")),
            ..source.clone()
        }
    }
}
