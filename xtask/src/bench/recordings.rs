//! `memlens report` beside `perf report --mem-mode`, on the same recordings with the same keys.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memlens_tests::perfdata::varied::{self, Hardware};

use super::figures::{at_least, at_most, heading, interleave, line};
use super::{Tools, process};

/// Our keys, and perf's names for them. The first are the default keys, but for `node`, which
/// perf lacks.
const KEYS: [(&str, &str); 4] = [
    ("", "mem,snoop,tlb,locked,cgroup"),
    ("--by level,comm", "mem,comm"),
    ("--by dso,symbol", "dso,sym"),
    ("--by cacheline", "dcacheline"),
];

/// SPE recordings have no cgroups. By default perf makes several samples of each record, for as
/// many events; `--itrace=M` has it make only the one that memlens does.
const SPE_KEYS: [(&str, &str); 3] = [
    ("--format json", "mem,snoop,tlb --itrace=M"),
    ("--format json", "mem,snoop,tlb"),
    ("--by level,comm", "mem,comm --itrace=M"),
];

pub fn run(tools: &Tools) -> Result<()> {
    for (hardware, samples, keys, target) in [
        (Hardware::Pebs, 1_000_000, &KEYS[..], 5.0),
        (Hardware::Pebs, 10_000_000, &KEYS[..1], 5.0),
        (Hardware::Spe, 1_000_000, &SPE_KEYS[..], 10.0),
        (Hardware::Spe, 10_000_000, &SPE_KEYS[..1], 10.0),
    ] {
        let path = generate(tools, hardware, samples)?;
        let megabytes = fs::metadata(&path)?.len() / 1_000_000;
        for &(ours, theirs) in keys {
            heading(&format!(
                "{samples} {hardware:?} samples ({megabytes} MB) by {theirs}, in ms"
            ));
            compare(tools, &path, (ours, theirs), target)?;
        }
        fs::remove_file(path)?;
    }

    heading("A recording of 1000 samples, in ms");
    let path = generate(tools, Hardware::Pebs, 1000)?;
    compare(tools, &path, KEYS[0], 1.0)
}

pub fn generate(tools: &Tools, hardware: Hardware, samples: u64) -> Result<PathBuf> {
    let path = tools.scratch(&format!("{hardware:?}-{samples}.data"));
    varied::write(hardware, samples, &mut BufWriter::new(File::create(&path)?))?;
    Ok(path)
}

fn compare(tools: &Tools, path: &Path, (ours, theirs): (&str, &str), target: f64) -> Result<()> {
    let mut peak_megabytes = [0.0_f64; 2];
    let times = interleave(tools.rounds, &[0, 1], |&contestant| {
        let mut command = match contestant {
            0 => tools.memlens(&format!("report {ours}")),
            _ => tools.perf(&format!("report --mem-mode --stdio --sort {theirs} -i")),
        };
        let usage = process::measure(command.arg(path))?;
        let peak = &mut peak_megabytes[contestant];
        *peak = peak.max(usage.peak_bytes as f64 / 1e6);
        Ok(usage.wall.as_secs_f64() * 1e3)
    })?;
    for (index, name) in ["memlens report", "perf report --mem-mode"]
        .iter()
        .enumerate()
    {
        line(
            name,
            format_args!("{}, {:.0} MB", times[index], peak_megabytes[index]),
        );
    }
    at_least(
        "times as fast as perf",
        times[1].best() / times[0].best(),
        target,
    );
    if !ours.contains("--by") {
        at_most("peak memory, MB", peak_megabytes[0], 50.0);
    }
    Ok(())
}
