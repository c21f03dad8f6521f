//! Sorts a recording's samples into intervals, several of which stay open at a time, because
//! the samples of different CPUs are not in order.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};

use crate::summary::{Aggregator, Counters, Names};
use crate::view::Cell::Count;

const MOST_OPEN: usize = 100_000;
/// In all open intervals together.
const MOST_ROWS: usize = 2_000_000;

pub struct Tally {
    pub aggregator: Aggregator,
    pub counters: Counters,
}

pub struct Intervals {
    /// Without it, the whole recording is one interval.
    length_ns: Option<u64>,
    /// Where intervals are counted from.
    origin_ns: u64,
    /// The interval of the last sample, kept at hand.
    current: (Range<u64>, Tally),
    others: BTreeMap<u64, (Range<u64>, Tally)>,
    /// How many rows the others have.
    other_rows: usize,
    closed_until_ns: u64,
    new_aggregator: Box<dyn Fn() -> Aggregator>,
}

impl Intervals {
    pub fn new(
        length_ns: Option<u64>,
        origin_ns: u64,
        new_aggregator: impl Fn() -> Aggregator + 'static,
    ) -> Self {
        let tally = Tally {
            aggregator: new_aggregator(),
            counters: Counters::default(),
        };
        Self {
            length_ns,
            origin_ns,
            current: (span_of(origin_ns, origin_ns, length_ns), tally),
            others: BTreeMap::new(),
            other_rows: 0,
            closed_until_ns: 0,
            new_aggregator: Box::new(new_aggregator),
        }
    }

    #[inline]
    pub fn at(&mut self, time: u64) -> &mut Tally {
        if !self.current.0.contains(&time) {
            self.turn_to(time);
        }
        &mut self.current.1
    }

    /// Names all that has been counted.
    pub fn flush(&mut self, names: &mut Names) {
        self.current.1.aggregator.flush(names);
        self.other_rows = 0;
        for (_, tally) in self.others.values_mut() {
            tally.aggregator.flush(names);
            self.other_rows += tally.aggregator.size();
        }
    }

    fn is_overfull(&self) -> bool {
        self.others.len() >= MOST_OPEN || self.other_rows > MOST_ROWS
    }

    /// Past the limit no interval opens or closes, so the reading has to stop.
    #[inline]
    pub fn check_limit(&self) -> Result<()> {
        ensure!(
            !self.is_overfull(),
            "it leaves too many intervals open at once, past the limit of {} or of {} rows in \
             them; use a longer --interval or fewer keys",
            Count(MOST_OPEN as u64),
            Count(MOST_ROWS as u64)
        );
        Ok(())
    }

    #[cold]
    fn turn_to(&mut self, time: u64) {
        let span = span_of(
            time.max(self.closed_until_ns),
            self.origin_ns,
            self.length_ns,
        );
        if span == self.current.0 || self.is_overfull() {
            return;
        }
        let next = self.others.remove(&span.start).unwrap_or_else(|| {
            let (aggregator, counters) = ((self.new_aggregator)(), Counters::default());
            (
                span,
                Tally {
                    aggregator,
                    counters,
                },
            )
        });
        self.other_rows -= next.1.aggregator.size();
        let mut previous = std::mem::replace(&mut self.current, next);
        previous.1.aggregator.rest();
        self.other_rows += previous.1.aggregator.size();
        self.others.insert(previous.0.start, previous);
    }

    /// Takes the earliest interval, if it ends by `time`.
    pub fn close_one(&mut self, time: u64) -> Option<(Range<u64>, Tally)> {
        if self.is_overfull() {
            return None;
        }
        if self.current.0.end <= time {
            self.turn_to(time);
        }
        let earliest = self.others.first_entry()?;
        let (span, _) = earliest.get();
        (span.end <= time && span.start < self.current.0.start).then(|| {
            self.closed_until_ns = earliest.get().0.end;
            self.other_rows -= earliest.get().1.aggregator.size();
            earliest.remove()
        })
    }

    /// Takes all that are left, in order.
    pub fn into_rest(mut self) -> impl Iterator<Item = (Range<u64>, Tally)> {
        self.others.insert(self.current.0.start, self.current);
        self.others.into_values()
    }
}

fn span_of(time: u64, origin: u64, length: Option<u64>) -> Range<u64> {
    let Some(length) = length.map(i128::from) else {
        return 0..u64::MAX;
    };
    let start = i128::from(time) - (i128::from(time) - i128::from(origin)).rem_euclid(length);
    let clamp = |time: i128| time.clamp(0, u64::MAX.into()) as u64;
    clamp(start)..clamp(start + length)
}
