//! Summaries with a chosen mix of data sources, for unit tests.

use std::time::Duration;

use memlens_common::{Field, Part, PartSet, Sample};

use super::{Facet, Row, Stats, Summary, Value};

// Words that Intel's driver gives for loads.
pub const L1: u64 = 0x102_6810_0142;
pub const L3: u64 = 0x106_6810_0842;
pub const RAM: u64 = 0x11a_6820_1042;
pub const REMOTE_RAM: u64 = 0x13a_6820_0042;
pub const HITM: u64 = 0x106_6880_0842;
pub const L1_LOCKED: u64 = 0x102_6a10_0142;
pub const HITM_LOCKED: u64 = 0x106_6a80_0842;
pub const L3_TLB_MISS: u64 = 0x106_5010_0842;
pub const L1_BLOCKED: u64 = 0x202_6810_0142;

/// Like samples of loads.
#[derive(Clone, Copy)]
pub struct Loads {
    pub cgroup: &'static str,
    pub data_src: u64,
    pub samples: u64,
    pub period: u64,
    pub weight: u64,
    pub ins_lat: u64,
}

pub fn loads(data_src: u64, samples: u64, weight: u64) -> Loads {
    Loads {
        cgroup: "/",
        data_src,
        samples,
        period: 100,
        weight,
        ins_lat: 0,
    }
}

/// By data source and cgroup, from a CPU that reports everything.
pub fn summary(seconds: u64, groups: &[Loads]) -> Summary {
    use Facet::{Blocked, Level, Lock, Remote, Snoop, Tlb};
    let latencies = PartSet::EMPTY.with(Part::Weight).with(Part::Instruction);
    let row = |loads: &Loads| {
        let (mut sample, mut stats) = (Sample::default(), Stats::default());
        sample[Field::Period] = loads.period;
        sample[Field::Weight] = loads.weight;
        sample[Field::InstructionLatency] = loads.ins_lat;
        for _ in 0..loads.samples {
            stats.record(&sample, latencies.measured_in(&sample), Part::Weight);
        }
        let (event, cgroup) = (Value::text("loads"), Value::text(loads.cgroup));
        let key = [event, Value::Address(loads.data_src), cgroup].into();
        Row { key, stats }
    };
    let mut summary = super::example(0, []);
    summary.duration = Duration::from_secs(seconds);
    summary.end = summary.start + summary.duration;
    summary.sources[0].latencies = latencies;
    summary.sources[0].reports = vec![Level, Snoop, Remote, Tlb, Lock, Blocked];
    summary.rows = groups.iter().map(row).collect();
    summary
}
