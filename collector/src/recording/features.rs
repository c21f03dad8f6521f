//! What a recording says about the machine that made it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::record::{Bytes, Record};

/// Feature numbers, as bits of the file header's map.
pub mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OSRELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const CPUID: u64 = 9;
    pub const EVENT_DESC: u64 = 12;
    pub const NUMA_TOPOLOGY: u64 = 14;
    pub const PMU_MAPPINGS: u64 = 16;
    pub const CACHE: u64 = 20;
    pub const SAMPLE_TIME: u64 = 21;
    pub const MEM_TOPOLOGY: u64 = 22;
    pub const DIR_FORMAT: u64 = 24;
    pub const CLOCK_DATA: u64 = 29;

    /// Those that are worth reading.
    pub fn is_used(feature: u64) -> bool {
        matches!(
            feature,
            BUILD_ID..=OSRELEASE | ARCH | CPUID | EVENT_DESC | NUMA_TOPOLOGY
        ) || matches!(feature, PMU_MAPPINGS | CACHE..=MEM_TOPOLOGY | CLOCK_DATA)
    }
}

const BUILD_ID_HAS_SIZE: u16 = 1 << 15;

#[derive(Clone, Debug, Default)]
pub struct Features {
    pub hostname: Option<String>,
    pub kernel_release: Option<String>,
    pub architecture: Option<String>,
    /// `GenuineIntel,6,85,4` on x86, the MIDR in hex on Arm, `version,revision` on POWER.
    pub cpu_id: Option<String>,
    pub pmu_names: BTreeMap<u32, String>,
    /// Each node with its CPUs, as a list such as `0-3,8`.
    pub node_cpus: Vec<(u32, String)>,
    /// Physical addresses with their node.
    pub node_memory: Vec<(Range<u64>, u32)>,
    pub cache_line_bytes: Option<u32>,
    pub build_ids: BTreeMap<PathBuf, Vec<u8>>,
    pub last_sample_ns: Option<u64>,
    /// One moment on the wall clock and on the samples' clock, from `perf record -k`.
    pub wall_and_sample_ns: Option<(u64, u64)>,
}

impl Features {
    /// Takes in one feature. Gives `None` if it is malformed, keeping what came before the fault.
    pub fn add(&mut self, feature: u64, mut bytes: Bytes) -> Option<()> {
        match feature {
            feature::HOSTNAME => self.hostname = Some(bytes.string()?),
            feature::OSRELEASE => self.kernel_release = Some(bytes.string()?),
            feature::ARCH => self.architecture = Some(bytes.string()?),
            feature::CPUID => self.cpu_id = Some(bytes.string()?),
            feature::BUILD_ID => {
                while !bytes.0.is_empty() {
                    let record = Record::first_of(bytes.0)?;
                    bytes.take(record.size() as u64)?;
                    self.add_build_id(record)?;
                }
            }
            feature::PMU_MAPPINGS => {
                for _ in 0..bytes.u32()? {
                    self.pmu_names.insert(bytes.u32()?, bytes.string()?);
                }
            }
            feature::NUMA_TOPOLOGY => {
                self.node_cpus.clear();
                for _ in 0..bytes.u32()? {
                    let (node, _total_and_free) = (bytes.u32()?, bytes.take(16)?);
                    self.node_cpus.push((node, bytes.string()?));
                }
            }
            feature::MEM_TOPOLOGY => self.add_memory(bytes)?,
            feature::CACHE => {
                let (_version, caches) = (bytes.u32()?, bytes.u32()?);
                // The first is a level 1 cache.
                if caches > 0 {
                    let (_level, line_bytes) = (bytes.u32()?, bytes.u32()?);
                    let plausible =
                        line_bytes.is_power_of_two() && (16..=1024).contains(&line_bytes);
                    self.cache_line_bytes = plausible.then_some(line_bytes);
                }
            }
            feature::SAMPLE_TIME => {
                self.last_sample_ns = Some(bytes.words().nth(1)?).filter(|&time| time != 0);
            }
            feature::CLOCK_DATA => {
                let _version_and_clock = bytes.u64()?;
                self.wall_and_sample_ns = Some((bytes.u64()?, bytes.u64()?));
            }
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, record: Record) -> Option<()> {
        let mut bytes = Bytes(record.body);
        let (_pid, id) = (bytes.u32()?, bytes.take(24)?);
        let has_size = record.misc & BUILD_ID_HAS_SIZE != 0;
        let id = id.get(..if has_size { id[20].into() } else { 20 })?;
        let path = OsStr::from_bytes(bytes.until_nul());
        self.build_ids.insert(path.into(), id.to_vec());
        Some(())
    }

    /// Each node has a bitmap of the memory blocks that belong to it.
    fn add_memory(&mut self, mut bytes: Bytes) -> Option<()> {
        const MOST_RANGES: usize = 1 << 16;
        self.node_memory.clear();
        let (_version, block_bytes) = (bytes.u64()?, bytes.u64()?);
        for _ in 0..bytes.u64()? {
            let (node, _size, blocks) = (bytes.u64()? as u32, bytes.u64()?, bytes.u64()?);
            let bitmap = bytes.take_items(blocks.div_ceil(64), 8)?;
            for block in (0..blocks).filter(|at| bitmap[*at as usize / 8] >> (at % 8) & 1 == 1) {
                let end = (block + 1).checked_mul(block_bytes)?;
                let start = end - block_bytes;
                let full = self.node_memory.len() == MOST_RANGES;
                match self.node_memory.last_mut() {
                    Some((range, last)) if *last == node && range.end == start => range.end = end,
                    _ if full => return None,
                    _ => self.node_memory.push((start..end, node)),
                }
            }
        }
        Some(())
    }
}
