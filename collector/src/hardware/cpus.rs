//! Sets of CPUs, and which are online and on which NUMA node.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow};

/// Reads and prints as the kernel's lists do: `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(pub BTreeSet<u32>);

impl CpuSet {
    /// Well above the kernel's own limit.
    const MAX_CPU: u32 = 65_535;

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            fs::read_to_string(path)?
                .parse::<Self>()
                .map_err(|it: String| anyhow!(it))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut ranges = Vec::new();
        for range in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.trim().parse::<u32>(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last && last <= Self::MAX_CPU => {
                    ranges.push((first, last));
                }
                _ => return Err(format!("{range:?} is not a CPU or a range such as 0-3")),
            }
        }
        // However often a recording repeats a range, each CPU is inserted once.
        ranges.sort_unstable();
        let mut cpus = BTreeSet::new();
        for (first, last) in ranges {
            cpus.extend(first.max(cpus.last().map_or(0, |held| held + 1))..=last);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        formatter.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

/// The CPUs under a root directory: `/`, or a fixture that stands for another machine.
#[derive(Clone, Debug)]
pub struct Topology {
    directory: PathBuf,
}

impl Topology {
    pub fn under(root: &Path) -> Self {
        Self {
            directory: root.join("sys/devices/system/cpu"),
        }
    }

    pub fn possible(&self) -> Result<CpuSet> {
        CpuSet::read(&self.directory.join("possible"))
    }

    /// One more than the highest number that a CPU can have.
    pub fn slots(&self) -> Result<u32> {
        Ok(self.possible()?.iter().max().unwrap_or(0) + 1)
    }

    pub fn online(&self) -> Result<CpuSet> {
        CpuSet::read(&self.directory.join("online"))
    }

    /// Whether any CPU runs without the timer tick.
    pub fn has_nohz_full(&self) -> bool {
        CpuSet::read(&self.directory.join("nohz_full")).is_ok_and(|cpus| !cpus.0.is_empty())
    }

    /// A kernel without NUMA has only node 0.
    pub fn node_of(&self, cpu: u32) -> u32 {
        let entries = fs::read_dir(self.directory.join(format!("cpu{cpu}")));
        (entries.into_iter().flatten().flatten())
            .find_map(|entry| {
                entry
                    .file_name()
                    .to_str()?
                    .strip_prefix("node")?
                    .parse()
                    .ok()
            })
            .unwrap_or(0)
    }
}
