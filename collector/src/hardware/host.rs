//! The machine, as its /sys and /proc describe it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::{Pmu, Topology};

#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    pub topology: Topology,
    /// In the order of their names.
    pub pmus: Vec<Pmu>,
}

impl Host {
    pub fn this() -> Self {
        Self::under(Path::new("/"))
    }

    /// `root` can be a fixture that stands for another machine.
    pub fn under(root: &Path) -> Self {
        let entries = fs::read_dir(root.join("sys/bus/event_source/devices"));
        let mut pmus: Vec<_> = (entries.into_iter().flatten().flatten())
            .filter_map(|entry| Pmu::at(entry.path()))
            .collect();
        pmus.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            root: root.to_owned(),
            topology: Topology::under(root),
            pmus,
        }
    }

    /// A small file under the root, without the white space around it.
    pub fn read(&self, path: &str) -> Option<String> {
        Some(
            fs::read_to_string(self.root.join(path))
                .ok()?
                .trim()
                .to_owned(),
        )
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).exists()
    }

    /// A number under /proc/sys/kernel.
    pub fn sysctl(&self, name: &str) -> Option<i64> {
        self.read(&format!("proc/sys/kernel/{name}"))?.parse().ok()
    }

    /// The kernel lowers this by itself when sampling interrupts are slow.
    pub fn max_sample_rate(&self) -> u64 {
        (self.sysctl("perf_event_max_sample_rate")).map_or(u64::MAX, |rate| rate.max(1) as u64)
    }

    /// The kernel's major and minor version, for the few facts that cannot be probed.
    pub fn kernel(&self) -> (u32, u32) {
        kernel_version(&self.read("proc/sys/kernel/osrelease").unwrap_or_default())
    }

    /// Whether the kernel looks up page sizes and physical addresses before it runs the program.
    pub fn walks_pages_in_time(&self) -> bool {
        self.kernel() >= (6, 3)
    }

    pub(super) fn has_cpu_flag(&self, wanted: &str) -> bool {
        (self.cpu_info("flags")).is_some_and(|flags| flags.split(' ').any(|flag| flag == wanted))
    }

    /// Known only on x86.
    pub fn is_virtual(&self) -> bool {
        self.has_cpu_flag("hypervisor")
    }

    /// A field of the first CPU in /proc/cpuinfo. The rest of the file is slow on a large host.
    pub fn cpu_info(&self, field: &str) -> Option<String> {
        let file = BufReader::new(fs::File::open(self.root.join("proc/cpuinfo")).ok()?);
        let lines = file.lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).find_map(|line| {
            let (name, value) = line.split_once(':')?;
            (name.trim() == field).then(|| value.trim().to_owned())
        })
    }
}

/// The major and minor version in a release such as `6.1.0-18-amd64`.
pub(super) fn kernel_version(release: &str) -> (u32, u32) {
    let mut numbers = release.split(|it: char| !it.is_ascii_digit());
    let mut next = || numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0);
    (next(), next())
}
