//! Latency over time, in fixed memory however many intervals there are.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use super::charts::Histogram;
use crate::summary::{Source, Summary};

const MOST_COLUMNS: usize = 180;

/// Gathers intervals, in any order and from any number of hosts.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    events: Vec<(Source, Track)>,
}

#[derive(Clone, Debug, Default)]
struct Track {
    /// A column holds the intervals whose start, in milliseconds, agrees above this many bits.
    shift: u32,
    columns: BTreeMap<u128, Column>,
}

#[derive(Clone, Debug)]
struct Column {
    start: SystemTime,
    end: SystemTime,
    sampled_seconds: f64,
    histogram: Histogram,
}

#[derive(Clone, Debug)]
pub struct HeatMap {
    pub start: SystemTime,
    pub end: SystemTime,
    pub bins: RangeInclusive<usize>,
    /// Events a second in the darkest cell.
    pub peak: f64,
    pub columns: Vec<HeatColumn>,
}

#[derive(Clone, Debug)]
pub struct HeatColumn {
    /// As fractions of the whole time.
    pub left: f64,
    pub width: f64,
    /// Each occupied bin with its shade, up to 1. The square root keeps rare latencies visible.
    pub cells: Vec<(usize, f64)>,
}

impl Timeline {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn add(&mut self, interval: &Summary) {
        for source in &interval.sources {
            let index = self.index_of(source).unwrap_or_else(|| {
                self.events.push((source.clone(), Track::default()));
                self.events.len() - 1
            });
            self.events[index].1.add(Column {
                start: interval.start,
                end: interval.end,
                sampled_seconds: interval.duration.as_secs_f64(),
                histogram: Histogram::of(&interval.total(&source.event)),
            });
        }
    }

    /// A merge may have added words to the event's name.
    fn index_of(&self, source: &Source) -> Option<usize> {
        let named = |held: &Source| match source.event.strip_prefix(&held.event) {
            Some(rest) => rest.is_empty() || rest.starts_with(" ["),
            None => false,
        };
        (self.events.iter()).position(|(held, _)| named(held) && held.is_like(source))
    }

    /// `None` without latency, or with only one interval.
    pub fn heat_map(&self, source: &Source) -> Option<HeatMap> {
        let columns = &self.events[self.index_of(source)?].1.columns;
        let columns: Vec<_> = (columns.values().filter(|it| it.sampled_seconds > 0.0)).collect();
        let start = columns.iter().map(|it| it.start).min()?;
        let end = columns.iter().map(|it| it.end).max()?;
        let mut all = Histogram::default();
        columns.iter().for_each(|it| all.merge(&it.histogram));
        let bins = all.span().filter(|_| columns.len() > 1 && start < end)?;
        let rates = |column: &Column| -> Vec<(usize, f64)> {
            let rate = |bin| (bin, column.histogram.events(bin) / column.sampled_seconds);
            bins.clone().map(rate).filter(|it| it.1 > 0.0).collect()
        };
        let all_rates = columns.iter().flat_map(|it| rates(it));
        let peak = all_rates.map(|(_, rate)| rate).fold(0.0, f64::max);
        let since_start = |time: SystemTime| time.duration_since(start).unwrap_or_default();
        let place = |time| since_start(time).div_duration_f64(since_start(end));
        let columns = columns.iter().map(|column| HeatColumn {
            left: place(column.start),
            width: (place(column.end) - place(column.start)).max(0.0),
            cells: (rates(column).into_iter())
                .map(|(bin, rate)| (bin, (rate / peak).sqrt()))
                .collect(),
        });
        Some(HeatMap {
            start,
            end,
            peak,
            columns: columns.collect(),
            bins,
        })
    }
}

impl Track {
    fn add(&mut self, column: Column) {
        self.place(column);
        while self.columns.len() > MOST_COLUMNS {
            self.shift += 1;
            (std::mem::take(&mut self.columns).into_values()).for_each(|it| self.place(it));
        }
    }

    fn place(&mut self, new: Column) {
        let since_epoch = new.start.duration_since(SystemTime::UNIX_EPOCH);
        let slot = since_epoch.unwrap_or_default().as_millis() >> self.shift;
        let Some(column) = self.columns.get_mut(&slot) else {
            self.columns.insert(slot, new);
            return;
        };
        column.start = column.start.min(new.start);
        column.end = column.end.max(new.end);
        column.sampled_seconds += new.sampled_seconds;
        column.histogram.merge(&new.histogram);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::summary::fixture::{L3, loads, summary};
    use crate::view::charts::bin_of;

    #[test]
    fn a_long_run_keeps_its_rates_and_the_time_of_a_change() {
        let mut timeline = Timeline::default();
        let at = |index: u64| {
            let mut interval = summary(10, &[loads(L3, 3, if index < 750 { 50 } else { 400 })]);
            interval.start += Duration::from_secs(10 * index);
            interval.end += Duration::from_secs(10 * index);
            interval
        };
        timeline.add(&at(999));
        assert!(timeline.heat_map(&at(0).sources[0]).is_none());
        (0..999).for_each(|index| timeline.add(&at(index)));
        let map = timeline.heat_map(&at(0).sources[0]).unwrap();
        assert!((MOST_COLUMNS / 2..=MOST_COLUMNS).contains(&map.columns.len()));
        assert_eq!(map.peak, 30.0);
        let slow = |column: &&HeatColumn| column.cells[0].0 == bin_of(400);
        assert!((map.columns.iter().find(slow).unwrap().left - 0.75).abs() < 0.01);
    }
}
