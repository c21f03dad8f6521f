//! The sums that are kept for a line, an offset, a thread or an instruction.

use memlens_common::data_src::{snoop, snoopx};
use memlens_common::{DataSrc, Field, Locality, Op, Part, PartSet, Sample};
use serde::{Deserialize, Serialize};

use crate::summary::{Latency, Stats};

macro_rules! counts {
    ($($(#[doc = $help:literal])? $name:ident,)*) => {
        /// Numbers of samples, unless said. Snoops and latencies are those of loads, as in perf.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Counts {
            $($(#[doc = $help])? pub $name: u64,)*
        }

        impl Counts {
            pub fn merge(&mut self, other: &Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }
        }
    };
}

counts! {
    /// Loads with HITM, a peer snoop or both.
    contended,
    hitm,
    local_hitm,
    remote_hitm,
    peer,
    loads,
    stores,
    /// Locked loads, which write too.
    locked,
    /// Loads whose latency was measured.
    timed,
    /// The sum of their latencies.
    latency,
    /// The sum of their periods.
    timed_events,
    /// The sum of period times latency.
    weighted_latency,
}

impl Counts {
    /// Nothing for samples that neither load nor store.
    pub fn of(source: DataSrc, stats: &Stats) -> Option<Self> {
        let latency = stats.latency(Part::Weight).copied().unwrap_or_default();
        Self::new(source, stats.samples, latency)
    }

    pub fn of_sample(sample: &Sample, valid: PartSet) -> Option<Self> {
        let (cycles, period) = (
            sample[Field::Weight].min(u32::MAX.into()),
            sample[Field::Period],
        );
        let latency = valid
            .measured_in(sample)
            .contains(Part::Weight)
            .then(|| Latency {
                count: 1,
                sum: cycles,
                events: period,
                weighted_sum: u128::from(period) * u128::from(cycles),
                ..Latency::default()
            });
        Self::new(sample.data_src(), 1, latency.unwrap_or_default())
    }

    fn new(source: DataSrc, samples: u64, latency: Latency) -> Option<Self> {
        let count = |condition: bool| if condition { samples } else { 0 };
        if source.op() == Op::Store {
            return Some(Self {
                stores: samples,
                ..Self::default()
            });
        }
        let hitm = source.has(snoop::BITS, snoop::HITM);
        let remote = hitm && source.locality() == Locality::RemoteNode;
        (source.op() == Op::Load).then(|| Self {
            contended: count(source.contended()),
            hitm: count(hitm),
            local_hitm: count(hitm && !remote),
            remote_hitm: count(remote),
            peer: count(source.has(snoopx::BITS, snoopx::PEER)),
            loads: samples,
            stores: 0,
            locked: count(source.locked()),
            timed: latency.count,
            latency: latency.sum,
            timed_events: latency.events,
            weighted_latency: latency.weighted_sum.try_into().unwrap_or(u64::MAX),
        })
    }

    pub fn samples(&self) -> u64 {
        self.loads.saturating_add(self.stores)
    }

    pub fn writes(&self) -> bool {
        self.stores > 0 || self.locked > 0
    }

    pub fn cycles(&self, unweighted: bool) -> u64 {
        if unweighted {
            self.latency
        } else {
            self.weighted_latency
        }
    }

    pub fn mean_latency(&self, unweighted: bool) -> Option<f64> {
        let loads = if unweighted {
            self.timed
        } else {
            self.timed_events
        };
        (loads > 0).then(|| self.cycles(unweighted) as f64 / loads as f64)
    }
}
