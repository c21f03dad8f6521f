//! What perf notes about the SPE hardware in a recording's `AUXTRACE_INFO` record.

use std::collections::BTreeMap;

use crate::recording::record::Bytes;

const AUXTRACE_ARM_SPE: u32 = 4;
const CPU_MAGIC: u64 = 0x1010_1010_1010_1010;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    pub midr: u64,
    /// `None` for a CPU without SPE.
    pub pmu_type: Option<u32>,
    /// The event bits that the CPU can filter on, and so implements.
    pub event_filter: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pub pmu_type: u32,
    /// Empty in version 1, which leaves the CPU's model to the file header.
    pub cpus: BTreeMap<u32, Cpu>,
}

impl Info {
    /// Gives `None` for another kind of trace.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut bytes = Bytes(body);
        if bytes.u64()? as u32 != AUXTRACE_ARM_SPE {
            return None;
        }
        let words: Vec<u64> = bytes.words().collect();
        let (pmu_type, mut rest) = match words[..] {
            // Version 1 has no version number, and is known by its length.
            [pmu_type, _per_cpu] => (pmu_type, &[][..]),
            [_version, header_words, pmu_type, _cpus, ..] => {
                (pmu_type, words.get(header_words as usize..)?)
            }
            _ => return None,
        };
        let mut cpus = BTreeMap::new();
        while let [CPU_MAGIC, number, _count, after @ ..] = rest {
            // Later versions add parameters, which run up to the next magic.
            let length = after.iter().take_while(|&&word| word != CPU_MAGIC).count();
            let parameter = |index| after[..length].get(index).copied().unwrap_or(0);
            let cpu = Cpu {
                midr: parameter(0),
                pmu_type: parameter(1).try_into().ok(),
                event_filter: parameter(3),
            };
            cpus.insert(*number as u32, cpu);
            rest = &after[length..];
        }
        let pmu_type = pmu_type as u32;
        Some(Self { pmu_type, cpus })
    }
}
