//! The cost of a sample: CPU time for each page fault while a profiler samples every one.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Tools;
use super::figures::Series;
use super::process::Running;

pub const EVERY_FAULT: &str = "-e page-faults -c 1 -d 1h";

const BURSTS: u64 = 30;
const BURST_FAULTS: u64 = 1 << 15;
/// The faults of one run.
pub const FAULTS: u64 = BURSTS * BURST_FAULTS;

/// Nanoseconds for each fault: the workload's own in its best burst, plus the profiler's, whose
/// last drain is waited for. `workload` gives the `workload` binary, perhaps in a cgroup.
pub fn cost(profiler: Option<&mut Command>, mut workload: Command) -> Result<f64> {
    workload.args(["bursts", &BURST_FAULTS.to_string()]);
    let mut workload = Running::start(workload.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut profiler = profiler.map(Running::start).transpose()?;
    let profiler_time =
        |it: &Option<Running>| it.as_ref().map_or(Ok(Duration::ZERO), Running::cpu_time);
    profiler.iter().try_for_each(Running::await_quiet)?;
    let before = profiler_time(&profiler)?;
    let mut answers = workload
        .0
        .stdout
        .take()
        .into_iter()
        .flat_map(|it| BufReader::new(it).lines());
    let mut bursts = Series::default();
    for _ in 0..BURSTS {
        workload
            .0
            .stdin
            .iter()
            .try_for_each(|mut input| input.write_all(b"\n"))?;
        let answer = answers.next().transpose()?.unwrap_or_default();
        bursts.0.push(answer.parse::<f64>()? / BURST_FAULTS as f64);
    }
    sleep(Duration::from_millis(if profiler.is_some() {
        600
    } else {
        0
    }));
    let outside = profiler_time(&profiler)? - before;
    if let Some(profiler) = &mut profiler {
        ensure!(profiler.0.try_wait()?.is_none(), "the profiler ended early");
        profiler.interrupt()?;
    }
    Ok(bursts.best() + outside.as_nanos() as f64 / FAULTS as f64)
}

/// The same for memlens with these options, which must count every fault in `counter`.
pub fn memlens_cost(
    tools: &Tools,
    options: &[&str],
    counter: &str,
    workload: Command,
) -> Result<f64> {
    let output = tools.scratch("cost.json");
    let mut memlens = tools.memlens(EVERY_FAULT);
    let cost = cost(Some(memlens.args(options).arg("-o").arg(&output)), workload)?;
    if !counter.is_empty() {
        check_counted(&output, counter, FAULTS)?;
    }
    Ok(cost)
}

/// A profiler that missed faults would look cheap.
pub fn check_counted(summary: &Path, counter: &str, faults: u64) -> Result<()> {
    let summary: serde_json::Value = serde_json::from_slice(&std::fs::read(summary)?)?;
    let samples = &summary["samples"];
    ensure!(
        samples[counter].as_u64() >= Some(faults) && samples["overflowed"] == 0,
        "memlens did not count every fault: {samples}"
    );
    Ok(())
}
