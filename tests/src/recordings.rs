//! Public recordings of real hardware, kept beside the checkout.
//!
//! Where they are absent their tests must show as skipped. In the `cli` tier, mark such a test
//! `#[cfg_attr(not(recordings), ignore = "needs the public recordings")]`. In the other tiers, put
//! it in a module named `recordings`, which `cargo xtask test` leaves out and counts.

use std::fs;
use std::path::PathBuf;

use crate::paths;

/// The recordings that hold memory samples, without their extensions.
pub const MEMORY: [&str; 4] = [
    "intel-coffeelake-c2c-hitm",
    "intel-coffeelake-c2c-fixed",
    "intel-skylakesp-loads-weightstruct",
    "intel-ivybridge-ex-loads-weight-a",
];

/// A file or folder such as `spe/hiperf-4rec.bin`.
#[track_caller]
pub fn path(relative: &str) -> PathBuf {
    let path = paths::recordings().join(relative);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// A sample as perf 6.12 reads it.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub event: String,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub period: Option<u64>,
    pub ip: u64,
    pub addr: u64,
    pub data_src: u64,
    pub weight: u64,
}

/// The samples of one of [`MEMORY`].
pub fn samples(name: &str) -> Vec<Recorded> {
    let table = fs::read_to_string(path(&format!("memory/{name}.samples.tsv"))).unwrap();
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let parse = |line: &str| {
        let fields: Vec<&str> = line.split('\t').collect();
        Recorded {
            event: fields[0].to_owned(),
            pid: fields[1].parse().unwrap(),
            tid: fields[2].parse().unwrap(),
            cpu: fields[3].parse().ok(),
            period: fields[4].parse().ok(),
            ip: hex(fields[5]),
            addr: hex(fields[6]),
            data_src: hex(fields[7]),
            weight: fields[8].parse().unwrap(),
        }
    };
    table.lines().skip(1).map(parse).collect()
}
