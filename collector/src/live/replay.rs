//! Runs the loaded program on given samples, for tests and benchmarks.

use anyhow::Result;
use aya::maps::{Array, MapData};
use aya::programs::{RawTracePointRunOptions, TestRun};
use memlens_common::table::PARTS;
use memlens_common::{PartSet, Sample};

use super::{Collector, Settings};
use crate::hardware::{Host, Plan};
use crate::summary::Summary;
use crate::sys::bpf::Plain;

pub struct Replayer {
    collector: Collector,
    _samples: Array<MapData, Plain<Sample>>,
}

impl Replayer {
    /// `parts` is how many of the weight's three parts are valid.
    pub fn new(settings: Settings<'_>, samples: &[Sample], parts: usize) -> Result<Self> {
        let plan = Plan::replayed(PARTS.into_iter().take(parts).collect::<PartSet>());
        let mut collector =
            Collector::start_with(settings, Host::this(), plan, samples.len().try_into()?)?;
        collector.kernel.tracepoint("replay")?.load()?;
        let mut map: Array<_, _> = collector.kernel.take_map("REPLAY")?;
        for (index, &sample) in (0..).zip(samples) {
            map.set(index, Plain(sample), 0)?;
        }
        Ok(Self {
            collector,
            _samples: map,
        })
    }

    /// Runs the program once for each index. One past the samples does nothing.
    pub fn run(&mut self, indexes: impl IntoIterator<Item = u64>) -> Result<()> {
        let program = self.collector.kernel.tracepoint("replay")?;
        for index in indexes {
            let mut options = RawTracePointRunOptions::default();
            options.args[0] = index;
            program.test_run(options)?;
        }
        Ok(())
    }

    pub fn drain(&mut self) -> Result<()> {
        self.collector.drain(false)
    }

    pub fn summary(&mut self) -> Result<Summary> {
        self.collector.summary()
    }
}
