//! What keeps rates right in a merge of hosts or sources that sampled for different times.
//!
//! A row's rate is the sum of each host's amount over that host's own time. A later merge can add
//! to any host's time, so the amounts are kept apart and divided only when they are shown.

use std::time::Duration;

use memlens_common::Part;
use serde::{Deserialize, Serialize};

use super::{Stats, Summary};

/// All the time for which one host sampled one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stint {
    pub host: String,
    pub event: String,
    pub duration_ns: u64,
}

/// What one stint contributed to a row. The latencies are of the summary's chosen part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portion {
    /// An index into [`Summary::stints`].
    pub stint: u32,
    pub samples: u64,
    pub events: u64,
    pub sum: u64,
    pub weighted_sum: u128,
}

/// In the order of their stints. Most summaries have none, so that case is one null pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::box_collection, reason = "every row holds one")]
pub struct Portions(Option<Box<Vec<Portion>>>);

impl Portions {
    /// All of `stats` as the work of one stint.
    pub fn whole(stint: u32, stats: &Stats, chosen: Part) -> Self {
        let portion = Portion {
            stint,
            samples: stats.samples,
            events: stats.events,
            sum: stats.latency(chosen).map_or(0, |it| it.sum),
            weighted_sum: stats.cycles(chosen),
        };
        Self(Some(vec![portion].into()))
    }

    #[inline]
    pub fn as_slice(&self) -> &[Portion] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        other.as_slice().iter().for_each(|&it| self.add(it));
    }

    pub fn map(&self, change: impl Fn(Portion) -> Portion) -> Self {
        self.as_slice().iter().copied().map(change).collect()
    }

    fn add(&mut self, new: Portion) {
        let portions = self.0.get_or_insert_default();
        match portions.binary_search_by_key(&new.stint, |it| it.stint) {
            Err(place) => portions.insert(place, new),
            Ok(place) => {
                let held = &mut portions[place];
                held.samples = held.samples.saturating_add(new.samples);
                held.events = held.events.saturating_add(new.events);
                held.sum = held.sum.saturating_add(new.sum);
                held.weighted_sum = held.weighted_sum.saturating_add(new.weighted_sum);
            }
        }
    }
}

impl FromIterator<Portion> for Portions {
    fn from_iter<I: IntoIterator<Item = Portion>>(portions: I) -> Self {
        let mut sorted = Vec::from_iter(portions);
        sorted.sort_unstable_by_key(|it| it.stint);
        let mut all = Self::default();
        sorted.into_iter().for_each(|it| all.add(it));
        all
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Amount {
    Events,
    /// Of the summary's chosen part.
    Cycles,
}

/// An amount and the time in which it was seen. For several stints, those of the one stint that
/// would have the same rate and the same sampling noise.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub amount: f64,
    pub seconds: f64,
}

impl Flow {
    /// `None` where no time is known.
    pub fn per_second(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.amount / self.seconds)
    }
}

impl Stint {
    pub fn seconds(&self) -> f64 {
        Duration::from_nanos(self.duration_ns).as_secs_f64()
    }
}

impl Summary {
    pub fn flow(&self, stats: &Stats, amount: Amount) -> Flow {
        let of = |events: u64, cycles: u128| match amount {
            Amount::Events => events as f64,
            Amount::Cycles => cycles as f64,
        };
        let (mut rate, mut variance) = (0.0, 0.0);
        for portion in stats.portions.as_slice() {
            let seconds = self.stints[portion.stint as usize].seconds();
            let own = of(portion.events, portion.weighted_sum) / seconds;
            (rate, variance) = (rate + own, variance + own / seconds);
        }
        match rate {
            0.0 => Flow {
                amount: of(stats.events, stats.cycles(self.latency)),
                seconds: self.duration.as_secs_f64(),
            },
            _ => Flow {
                amount: rate * rate / variance,
                seconds: rate / variance,
            },
        }
    }

    pub fn spans_hosts(&self) -> bool {
        (self.stints.iter()).any(|stint| stint.host != self.stints[0].host)
    }
}
