//! What attribution needs to know about the machine that took the samples.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Whether the samples are being taken here and now.
    pub live: bool,
    /// Whether a recording was made on this host.
    pub local: bool,
    /// When a recording was finished.
    pub written: Option<SystemTime>,
    /// Those that a recording lists. The kernel's path is `[kernel.kallsyms]`.
    pub build_ids: HashMap<PathBuf, Vec<u8>>,
    pub cache_line: Option<u64>,
    pub page_size: Option<u64>,
    /// Physical addresses, and the node that holds them.
    pub memory: Vec<(Range<u64>, u32)>,
}

impl Machine {
    /// This machine, as the sysfs at `sys` describes it. Listing its memory can take a while.
    pub fn running(sys: &Path, with_memory: bool) -> Self {
        let system = sys.join("devices/system");
        let line_size = |cpu: (u32, PathBuf)| {
            let text = fs::read_to_string(cpu.1.join("cache/index0/coherency_line_size")).ok()?;
            text.trim().parse().ok()
        };
        Self {
            live: true,
            local: true,
            cache_line: numbered(&system.join("cpu"), "cpu").find_map(line_size),
            page_size: Some(rustix::param::page_size() as u64),
            memory: if with_memory {
                memory(&system)
            } else {
                Vec::new()
            },
            ..Self::default()
        }
    }

    /// Where a recording does not say, the size on nearly every processor.
    pub fn cache_line(&self) -> u64 {
        self.cache_line.filter(is_plausible).unwrap_or(64)
    }

    /// Where a recording does not say, the least on any architecture.
    pub fn page_size(&self) -> u64 {
        self.page_size.filter(is_plausible).unwrap_or(4096)
    }

    pub fn node_of(&self, physical: u64) -> Option<u32> {
        let mut holders = self
            .memory
            .iter()
            .filter(|(range, _)| range.contains(&physical));
        let (_, node) = holders.next()?;
        // A block of memory that straddles two nodes is listed under both.
        holders.all(|(_, other)| other == node).then_some(*node)
    }
}

fn is_plausible(size: &u64) -> bool {
    size.is_power_of_two() && (16..=1 << 16).contains(size)
}

/// The entries of a directory that are named `prefix` and a number.
fn numbered(
    directory: &Path,
    prefix: &'static str,
) -> impl Iterator<Item = (u32, PathBuf)> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let number = entry
            .file_name()
            .to_str()?
            .strip_prefix(prefix)?
            .parse()
            .ok()?;
        Some((number, entry.path()))
    })
}

fn memory(system: &Path) -> Vec<(Range<u64>, u32)> {
    let nodes: Vec<_> = numbered(&system.join("node"), "node").collect();
    if nodes.len() < 2 {
        return vec![(0..u64::MAX, nodes.first().map_or(0, |(node, _)| *node))];
    }
    let size = fs::read_to_string(system.join("memory/block_size_bytes")).unwrap_or_default();
    let Ok(size) = u64::from_str_radix(size.trim(), 16) else {
        return Vec::new();
    };
    let mut ranges = Vec::new();
    for (node, directory) in nodes {
        let mut blocks: Vec<_> = numbered(&directory, "memory")
            .map(|(it, _)| u64::from(it))
            .collect();
        blocks.sort_unstable();
        for run in blocks.chunk_by(|block, next| block + 1 == *next) {
            ranges.push((run[0] * size..(run[0] + run.len() as u64) * size, node));
        }
    }
    ranges
}
